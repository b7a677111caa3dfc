"""From the sums to the discriminant's directions, and to the scores that each sample would get if left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads import blas
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.kernels import Kernels, Stack, rounding_floor, unpack
from boostcl_jax.heads.tiling import Tiling

SOFTENING = 0.1  # of its part's mean deviation is added to a coordinate's, so that none weighs without bound
NEGLIGIBLE = 0.003  # of that mean. A smaller deviation may be only the root of what forgetting has left by rounding
SKETCH = 256  # the random vectors that estimate a trace


class Part(NamedTuple):
    """Consecutive coordinates of z that come from one place."""

    size: int
    weight: float  # its share of the within-class variance, relative to the other parts


class Solution(NamedTuple):
    """The classes under the shrunk scatter A = S + diag(lambda). d is a class's mean less the `centre`."""

    factor: Stack  # the Cholesky factor of A
    penalty: Float[np.ndarray, " width"]  # lambda, the shrinkage of each coordinate
    centre: Float[np.ndarray, " width"]  # the mean of the class means
    offsets: Float[np.ndarray, "classes width"]  # d
    directions: Float[np.ndarray, "width classes"]  # A^-1 d
    lengths: Float[np.ndarray, " classes"]  # the Mahalanobis length of each d
    effective_dimension: float  # trace(A^-1 S): how many of the scatter's degrees of freedom A has fitted
    counts: Int[np.ndarray, " classes"]  # of distinct samples
    freedom: int  # likewise
    sample_weight: float  # in S. It is below 1 where there are near copies

    def products(self, classes: np.ndarray) -> Float[np.ndarray, "some classes"]:
        """Returns d' A^-1 d of each of these classes with every class."""
        return blas.matmul(self.offsets[None, classes], self.directions[None])[0]


def solve(
    sums: Sums, surplus: Int[np.ndarray, " classes"], parts: Sequence[Part], shrinkage: float, kernels: Kernels
) -> Solution:
    """Returns the solution by one Cholesky factorisation. It holds NaN if that fails.

    `surplus` is the number of each class's samples that are near copies. They would make the shrinkage too weak and
    the scatter too trusted, so S is scaled down to what the distinct samples would have given.
    """
    means, width = sums.means, sums.totals.shape[1]
    centre = means.mean(axis=0)
    offsets = means - centre
    counts, freedom = sums.counts - surplus, sums.freedom - int(surplus.sum())
    inflation = surplus @ (1 - 1 / np.maximum(counts, 1))  # what the copies have added to S, in degrees of freedom
    sample_weight = float(freedom / (freedom + inflation)) if inflation else 1.0
    scatter = sums.scatter * sample_weight if inflation else sums.scatter
    within = np.maximum(scatter[np.arange(1, width + 1).cumsum() - 1], 0)  # the diagonal of the packed S
    # The spread of the classes counts as one more sample, and is all that there is if each class has only one.
    spread = within + np.square(offsets).mean(axis=0)
    penalty = shrinkage * _squared_units(spread / (freedom + 1), parts)
    penalty = np.maximum(penalty, rounding_floor(width) * spread + np.square(1e-6 * centre))
    if not offsets.any():  # there is nothing to tell apart, and S may be only what a subtraction has left by rounding
        penalty += width * np.abs(scatter).max()
    penalty = np.where(penalty < 1e-36, 1, penalty).astype(np.float32)

    factor = kernels.factorise(kernels.place(unpack(scatter, width)[None]), penalty)
    tiling = Tiling.of(kernels)
    directions = tiling.columns(offsets.T[None]).map(kernels.solve, factor).gather()[0]
    offsets = offsets.astype(np.float32)
    squares = np.einsum("cw,wc->c", offsets, directions, dtype=np.float64)
    lengths = np.sqrt(np.maximum(squares, 1e-6 * squares.mean() + 1e-30))  # near zero, a direction is only rounding
    load = float((within / penalty).sum())
    upper_bound = freedom * load / max(freedom + load, 1)  # which equal eigenvalues would give
    effective_dimension = float(np.clip(_estimate_trace(factor, penalty, kernels), 0, upper_bound))
    return Solution(
        factor, penalty, centre, offsets, directions, lengths, effective_dimension, counts, freedom, sample_weight
    )


