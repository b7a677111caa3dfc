"""From the sums to the discriminant's directions, and to the scores that each sample would get if left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.kernels import Kernels, Stack, rounding_floor, unpack
from boostcl_jax.heads.tiling import Tiling

SOFTENING = 0.1  # of its part's mean deviation is added to a coordinate's, so that none weighs without bound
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
    directions: Float[np.ndarray, "width classes"]  # A^-1 d
    products: Float[np.ndarray, "classes classes"]  # d' A^-1 d of each two classes
    effective_dimension: float  # trace(A^-1 S): how many of the scatter's degrees of freedom A has fitted

    @property
    def lengths(self) -> Float[np.ndarray, " classes"]:
        """The Mahalanobis length of each d. One near zero is raised, as its direction is only rounding."""
        squares = self.products.diagonal().astype(np.float64)
        return np.sqrt(np.maximum(squares, 1e-6 * squares.mean() + 1e-30))


def solve(sums: Sums, parts: Sequence[Part], shrinkage: float, kernels: Kernels) -> Solution:
    """Returns the solution by one Cholesky factorisation. It holds NaN if that fails."""
    means, width = sums.means, sums.totals.shape[1]
    centre = means.mean(axis=0)
    offsets = means - centre
    within = np.maximum(sums.scatter[np.arange(1, width + 1).cumsum() - 1], 0)  # the diagonal of the packed S
    # The spread of the classes counts as one more sample, and is all that there is if each class has only one.
    spread = within + np.square(offsets).mean(axis=0)
    penalty = shrinkage * _squared_units(spread / (sums.freedom + 1), parts)
    penalty = np.maximum(penalty, rounding_floor(width) * spread + np.square(1e-6 * centre))
    if not offsets.any():  # there is nothing to tell apart, and S may be only what a subtraction has left by rounding
        penalty += width * np.abs(sums.scatter).max()
    penalty = np.where(penalty < 1e-36, 1, penalty).astype(np.float32)

    factor = kernels.factorise(kernels.place(unpack(sums.scatter, width)[None]), penalty)
    tiling = Tiling.of(kernels)
    directions = tiling.columns(offsets.T[None]).map(kernels.solve, factor)
    products = tiling.product(offsets, directions)
    load = float((within / penalty).sum())
    upper_bound = sums.freedom * load / max(sums.freedom + load, 1)  # which equal eigenvalues would give
    effective_dimension = float(np.clip(_estimate_trace(factor, penalty, kernels), 0, upper_bound))
    return Solution(factor, penalty, centre, directions.gather()[0], products, effective_dimension)


def leave_one_out(
    solution: Solution,
    residuals: Float[np.ndarray, "n width"],
    labels: Int[np.ndarray, " n"],
    counts: Int[np.ndarray, " classes"],
    kernels: Kernels,
) -> Float[np.ndarray, "n classes"]:
    """Returns each sample's scores from the sums without it, at the same lambda.

    Without a sample that lies r from its class's mean, that mean moves by -r / (n - 1), the centre by a share of that,
    and S loses n / (n - 1) r r'. So every vector moves along r, and Sherman and Morrison's formula gives each inner
    product under the new A from three known ones. A class's only sample takes the class with it, and scores it 0.
    Below, `a_b` stands for a' A^-1 b.
    """

    def squared_lengths(tile: Stack) -> np.ndarray:
        return np.square(np.asarray(kernels.whiten(solution.factor, tile.mT))).sum(axis=1, dtype=np.float64)

    tiling, rows, classes = Tiling.of(kernels), np.arange(len(labels)), len(counts)
    r_r = tiling.map_rows(squared_lengths, residuals)[:, None]
    r_d = tiling.product(residuals, tiling.columns(solution.directions[None]))
    r_own, step = r_d[rows, labels, None], 1 / np.maximum(counts[labels, None] - 1, 1)

    # The sample is now at x = d_own + reach * r from the centre, and a class's mean at e = d + shift * r.
    reach, shift = 1 + step / classes, step / classes - step * (labels[:, None] == np.arange(classes))
    r_x, r_e = r_own + reach * r_r, r_d + shift * r_r
    downdate = (1 + step) / np.maximum(1 - (1 + step) * r_r, 1e-6)
    x_e = solution.products[labels] + shift * r_own + (reach + downdate * r_x) * r_e
    e_e = np.square(solution.lengths) + shift * r_d + (shift + downdate * r_e) * r_e
    scores = x_e / np.sqrt(np.maximum(e_e, 1e-6 * np.square(solution.lengths)))
    scores[rows, labels] *= counts[labels] > 1
    return scores


def soften(deviations: Float[np.ndarray, "*parts size"]) -> Float[np.ndarray, "*parts size"]:
    """Returns each coordinate's unit: its deviation, and a share of its part's mean one."""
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
