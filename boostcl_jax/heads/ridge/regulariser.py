"""The choice of lambda: from all the sums so far, or from the latest task by RanPAC's rule."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy
from jaxtyping import Float, Int

from boostcl_jax.heads import blas
from boostcl_jax.heads.kernels import rounding_floor
from boostcl_jax.heads.ridge import dual
from boostcl_jax.heads.ridge.resident import take_corner
from boostcl_jax.heads.ridge.views import Group, Problem
from boostcl_jax.heads.tiling import Columns
from boostcl_jax.runtime.context import Ledger, Moments
from boostcl_jax.runtime.hosts import Hosts

GRID = 10.0 ** np.arange(-8, 9)
FEWEST_SAMPLES = 20  # below this, the held-out fifth says nothing
CORNER = 512  # the features whose sums choose lambda; their eigenvectors take some hundredths of a second
SHARES = 10.0 ** np.arange(-7, 2, 0.02)  # the candidates, as shares of a sample's squared norm


def floor(mean_diagonal: float, width: int) -> float:
    """Returns the least lambda that outweighs the rounding errors of a float32 Gram matrix, with a margin."""
    return float(rounding_floor(width) * mean_diagonal)


def choose_on_leader(choice: Callable[[], float], hosts: Hosts) -> float:
    """Returns the lambda that the leading host chooses. It owns the first view, which decides."""
    ridge = choice() if hosts.leads else 0.0
    return ridge if hosts.count == 1 else float(hosts.broadcast(np.float32(ridge)))


def maximise_evidence(
    problem: Problem, weights: Float[np.ndarray, " n"], ledger: Ledger, samples: int, total: float
) -> float:
    """Returns the lambda under which all labels so far are likeliest. It needs only the first view's sums.

    Ridge regression is the posterior mean under Gaussian weights and noise. With both integrated out (MacKay,
    "Bayesian Interpolation", 1992), the lambda of the largest marginal likelihood minimises

        N log(Y'Y - C'(G + lambda I)^-1 C) + log det(I + G / lambda).

    One eigendecomposition serves every candidate. It is taken of a corner of G, which is the Gram matrix of a narrower
    view. On validation images the best lambda grew with the root of the width, and so the result is scaled.

    Args:
        problem: The task, which is not yet in the ledger.
        weights: Its samples' weights.
        ledger: The sums of earlier tasks.
        samples: N, this task included.
        total: Y'Y, the total weight of all samples, or a lower bound of it.
    """
    gram, cross = accumulate_corner(problem, weights, ledger, CORNER)
    trace = gram.trace(dtype=np.float64)
    if not 0 < trace < np.inf:
        return 0.0
    spectrum, basis = scipy.linalg.eigh(gram / np.float32(trace), driver="evd")
    rotated = blas.matmul(basis.T[None], cross[None])[0].astype(np.float64) / np.sqrt(trace)
    shares = SHARES[SHARES / samples >= min(floor(1 / len(gram), len(gram)), 1 / samples), None] / samples
    shifted = np.maximum(spectrum, 0) + shares
    total = max(total, (np.square(rotated.sum(axis=1)) / shifted[0]).sum())  # the fit of a constant bounds it too
    residuals = np.maximum(total - (np.square(rotated).sum(axis=1) / shifted).sum(axis=1), 1e-4 * total)
    costs = samples * np.log(residuals) + np.log(shifted / shares).sum(axis=1)
    return float(shares[costs.argmin(), 0] * trace * np.sqrt(problem.width / len(gram)))


def guess(mean_diagonal: Float[np.ndarray, ""], problem: Problem) -> float:
    """Returns a lambda for a first task that is too small to `choose` from: 3% of a sample's squared norm."""
    return float(0.03 * problem.width * mean_diagonal / len(problem.labels))


def split(samples: int, seed: int) -> tuple[Int[np.ndarray, " fit"], Int[np.ndarray, " rest"]]:
    """Returns a random four fifths to fit on, and the rest."""
    order = np.random.RandomState(seed).permutation(samples)
    return order[: int(0.8 * samples)], order[int(0.8 * samples) :]


