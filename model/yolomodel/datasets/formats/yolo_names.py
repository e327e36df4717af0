"""The class names of a YOLO dataset, from its manifest or its names file."""

import re
from collections.abc import Collection
from pathlib import Path

from yolomodel.datasets.annotations import read_reported_text
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.layout import Layout
from yolomodel.errors import DataError

_NAMES_FILENAMES = ("classes.txt", "names.txt", "labels.txt", "_darknet.labels")
_NUMBERED_NAME = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")

type ClassNames = dict[int, str]


def is_names_file(file: Path) -> bool:
    return file.suffix.lower() == ".names" or file.name.lower() in _NAMES_FILENAMES


def resolve_class_names(layout: Layout, used_ids: Collection[int], issues: IssueLog) -> ClassNames:
    """Return names by class id. The dataset must have a manifest or a names file.

    Args:
        layout: The dataset's files.
        used_ids: The class ids in the label files.
        issues: Receives what is ambiguous.
    """
    names_by_file: dict[Path, ClassNames] = {}
    for resolved in layout.manifests:
        if resolved.manifest.class_names:
            names_by_file[resolved.manifest.file] = resolved.manifest.class_names
        elif resolved.names_file:
            names_by_file[resolved.names_file] = _read_names(resolved.names_file, used_ids, issues)
    if not names_by_file:
        files = [file for file in layout.index.files if is_names_file(file)]
        min_depth = min((len(file.parts) for file in files), default=0)
        top_files = [file for file in files if len(file.parts) == min_depth]
        names_by_file = {file: _read_names(file, used_ids, issues) for file in top_files}

    manifest = layout.manifests[0].manifest if layout.manifests else None
    sources = [file for file, names in names_by_file.items() if names]
    if not sources:
        if manifest and manifest.names_path and not names_by_file:
            raise DataError(
                f"{manifest.file}: `names` must be a list, or the path of an existing file, "
                f"got {manifest.names_path!r}"
            )
        source = next(iter(names_by_file), None) or layout.manifests[0].manifest.file
        issues.report("no class names, using class_0, class_1 and so on", source, source.name)
        class_ids = range(manifest.class_count) if manifest and manifest.class_count else used_ids
        return {class_id: f"class_{class_id}" for class_id in class_ids if class_id >= 0}

    # labelImg appends each new class to the names file of the directory that is being labeled.
    sources.sort(key=lambda file: -len(names_by_file[file]))
    names = names_by_file[sources[0]]
    for other in sources:
        if not names_by_file[other].items() <= names.items():
            raise DataError(
                f"{sources[0]} and {other} name different classes: "
                "keep one, or pass a directory that contains one dataset"
            )
    if manifest and manifest.class_count not in (None, len(names)):
        detail = f"it states {manifest.class_count} classes, and there are {len(names)} names"
        issues.report("wrong class count, ignored", manifest.file, detail)
    return names


def _read_names(file: Path, used_ids: Collection[int], issues: IssueLog) -> ClassNames:
    lines = [line.strip() for line in read_reported_text(file, issues).rstrip().splitlines()]
    names = [line for line in lines if line]
    matches = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if len(names) > 1 and [int(match[1]) for match in matches] == list(range(len(names))):
        return {int(match[1]): match[2] for match in matches}
    if len(names) == len(lines):
        return dict(enumerate(names))

    # Darknet and labelImg count blank lines, and other tools drop them.
    names_by_line = {line_index: line for line_index, line in enumerate(lines) if line}
    blank_lines_count = all(class_id in names_by_line for class_id in used_ids)
    class_names = names_by_line if blank_lines_count else dict(enumerate(names))
    next_id = min(class_id for class_id in class_names if class_id >= lines.index(""))
    detail = (
        f"line {lines.index('') + 1} is blank, and class id {next_id} is read as "
        f"{class_names[next_id]!r}: delete the line or name its class"
    )
    issues.report("blank line among the class names", file, detail)
    return class_names
