"""Class names, and the ones that are so alike that a person probably meant one class."""

import contextlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError

# A label may itself hold spaces or a slash, so the marks are tried from the strongest to all.
_BETWEEN_LABELS = (r"[,;|\n\[\]]", r"[,;|\n/+&]| and ", r"[,;|/+&\s\[\]]")


def class_name(label: Any) -> str:
    """Returns a label's text, which is empty for a missing value such as None or NaN."""
    if isinstance(label, list) or hasattr(label, "__array__"):
        values = np.asarray(label).ravel()
        if len(values) != 1:
            raise UserError(f"A label holds {len(values)} values. Pass one class for each image, not a one-hot row.")
        label = values[0]
    try:
        if label is None or label != label:
            return ""
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return ""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)  # One gap turns a pandas column of integers into floats.
    return normalise_name(os.fsdecode(label) if isinstance(label, bytes) else str(label))


def normalise_name(name: str) -> str:
    """Returns the name in Unicode's NFC. macOS stores accents apart from their letters, and other systems joined."""
    return unicodedata.normalize("NFC", name)


def fold_name(name: str) -> str:
    """Returns what is left of a name without its case, spaces, invisible characters and Unicode form."""
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return "".join(
        letter for letter in plain if not letter.isspace() and unicodedata.category(letter) not in ("Cc", "Cf")
    )


def undo_spreadsheet(name: str) -> object:
    """Returns what a name shares with a spreadsheet's rewriting of it: `007` with `7.0`, and `café` with `cafÃ©`."""
    with contextlib.suppress(InvalidOperation):
        number = Decimal(name)
        return number if number.is_finite() and "_" not in name else name
    with contextlib.suppress(UnicodeError):
        return name.encode("cp1252").decode()
    return name


def near_pairs(
    names: Iterable[str], known: Iterable[str] = (), key: Callable[[str], object] = fold_name
) -> list[tuple[str, str]]:
    """Pairs each name that is not `known` with a known name, or else a tidier one of `names`, of the same `key`."""
    known = list(known)
    first = {key(name): name for name in reversed(known)}
    new = sorted(set(names) - set(known), key=lambda name: (len(name), name.swapcase()))
    pairs = [(name, first.setdefault(key(name), name)) for name in new]
    return sorted((name, other) for name, other in pairs if other != name)


def check_near(names: Iterable[str], known: Iterable[str]) -> None:
    """Refuses a name that differs from a known class only by case, spaces or Unicode form.

    Args:
        names: The class names of a source. One that is in `known` exactly is never a problem.
        known: The classes that a model has.

    Raises:
        UserError: It lists the pairs, and the two ways to say what was meant.
    """
    known = list(known)
    alike = set(map(fold_name, known))
    if pairs := near_pairs((name for name in names if fold_name(name) in alike), known):
        raise near_error(pairs, "differ from the model's only by case, spaces or Unicode form")


def find_compounds(labels: Collection[str], known: Collection[str]) -> list[str]:
    """Returns the labels, apart from `known` ones, whose every part is itself a label: `cat dog`, `cat; barn owl`."""
    single = {name.casefold() for name in (*labels, *known)}

    def is_compound(label: str) -> bool:
        splits = ({part.strip() for part in re.split(marks, label.casefold())} - {""} for marks in _BETWEEN_LABELS)
        return any(len(parts) > 1 and parts <= single for parts in splits)

    return sorted(filter(is_compound, set(labels) - set(known)))


def near_error(pairs: Sequence[tuple[str, str]], how: str) -> UserError:
    """Returns the error for pairs of a name and the one it resembles. `how` ends the sentence "Class names ..."."""
    return UserError(
        f"Class names {how}: {format_pairs(pairs)}. If each pair is one class, add {suggest_same(pairs)}. "
        "If they are different classes, add --distinct (in Python, distinct=True)."
    )


def suggest_same(pairs: Sequence[tuple[str, str]]) -> str:
    """Spells out how to give each pair's first name the second, for the shell and for Python."""
    flags = " ".join("--same '" + f"{name}={other}".replace("'", "'\\''") + "'" for name, other in pairs)
    return f"{flags} (in Python, same={json.dumps(dict(pairs), ensure_ascii=False)})"


def format_pairs(pairs: Sequence[tuple[str, str]]) -> str:
    """Lists pairs of names for a message."""
    return ", ".join(f"{name!r} and {other!r}" for name, other in pairs)
