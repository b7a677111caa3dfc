"""Labels of any type, which must come back as they went in."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError


def as_array(labels: Any) -> np.ndarray:
    """Returns labels as an array. Tuples stay whole and enums stay enums, where NumPy would make rows or numbers."""
    if isinstance(labels, Mapping):
        raise UserError("The labels are a dict. Pass a list with one label for each row, such as its values.")
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "T":  # scikit-learn cannot take NumPy's StringDType
        labels = labels.tolist()
    if hasattr(labels, "__array__") or isinstance(labels, str) or not isinstance(labels, Iterable):
        return np.asarray(labels)
    labels = list(labels)
    if len(set(map(type, labels))) > 1:  # NumPy would make text of its own numbers, NaN included, beside text
        labels = list(map(_to_python, labels))
    if any(hasattr(label, "__array__") or isinstance(label, list) for label in labels):
        return np.asarray(labels)
    types = set(map(type, labels))
    if types <= {int, float} or types in ({bool}, {str}, {bytes}):
        array = np.asarray(labels)
        if array.tolist() == labels:  # NumPy rounds very large whole numbers, and cuts zero bytes off text
            return array
    return np.fromiter(labels, object, len(labels))


def keys(labels: np.ndarray) -> list[Hashable]:
    """Returns labels as keys for a dict. Times stay NumPy's, since Python's lack nanoseconds."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def check(labels: np.ndarray, known: np.ndarray | None = None) -> None:
    """Raises a `UserError` if a label is missing, if they are measurements, or if their type is not the known ones'."""
    found = keys(labels.ravel())
    if missing := [row for row, label in enumerate(found) if _is_missing(label)]:
        raise UserError(f"The label of row {missing[0]} is missing (NaN or None). Label such rows, or leave them out.")
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise UserError("Unknown label type: continuous. To use fractions as the names of classes, make them text.")
    if known is not None:
        before = {_type_of(label): label for label in keys(known)}
        if strangers := [label for label in found if _type_of(label) not in before]:
            (kind, example), stranger = before.popitem(), strangers[0]
            raise UserError(
                f"The labels so far are of type {kind}, such as {example!r}, but {stranger!r} is of type "
                f"{_type_of(stranger)}. Convert the new labels to {kind}, or call fit to start again."
            )


def union(*arrays: np.ndarray) -> np.ndarray:
    """Returns the distinct labels: sorted, or in order of arrival if they cannot be compared."""
    kinds = {array.dtype.kind for array in arrays}
    alike = len(kinds) == 1 or (kinds == {"i", "u"} and np.result_type(*arrays).kind == "i")
    every = np.concatenate(arrays, dtype=None if alike else object)
    first = {label: row for row, label in reversed(list(enumerate(keys(every))))}
    distinct = every[sorted(first.values())]
    try:
        return np.sort(distinct)
    except TypeError:
        return distinct


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither equal nor unequal
        return True


def _to_python(label: Any) -> Any:
    """Python's own form of a NumPy scalar, but for times."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "mM" else label


def _type_of(label: Any) -> str:
    return type(_to_python(label)).__name__
