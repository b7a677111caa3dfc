"""Carries the sums of samples that are gone into the features of a backbone that has changed.

The new task's samples are seen before and after the change. A ridge regression of each tap's change on that tap gives
an affine map, which sums follow exactly. But the map is fitted on the new classes and applied to the old, and the
discriminant leans hardest on directions in which a class hardly varies, where a small error moves a whole class. So
the changes themselves join the scatter, as noise in the old samples, and the head trusts least what has moved most.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.solution import softened
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.kernels import pack, unpacked
from boostcl_jax.runtime.arrays import class_means

STIFFNESS = 1.0  # the regression's lambda, in units of a sample's squared distance from the mean
WITNESSES = 20  # a class's samples move alike, so lambda grows where the classes have more than this many


class Step(NamedTuple):
    """A change of the backbone, as some samples of the task that made it show it."""

    before: Float[np.ndarray, "n width"]
    after: Float[np.ndarray, "n width"]
    labels: Int[np.ndarray, " n"]
    size: float  # as `size` measures it


class _Map(NamedTuple):
    """z -> z matrix + offset."""

    matrix: Float[np.ndarray, "size size"]
    offset: Float[np.ndarray, " size"]

    def __call__(self, z: Float[np.ndarray, "n size"]) -> Float[np.ndarray, "n size"]:
        return z @ self.matrix + self.offset


def carried(sums: Sums, step: Step, sizes: Sequence[int]) -> Sums:
    """Returns the sums as they would be after a step that only other samples have shown.

    Args:
        sums: The sums before the step.
        step: What it did to the other samples.
        sizes: The widths of the consecutive parts of a vector, each of which gets a map of its own.
    """
    before, after, labels, _ = step
    lower = unpacked(sums.scatter, before.shape[1])
    scatter, means, changes = lower + np.tril(lower, -1).T, sums.means, after - before
    spread = lower.diagonal() + sums.counts @ np.square(means - before.mean(axis=0))
    deviations = np.sqrt(np.maximum(spread + len(before) * before.var(axis=0), 0)).astype(np.float32)
    stiffness = STIFFNESS * max(len(labels) / effective_classes(labels) / WITNESSES, 1)
    for start, end in itertools.pairwise(np.cumsum([0, *sizes])):
        part = slice(start, end)
        moved = _fitted(before[:, part], after[:, part], softened(deviations[part]), stiffness)
        means[:, part] = moved(means[:, part])
        scatter[:, part] = scatter[:, part] @ moved.matrix
        scatter[part] = moved.matrix.T @ scatter[part]
    scatter += np.float32(sums.counts.sum() / len(changes)) * (changes.T @ changes)
    return sums._replace(scatter=pack(scatter), totals=means * sums.counts[:, None])


def effective_classes(labels: Int[np.ndarray, " n"]) -> float:
    """Returns the number of classes if they are equally large. Small ones beside a large one count for little."""
    return float(len(labels) ** 2 / np.square(np.bincount(labels)).sum())


def size(
    changes: Float[np.ndarray, "some dim"],
    features: Float[np.ndarray, "n dim"],
    labels: Int[np.ndarray, " n"],
    tap: int,
) -> float:
    """Returns the root mean square of some changes, less their common shift, in within-class deviations.

    Args:
        changes: How the features of some images have moved.
        features: Those of a task before it, which give each coordinate's deviation as the discriminant takes it.
        labels: Their classes.
        tap: The width of one tap.
    """
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = class_means(features, labels)
    spread = np.square(features - means[classes]).sum(axis=0) + means.var(axis=0)
    deviations = np.sqrt(spread / (len(labels) - len(counts) + 1)).reshape(-1, tap)
    units = softened(deviations).ravel()
    return float(np.sqrt((changes / np.where(units > 0, units, 1)).var(axis=0).mean()))


def _fitted(
    before: Float[np.ndarray, "n size"],
    after: Float[np.ndarray, "n size"],
    units: Float[np.ndarray, " size"],
    stiffness: float,
) -> _Map:
    """The map from `before` to `after`, shrunk towards a plain shift, with each coordinate measured in its unit."""
    units = np.where(units > 0, units, 1)
    centre, change = before.mean(axis=0), after - before
    inputs = (before - centre) / units
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += stiffness * np.trace(gram) / len(inputs) + 1e-12
    slopes = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), inputs.T @ (change - change.mean(axis=0)))
    slopes /= units[:, None]
    return _Map(np.eye(len(units), dtype=slopes.dtype) + slopes, change.mean(axis=0) - centre @ slopes)
