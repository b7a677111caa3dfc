"""One change of the backbone, as the images of the task that made it show it: each is encoded before and after."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.solution import soften
from boostcl_jax.runtime.arrays import class_means, padded


class Step(NamedTuple):
    """Some samples' vectors before and after the change."""

    before: Float[np.ndarray, "n width"]
    after: Float[np.ndarray, "n width"]
    size: float  # from `measure_drift`


def measure_drift(
    changes: Float[np.ndarray, "some dim"],
    features: Float[np.ndarray, "n dim"],
    labels: Int[np.ndarray, " n"],
    tap: int,
) -> float:
    """Returns the root mean square of some changes, less their common shift, in within-class standard deviations.

    Args:
        changes: How the features of some images have moved.
        features: Those of a task before the move, which give each coordinate's unit as the discriminant takes it.
        labels: Their classes.
        tap: The width of one tap.
    """
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = class_means(features, labels)
    spread = np.square(features - means[classes]).sum(axis=0) + means.var(axis=0)
    deviations = np.sqrt(spread / (len(labels) - len(counts) + 1)).reshape(-1, tap)
    units = soften(deviations).ravel()
    return float(np.sqrt((changes / np.where(units > 0, units, 1)).var(axis=0).mean()))


def dilute_drift(
    squared_drift: Float[np.ndarray, " rows"], before: Int[np.ndarray, " known"], after: Int[np.ndarray, " classes"]
) -> Float[np.ndarray, " rows"]:
    """Returns the squared drift once new samples have taken the classes' counts from `before` to `after`.

    A class's squared drift is the sum of the squared sizes of the steps that it has been carried through. There is one
    for each class that was known after the last step, and a class without one counts as zero.
    """
    old_share = padded(before, len(after)) / np.maximum(after, 1)
    return squared_drift * np.square(old_share[: len(squared_drift)], dtype=np.float32)


def effective_classes(labels: Int[np.ndarray, " n"]) -> float:
    """Returns the number of classes if they are equally large. Small ones beside a large one count for little."""
    return float(len(labels) ** 2 / np.square(np.bincount(labels)).sum())
