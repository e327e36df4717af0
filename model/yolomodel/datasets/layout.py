"""Locates a dataset's files, and resolves the paths in its manifests."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from yolomodel.datasets.file_index import FileIndex, PathKey, filter_images, normalize_path
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.manifest import MANIFEST_SUFFIXES, Manifest, find_manifests, read_manifest
from yolomodel.datasets.split_names import contains_split_name, is_generic_name
from yolomodel.errors import DataError
from yolomodel.io.files import list_files, read_names, sort_paths
from yolomodel.io.image import SUFFIXES

# Ultralytics writes predictions under these, as label files with the stems of the dataset's images.
_RUN_DIRECTORY_PATTERN = re.compile(
    r"(.+/)?runs/(detect|segment|pose|obb|(val|test)/exp\d*)(?=/|$)"
)


@dataclass(frozen=True, kw_only=True)
class ResolvedManifest:
    manifest: Manifest
    base_directory: Path
    split_sources: dict[str, list[Path]]
    """The existing directories and list files of each split."""
    names_file: Path | None


@dataclass(frozen=True, kw_only=True)
class Layout:
    index: FileIndex
    selected_file: Path | None
    """The manifest or label file whose path was passed in place of a directory."""
    manifests: list[ResolvedManifest]
    manifest_error: DataError | None = None
    """Fatal for YOLO labels only."""
    issues: IssueLog = field(default_factory=IssueLog)


def scan_dataset(path: Path) -> Layout:
    """Index the dataset at a directory, a manifest or a label file for all images."""
    path = _to_absolute(path)
    if not path.exists():
        raise DataError(f"{path} does not exist")
    selected_file = None if path.is_dir() else path
    root = path.parent if selected_file else path
    issues = IssueLog()
    manifests: list[Manifest] = []
    manifest_error = None
    if selected_file and path.suffix.lower() in MANIFEST_SUFFIXES:
        if not (manifest := read_manifest(path, issues)):
            raise DataError(f"{path} does not describe a dataset: it has no `names` key")
        manifests = [manifest]
    elif selected_file and path.suffix.lower() not in (".json", ".xml"):
        raise DataError(
            f"{path} is not a dataset: expected a directory (extract an archive first), "
            "a data.yaml, a Darknet .data file or a COCO JSON file"
        )
    elif selected_file and root.name.lower() == "annotations":
        root = root.parent
    files = _exclude_run_directories(list_files(root), root, issues)
    if not selected_file:
        try:
            manifests = find_manifests(files, issues)
        except DataError as error:
            manifest_error = error

    # The manifest in a copy of a dataset may still point to the original.
    allow_external = bool(selected_file) or not filter_images(files)
    resolver = _PathResolver(files, allow_external)
    resolved = [resolver.resolve_manifest(manifest, issues) for manifest in manifests]
    if allow_external:
        directories = {path for item in resolved for path in _list_data_directories(item)}
        external = [path for path in directories if not path.is_relative_to(root)]
        files = sort_paths({*files, *(file for path in external for file in list_files(path))})
    return Layout(
        index=FileIndex(root, files),
        selected_file=selected_file,
        manifests=resolved,
        manifest_error=manifest_error,
        issues=issues,
    )


def _exclude_run_directories(files: Sequence[Path], root: Path, issues: IssueLog) -> list[Path]:
    run_directories = set()
    excluded_directories = set()
    for directory in {file.parent for file in files}:
        if match := _RUN_DIRECTORY_PATTERN.match(directory.relative_to(root).as_posix()):
            run_directories.add(root / match[0])
            excluded_directories.add(directory)
    for directory in sorted(run_directories):
        issues.report("output directory of Ultralytics, skipped", directory)
    if not excluded_directories:
        return list(files)
    return [file for file in files if file.parent not in excluded_directories]


class _PathResolver:
    """Resolves paths as Ultralytics does, then by their longest suffix that exists here."""

    def __init__(self, files: Sequence[Path], allow_external: bool) -> None:
        self._files = files
        self._allow_external = allow_external

    @cached_property
    def _paths_by_key(self) -> dict[PathKey, Path]:
        parents = {file.parent for file in self._files}
        directories = parents.union(*(parent.parents for parent in parents))
        text_files = [file for file in self._files if file.suffix.lower() not in SUFFIXES]
        return {normalize_path(path): path for path in (*sorted(directories), *text_files)}

    def resolve_manifest(self, manifest: Manifest, issues: IssueLog) -> ResolvedManifest:
        base_directory = self._find_base_directory(manifest)
        split_sources: dict[str, list[Path]] = {}
        for split, paths in manifest.split_paths.items():
            for path in paths:
                sources = self._find_matches(path, base_directory)
                split_sources.setdefault(split, []).extend(sources)
                if not sources:
                    issues.report("split path not found", manifest.file, f"{split}: {path}")
                elif len(sources) > 1:
                    detail = f"{split}: {path} matches {', '.join(map(str, sources))}"
                    issues.report("ambiguous split path, all matches used", manifest.file, detail)
        names_files = self._find_matches(manifest.names_path or "", base_directory)
        return ResolvedManifest(
            manifest=manifest,
            base_directory=base_directory,
            split_sources=split_sources,
            names_file=next(filter(Path.is_file, names_files), None),
        )

    def _find_base_directory(self, manifest: Manifest) -> Path:
        directory = manifest.file.parent
        candidates = [directory, directory.parent]
        if manifest.base_path:
            base_path = _parse_path(manifest.base_path)
            suffixes = (Path(*base_path.parts[start:]) for start in range(len(base_path.parts)))
            candidates = [
                *(directory / suffix for suffix in suffixes),
                directory,
                *(base / base_path for base in (directory.parent, Path.cwd())),
            ]
        split_paths = [path for paths in manifest.split_paths.values() for path in paths]
        for candidate in filter(None, map(self._find_existing, candidates)):
            if any(self._find_exact_match(path, candidate) for path in split_paths):
                return candidate
        image_directories = {image.parent for image in filter_images(self._files)}
        for ancestor in (directory, *directory.parents):
            if any(path.is_relative_to(ancestor) for path in image_directories):
                return ancestor
        return directory

    def _find_matches(self, text: str, base_directory: Path) -> list[Path]:
        if match := self._find_exact_match(text, base_directory):
            return [match]
        parts = tuple(part for part in normalize_path(_parse_path(text)) if part not in (".", ".."))
        for start in range(len(parts)):
            suffix = parts[start:]
            is_file = bool(Path(suffix[-1]).suffix)
            if start and len(suffix) == 1 and not (is_file or contains_split_name(suffix[0])):
                # At any depth, a bare name such as `images` or `frames` would match every split.
                child = self._find_existing(base_directory / suffix[0])
                return [child] if child and not is_generic_name(suffix[0]) else []
            matches = [
                path
                for key, path in self._paths_by_key.items()
                if key[-len(suffix) :] == suffix and path.is_relative_to(base_directory)
            ]
            if matches:
                min_depth = min(len(path.parts) for path in matches)
                return [path for path in matches if len(path.parts) == min_depth]
        return []

    def _find_exact_match(self, text: str, base_directory: Path) -> Path | None:
        # Roboflow writes `../train/images` for a directory beside the manifest.
        paths = (_parse_path(text), _parse_path(text.removeprefix("../")))
        matches = (self._find_existing(base_directory / path) for path in paths)
        return next(filter(None, matches), None)

    def _find_existing(self, path: Path) -> Path | None:
        if self._allow_external and os.path.exists(path):  # noqa: PTH110
            return _to_absolute(path)
        return self._paths_by_key.get(normalize_path(path))


def _list_data_directories(resolved: ResolvedManifest) -> Iterator[Path]:
    """Yield the directories of a manifest's images, and those of their YOLO labels."""
    for source in (path for paths in resolved.split_sources.values() for path in paths):
        directories = {source}
        if source.is_file():
            parents = {_parse_path(line).parent for line in read_names(source)}
            bases = (source.parent, resolved.base_directory)
            directories = {_to_absolute(base / parent) for base in bases for parent in parents}
        for directory in directories:
            yield directory
            head, separator, tail = f"{directory.as_posix()}/".rpartition("/images/")
            if separator:
                yield Path(f"{head}/labels/{tail}")


def _parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111


def _to_absolute(path: Path) -> Path:
    """Unlike `Path.resolve`, this keeps symbolic links, whose names may denote splits."""
    return Path(os.path.abspath(path))  # noqa: PTH100