def can_choose(labels: Int[np.ndarray, " n"]) -> bool:
    """Returns whether a task has enough samples and classes for RanPAC's rule."""
    return len(labels) >= FEWEST_SAMPLES and labels.min() != labels.max()


def choose(problem: Problem, weights: Float[np.ndarray, " n"], *, least: float, gain: float, seed: int) -> float:
    """Returns RanPAC's lambda: that of the least squared error on a fifth of the task, after fitting the rest."""
    present, labels = np.unique(problem.labels, return_inverse=True)
    alone = dataclasses.replace(problem, labels=labels, classes=len(present))
    fit, rest = (select_rows(alone, weights, rows) for rows in split(len(labels), seed))
    fewer_samples = max(len(fit.problem.labels), fit.tiling.rows) < problem.width
    predict = _fit_dual(fit, rest) if fewer_samples else _fit_primal(fit, rest)
    # Features on a very large scale push the floor past the grid; it then goes on in steps of ten.
    grid = gain**2 * GRID
    grid = np.append(grid, grid[-1] * 10.0 ** np.arange(1, np.log10(max(least, 1) / grid[-1]) + 4))
    candidates = grid[grid >= least]
    errors = [np.square(predict(ridge) - _weigh_targets(rest)).mean() for ridge in candidates]
    return float(candidates[np.argmin(np.nan_to_num(errors, nan=np.inf))])


def select_rows(problem: Problem, weights: Float[np.ndarray, " n"], rows: np.ndarray) -> Group:
    """Returns the first view on some of a task's samples."""
    part = dataclasses.replace(problem, features=problem.features[rows], labels=problem.labels[rows])
    return Group(part, [0], weights[None, rows])


def accumulate_corner(
    problem: Problem, weights: np.ndarray, ledger: Ledger, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns G and C of the first view's first features, with the task added."""
    width, moments = min(problem.width, most), ledger.get(0)
    if problem.projections is None:
        narrow = dataclasses.replace(problem, features=problem.features[:, :width], kernels=blas)
    else:
        narrow = dataclasses.replace(problem, projections=problem.projections[:1, :, :width], kernels=blas)
    earlier = {} if moments is None else {0: Moments(take_corner(moments.gram, width), moments.cross[:width])}
    grams, cross = Group(narrow, [0], weights[None]).accumulate(earlier)
    return grams[0], cross[0]


def _fit_dual(fit: Group, rest: Group) -> Callable[[float], np.ndarray]:
    """Z (Z'Z + lambda I)^-1 Z'Y through the smaller system ZZ' + lambda I."""
    kernels, tiles, targets = fit.kernels, [z.mT for _, z in fit.chunks()], _weigh_targets(fit)[0]
    products = dual.inner_products(kernels, tiles)
    zeros = fit.tiling.columns(np.zeros((1, fit.problem.width, fit.problem.classes)))

    def predict(ridge: float) -> np.ndarray:
        solved = dual.solve(fit.tiling, products, fit.slices, np.full(len(targets), ridge), targets)
        parts = [coefficients.map(kernels.matmul, tile) for coefficients, tile in zip(solved, tiles, strict=True)]
        return _predict(rest, functools.reduce(Columns.add, parts, zeros))

    return predict


def _fit_primal(fit: Group, rest: Group) -> Callable[[float], np.ndarray]:
    kernels, (gram, cross) = fit.kernels, fit.accumulate({})
    sides = fit.tiling.columns(cross)
    return lambda ridge: _predict(rest, sides.map(kernels.solve, kernels.factorise(gram.copy(), float(ridge))))


def _predict(group: Group, weights: Columns) -> np.ndarray:
    return np.concatenate(list(group.scores(weights)), axis=1)


def _weigh_targets(group: Group) -> np.ndarray:
    return group.root_weights[..., None] * group.problem.targets()
