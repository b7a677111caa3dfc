"""Tell a dataset's splits by their names: `train`, `Testing`, `seg_val`, `TrainingSet`, `val2017`."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Split: TypeAlias = Literal["train", "test", "validation"]

_WORDS: dict[Split, str] = {
    "train": "train|training",
    "test": "test|testing",
    "validation": "val|valid|validate|validation|dev|eval|evaluation|holdout",
}
_FILLER = "(?:set|split|data|dataset|images?|imgs?)"


def parse_split(name: str) -> tuple[Split, str] | None:
    """Returns the split that a name mentions, and its other words: ("train", "seg") for `seg_train`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for split, spellings in _WORDS.items():
        rest = [word for word in words if not re.fullmatch(f"(?:{spellings}){_FILLER}?", word)]
        if len(rest) < len(words):
            return split, " ".join(word for word in rest if not re.fullmatch(_FILLER, word))
    return None


def find_splits(names: Iterable[str]) -> dict[Split, list[str]]:
    """Returns the names that are splits of one dataset, by split, or nothing if there is none.

    Their other words must agree, so the classes `bullet train` and `test tube` are not a pair of splits. A name that is
    just a split's own comes first, and stands alone.
    """
    families: dict[str, dict[Split, list[str]]] = {}
    for name in sorted(names):
        if parsed := parse_split(name):
            split, other_words = parsed
            families.setdefault(other_words, {}).setdefault(split, []).append(name)
    family = max((families[rest] for rest in sorted(families)), key=len, default={})
    return {
        split: [name for name in family[split] if name.lower() == split] or family[split]
        for split in _WORDS
        if split in family
    }
