"""Recognizes splits in the names of directories and files."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
TRAINING_SPLITS = frozenset({"train", "trainval"})

# Words that may accompany a split's name without changing its meaning, as in `obj_train_data`.
_GENERIC_WORD = re.compile(
    r"(dataset|set|split|data|image|img|photo|label|annotation|anno?|instance|file|list|obj"
    r"|xml|json|txt|coco|voc|yolo|dev|v)s?$"
)
_SPLIT_LIST_AFFIX = re.compile(r"^(20\d\d|autosplit)[-_ ]|[-_ ]?(list|files|images|set|20\d\d)$")


def parse_split_name(name: str) -> str | None:
    """Return the split of a name that contains nothing else, such as `instances_val2017`."""
    split, qualifiers = _tokenize_name(name)
    return None if qualifiers else split


def contains_split_name(name: str) -> bool:
    return _tokenize_name(name)[0] is not None


def is_generic_name(name: str) -> bool:
    """Whether a name, such as `images`, could be that of any split's directory."""
    return _GENERIC_WORD.fullmatch(name.lower()) is not None


def parse_sibling_split_names(names: Collection[str]) -> dict[str, str]:
    """Return the split of each name that denotes one, among the names in one directory.

    A name with other words, such as `pets_test` or `test_tube`, needs the evidence of its siblings:
    another split with the same words, or a split in every name.
    """
    tokens = {name: _tokenize_name(name) for name in names}
    splits_by_qualifiers = defaultdict(set)
    for split, qualifiers in tokens.values():
        if split:
            splits_by_qualifiers[qualifiers].add(split)
    all_splits = {split for split, _ in tokens.values()}
    is_partition = None not in all_splits and len(all_splits) > 1
    return {
        name: split
        for name, (split, qualifiers) in tokens.items()
        if split and (not qualifiers or is_partition or len(splits_by_qualifiers[qualifiers]) > 1)
    }


def parse_split_list_name(file: Path) -> str | None:
    """Return the split whose images a file such as `train.txt` or `val_list.txt` lists."""
    word = _SPLIT_LIST_AFFIX.sub("", file.stem.lower())
    return SPLIT_ALIASES.get(word) if file.suffix.lower() == ".txt" else None


def _tokenize_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the one split that a name contains, if any, and its other significant words."""
    words = [_GENERIC_WORD.sub("", word) for word in re.findall(r"[^\W\d_]+", name.lower())]
    splits = {SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES}
    qualifiers = tuple(word for word in words if word and word not in SPLIT_ALIASES)
    if splits == {"train", "val"}:
        return "trainval", qualifiers
    return (splits.pop() if len(splits) == 1 else None), qualifiers