def leave_one_out(
    solution: Solution,
    residuals: Float[np.ndarray, "n width"],
    labels: Int[np.ndarray, " n"],
    sizes: Int[np.ndarray, " n"],
    counts: Int[np.ndarray, " classes"],
    kernels: Kernels,
) -> Float[np.ndarray, "n classes"]:
    """Returns each group's scores from the sums without it, at the same lambda. A group is a sample and its copies.

    Without a group of k samples whose mean lies r from its class's, that mean moves by -k r / (n - k), the centre by a
    share of that, and S loses k n / (n - k) r r'. So every vector moves along r, and Sherman and Morrison's formula
    gives each inner product under the new A from three known ones. How the copies differ stays in S, which tells
    nothing of their class. A class's only group takes the class with it, and scores it 0.
    Below, `a_b` stands for a' A^-1 b.
    """

    def squared_lengths(tile: Stack) -> np.ndarray:
        return np.square(np.asarray(kernels.whiten(solution.factor, tile.mT))).sum(axis=1, dtype=np.float64)

    tiling, rows, classes = Tiling.of(kernels), np.arange(len(labels)), len(counts)
    r_r = tiling.map_rows(squared_lengths, residuals)[:, None]
    r_d = tiling.product(residuals, tiling.columns(solution.directions[None]))
    r_own, step = r_d[rows, labels, None], (sizes / np.maximum(counts[labels] - sizes, 1))[:, None]

    # The sample is now at x = d_own + reach * r from the centre, and a class's mean at e = d + shift * r.
    reach, shift = 1 + step / classes, step / classes - step * (labels[:, None] == np.arange(classes))
    r_x, r_e = r_own + reach * r_r, r_d + shift * r_r
    loss = solution.sample_weight * sizes[:, None] * (1 + step)
    downdate = loss / np.maximum(1 - loss * r_r, 1e-6)
    present, places = np.unique(labels, return_inverse=True)
    x_e = solution.products(present)[places] + shift * r_own + (reach + downdate * r_x) * r_e
    e_e = np.square(solution.lengths) + shift * r_d + (shift + downdate * r_e) * r_e
    scores = x_e / np.sqrt(np.maximum(e_e, 1e-6 * np.square(solution.lengths)))
    scores[rows, labels] *= counts[labels] > sizes
    return scores


def soften(deviations: Float[np.ndarray, "*parts size"]) -> Float[np.ndarray, "*parts size"]:
    """Returns each coordinate's unit: its deviation, and a share of its part's mean one."""
    deviations = np.where(deviations < NEGLIGIBLE * deviations.mean(axis=-1, keepdims=True), 0, deviations)
    return deviations + SOFTENING * deviations.mean(axis=-1, keepdims=True)


def _squared_units(variances: Float[np.ndarray, " width"], parts: Sequence[Part]) -> Float[np.ndarray, " width"]:
    """The square of each coordinate's unit. In these units, a part's total variance is its share of 1."""
    scales, total = [], sum(part.weight for part in parts)
    for part, own in zip(parts, np.split(variances, np.cumsum([part.size for part in parts])[:-1]), strict=True):
        unit = np.square(soften(np.sqrt(own)))
        scales.append(unit * (own / np.maximum(unit, 1e-300)).sum() * total / part.weight)
    return np.concatenate(scales)


def _estimate_trace(factor: Stack, penalty: Float[np.ndarray, " width"], kernels: Kernels) -> float:
    """trace(A^-1 S) = width - trace(A^-1 diag(lambda)), by Hutchinson's estimate with signs that never change."""
    width = len(penalty)
    if width <= SKETCH:  # the exact trace costs no more
        signs = np.eye(width)
    else:
        signs = np.random.RandomState(0).choice([-1, 1], (width, SKETCH)) / SKETCH**0.5
    sketch = kernels.place((np.sqrt(penalty)[:, None] * signs).astype(np.float32)[None])
    return width - float(np.square(np.asarray(kernels.whiten(factor, sketch))).sum(dtype=np.float64))
