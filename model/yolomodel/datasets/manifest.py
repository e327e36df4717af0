"""A dataset's description of itself: Ultralytics' `data.yaml` or Darknet's `.data` file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from yolomodel.datasets.annotations import read_reported_text
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.split_names import SPLIT_ALIASES
from yolomodel.errors import DataError

MANIFEST_SUFFIXES = (".yaml", ".yml", ".data")
_STANDARD_STEMS = ("data", "dataset", "obj")
_YAML_NULLS = ("", "~", "null", "Null", "NULL", "None")
_DARKNET_OPTION = re.compile(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*(?:[ \t]#.*)?$")
_CLASSES_KEY = re.compile(rb"\b(names|nc|classes)[\"' \t]*[:=]", re.IGNORECASE)
_MAX_MANIFEST_BYTES = 1 << 20
_MAX_CLASS_COUNT = 100_000


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Its paths are as written. `manifest_paths` resolves them."""

    file: Path
    split_paths: dict[str, list[str]]
    """The directories and list files of each split."""
    base_path: str | None = None
    class_names: dict[int, str] | None = None
    class_count: int | None = None
    names_path: str | None = None
    has_keypoints: bool = False


class _Options(BaseModel):
    names: dict[NonNegativeInt, str] | list[str] | str | None = None
    nc: int | None = Field(default=None, ge=0, le=_MAX_CLASS_COUNT)
    path: str | None = None
    kpt_shape: list[int] | None = None
    splits: dict[str, list[str] | str]


def find_manifests(files: Sequence[Path], issues: IssueLog) -> list[Manifest]:
    """Return the manifests nearest to the root, one for each directory."""
    files_by_depth = defaultdict(list)
    for file in files:
        if file.suffix.lower() in MANIFEST_SUFFIXES and file.is_file():
            files_by_depth[len(file.parts)].append(file)
    for _, candidates in sorted(files_by_depth.items()):
        candidates.sort(key=lambda file: (file.stem not in _STANDARD_STEMS, _is_darknet(file)))
        selected: dict[Path, Manifest] = {}
        for manifest in filter(None, (read_manifest(file, issues) for file in candidates)):
            _check_consistent(selected.setdefault(manifest.file.parent, manifest), manifest, issues)
        if selected:
            return list(selected.values())
    return []


def read_manifest(file: Path, issues: IssueLog) -> Manifest | None:
    """Return None for a file that does not describe a dataset, such as a model's YAML."""
    with file.open("rb") as stream:
        data = stream.read(_MAX_MANIFEST_BYTES).replace(b"\0", b"")
    has_standard_name = file.stem.lower() in _STANDARD_STEMS
    if not has_standard_name and not _CLASSES_KEY.search(data):
        return None
    content = _parse_darknet_data(file, issues) if _is_darknet(file) else _parse_yaml(file, issues)
    splits = {key: value for key, value in content.items() if key in SPLIT_ALIASES}
    if "names" not in content and not (splits and ("nc" in content or has_standard_name)):
        if has_standard_name:
            issues.report("manifest without `names` or splits, ignored", file)
        return None
    try:
        options = _Options.model_validate(content | {"splits": splits})
    except ValidationError as error:
        first_error = error.errors()[0]
        key = first_error["loc"][first_error["loc"][0] == "splits"]
        raise DataError(f"{file}: invalid `{key}`: {first_error['msg']}") from error
    split_paths: dict[str, list[str]] = defaultdict(list)
    for key, paths in options.splits.items():
        split_paths[SPLIT_ALIASES[key]] += [paths] if isinstance(paths, str) else paths
    names = dict(enumerate(options.names)) if isinstance(options.names, list) else options.names
    return Manifest(
        file=file,
        split_paths=dict(split_paths),
        base_path=options.path,
        class_names=names if isinstance(names, dict) else None,
        class_count=options.nc,
        names_path=names if isinstance(names, str) else None,
        has_keypoints=bool(options.kpt_shape),
    )


def _is_darknet(file: Path) -> bool:
    return file.suffix.lower() == ".data"


def _parse_yaml(file: Path, issues: IssueLog) -> dict[str, Any]:
    # YAML rejects tabs and no-break spaces as separators, which pasted text often has.
    text = read_reported_text(file, issues).expandtabs(2).replace("\xa0", " ")
    try:
        # BaseLoader leaves every scalar a string, so that classes named `no` or `007` survive.
        content = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(f"cannot parse {file}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        return {}
    return {key.lower(): value for key, value in content.items() if value not in _YAML_NULLS}


def _parse_darknet_data(file: Path, issues: IssueLog) -> dict[str, Any]:
    matches = map(_DARKNET_OPTION.match, read_reported_text(file, issues).splitlines())
    options = {match[1].lower(): match[2].strip("\"'") for match in matches if match and match[2]}
    return {"nc" if key == "classes" else key: value for key, value in options.items()}


def _check_consistent(selected: Manifest, other: Manifest, issues: IssueLog) -> None:
    if selected.class_names and other.class_names and selected.class_names != other.class_names:
        raise DataError(
            f"{selected.file} and {other.file} name different classes: pass the path of one of them"
        )
    if (selected.base_path, selected.split_paths) != (other.base_path, other.split_paths):
        detail = f"using {selected.file.name}; pass this file's path to use it instead"
        issues.report("second manifest with other splits, ignored", other.file, detail)
