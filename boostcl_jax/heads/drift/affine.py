"""Maps the sums of samples that are gone into the features of a backbone that has changed.

A ridge regression of the change of each tap (one layer's features) on that tap gives an affine map, which means and
covariances follow exactly:

    z -> z M + b        m -> m M + b        S -> M' S M
"""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float

from boostcl_jax.heads.discriminant.solution import soften
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.drift.step import Step
from boostcl_jax.heads.kernels import pack, unpack

RIDGE = 1.0  # the regression's lambda, in units of a sample's squared distance from the mean


def map_sums(sums: Sums, step: Step, sizes: Sequence[int]) -> Sums:
    """Returns the old classes' sums under the changed backbone, by a map fitted on the new task's images.

    Args:
        sums: The sums before the step.
        step: What it did to the other samples.
        sizes: The widths of the consecutive parts of a vector, each of which gets a map of its own.
    """
    before, after, means = step.before, step.after, sums.means  # a new array
    lower = unpack(sums.scatter, before.shape[1])
    scatter = lower + np.tril(lower, -1).T
    spread = lower.diagonal() + sums.counts @ np.square(means - before.mean(axis=0))
    deviations = np.sqrt(np.maximum(spread + len(before) * before.var(axis=0), 0)).astype(np.float32)
    for start, end in itertools.pairwise(np.cumsum([0, *sizes])):
        part = slice(start, end)
        matrix, offset = _fit_map(before[:, part], after[:, part], soften(deviations[part]))
        means[:, part] = means[:, part] @ matrix + offset
        scatter[:, part] = scatter[:, part] @ matrix
        scatter[part] = matrix.T @ scatter[part]
    return sums._replace(scatter=pack(scatter), totals=means * sums.counts[:, None])


def _fit_map(
    before: Float[np.ndarray, "n size"],
    after: Float[np.ndarray, "n size"],
    units: Float[np.ndarray, " size"],
) -> tuple[Float[np.ndarray, "size size"], Float[np.ndarray, " size"]]:
    """M and b, shrunk towards a plain shift, with each coordinate measured in its unit."""
    units = np.where(units > 0, units, 1)
    centre, change = before.mean(axis=0), after - before
    inputs = (before - centre) / units
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) / len(inputs) + 1e-12
    slopes = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), inputs.T @ (change - change.mean(axis=0)))
    slopes /= units[:, None]
    return np.eye(len(units), dtype=slopes.dtype) + slopes, change.mean(axis=0) - centre @ slopes
