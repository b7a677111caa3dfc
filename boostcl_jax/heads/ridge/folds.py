"""Ridge regression whose lambda is cross-validated on each task, on top of the earlier tasks' sums (LayUP)."""

import functools
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads import blas
from boostcl_jax.heads.protocol import HeldOut, Scorer
from boostcl_jax.heads.ridge import regulariser
from boostcl_jax.heads.ridge.head import Ridge, RidgeState
from boostcl_jax.heads.ridge.views import Problem
from boostcl_jax.runtime.arrays import Array
from boostcl_jax.runtime.context import Ledger

FOLDS = 4
GRID = np.append(np.logspace(-4, 3, 15), 1e-8)  # of equally good ones, the first is taken


@dataclass(frozen=True)
class CrossValidatedRidge(Ridge):
    """A `Ridge` on the features themselves, whose procedure "paper" takes the lambda of the best 4-fold accuracy.

    Ahrens et al., 2024, "Read Between the Layers: Leveraging Multi-Layer Representations for Rehearsal-Free Continual
    Learning with Pre-Trained Models".

    Attributes:
        unread: The number of features at the end that it leaves out.
    """

    width: int = 0
    unread: int = 0

    def init(self, dim: int) -> RidgeState:
        return super().init(dim - self.unread)

    def update(
        self, state: RidgeState, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"], ledger: Ledger
    ) -> tuple[RidgeState, HeldOut]:
        return super().update(state, features[:, : -self.unread or None], labels, ledger)

    def scorer(self, state: RidgeState) -> Scorer:
        score = super().scorer(state)
        return lambda features: score(features[:, : -self.unread or None])

    def trace(self, state: RidgeState, features: jax.Array) -> Array:
        return super().trace(state, features[:, : -self.unread or None])

    def _choose_ridge(
        self, state: RidgeState, problem: Problem, weights: np.ndarray, ledger: Ledger
    ) -> tuple[float, float]:
        if self.ridge is not None or self.procedure != "paper" or not regulariser.can_choose(problem.labels):
            return super()._choose_ridge(state, problem, weights, ledger)
        least = regulariser.floor(float(state.mean_diagonal), problem.width)
        choice = functools.partial(_cross_validate, replace(problem, kernels=blas), weights, ledger, least)
        return regulariser.choose_on_leader(choice, self.hosts), float(len(weights))


def stratified_folds(labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Returns each sample's fold as scikit-learn's `StratifiedKFold` does, but also for classes of any size."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    order, turns = np.argsort(first[inverse], kind="stable"), np.arange(len(labels)) % FOLDS
    return turns[np.lexsort((turns, first[inverse][order]))][np.argsort(order)]


def _cross_validate(problem: Problem, weights: np.ndarray, ledger: Ledger, least: float) -> float:
    candidates, folds = list(dict.fromkeys(np.maximum(GRID, least))), stratified_folds(problem.labels)
    accuracy = np.zeros(len(candidates))
    for fold in range(FOLDS):
        fit, rest = (regulariser.select_rows(problem, weights, rows) for rows in (folds != fold, folds == fold))
        gram, cross = fit.accumulate(ledger)
        for number, ridge in enumerate(candidates):
            accuracy[number] += 1 - rest.mistakes(blas.solve(blas.factorise(gram.copy(), ridge), cross)).mean()
    return float(candidates[accuracy.round(9).argmax()])
