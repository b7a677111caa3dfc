"""Array types, and the padding that keeps compiled shapes few.

Shape annotations use one vocabulary of axis names: `n` samples, `batch` rows of a step, `dim` backbone features,
`width` projected features, `views`, `classes`, `tasks`, `tokens`, `blocks`, and `length` of a prompt.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

PyTree = Any
Array = np.ndarray | jax.Array


def bucket(size: int, smallest: int) -> int:
    """Returns the first of `smallest`, twice that, ... that holds `size`. Few shapes mean few compilations."""
    while smallest < size:
        smallest *= 2
    return smallest


def growing_bucket(size: int, smallest: int) -> int:
    """Returns `bucket` for an axis that grows with every task. It skips the second size, which would not last."""
    return smallest if size <= smallest else bucket(size, 4 * smallest)


def in_blocks(function: Callable[[np.ndarray], Array], rows: np.ndarray, size: int) -> np.ndarray:
    """Returns `function`'s result for each row. It is given `size` rows at a time, and so is compiled only once."""
    results = [function(padded(rows[start : start + size], size)) for start in range(0, max(len(rows), 1), size)]
    return np.concatenate(results)[: len(rows)]


def padded(array: Array, size: int, axis: int = 0) -> np.ndarray:
    """Returns `array` with zeros appended along `axis` up to `size`."""
    array = np.asarray(array)
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths) if size != array.shape[axis] else array


def pad_rows(rows: Array) -> Array:
    """Returns two rows at least, if they are NumPy's, which rounds a lone row's product differently."""
    return padded(rows, max(len(rows), 2)) if isinstance(rows, np.ndarray) else rows


def class_means(
    vectors: Float[np.ndarray, "n width"], labels: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "present width"]:
    """Returns the mean vector of each label that occurs, in the labels' order."""
    return np.stack([vectors[labels == label].mean(axis=0) for label in np.unique(labels)])


def softmax(logits: Float[np.ndarray, "n classes"]) -> Float[np.ndarray, "n classes"]:
    """Returns each row's softmax. SciPy's is the same, but a prediction would wait for its import."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
