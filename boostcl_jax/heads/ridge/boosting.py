"""Multi-class AdaBoost (SAMME; Zhu et al., 2009) over ridge views, in two schedules that give the same answer.

View k is weighted by the mistakes of view k - 1. The sequential schedule follows that chain and holds
one Gram matrix at a time. The batched one first reduces every view to an n x n problem, which needs no
weights, follows the chain on those, and then learns all views at once. View k belongs to host
k mod the host count, which alone reads and writes its moments.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.errors import NumericalError
from boostcl_jax.heads.ridge import dual
from boostcl_jax.heads.ridge.views import Fit, Group, Problem
from boostcl_jax.runtime.context import Ledger
from boostcl_jax.runtime.hosts import Hosts

WINDOW = 200  # the samples that a view's error is measured on, at least, by the procedure "sums"


class Recent(NamedTuple):
    """The samples just before a task, which fill up a task that is too small to measure an error on."""

    samples: int
    errors: Float[np.ndarray, " views"]


class Plan(NamedTuple):
    """How a task is to be boosted."""

    views: int
    shrinkage: float
    ridge: float
    weights: Float[np.ndarray, " n"]  # of the samples, for the first view
    probes: Int[np.ndarray, " probes"]  # the samples whose leave-one-out scores are wanted
    hosts: Hosts
    recent: Recent | None = None  # None judges the task alone, among its own classes, as the paper does


Boosted = tuple[dict[int, Fit], Float[np.ndarray, " views"]]
"""The fits of this host's views, and every view's alpha."""


def learn(schedule: str, problem: Problem, plan: Plan, ledger: Ledger) -> tuple[list[np.ndarray], np.ndarray]:
    """Learns a task. Every host gets the fields of all views' `Fit`, each stacked by view, and all alphas."""
    fits, alphas = SCHEDULES[schedule](problem, plan, ledger)
    hosts, rows = plan.hosts, [(problem.width,), (len(plan.probes),), ()]
    blank = Fit(*(np.zeros((*shape, problem.classes), np.float32) for shape in rows))
    shared = [hosts.broadcast(fits.get(view, blank), view % hosts.count) for view in range(plan.views)]
    return [np.stack(field) for field in zip(*shared, strict=True)], alphas


def recent(alphas: Float[np.ndarray, " views"], counts: Int[np.ndarray, " classes"], samples: int) -> Recent:
    """Returns what precedes a task of `samples`, given the last alphas and the classes that they were measured on."""
    rivals = max(len(counts) - 1, 1)
    return Recent(int(np.clip(WINDOW - samples, 0, counts.sum())), rivals / (rivals + np.exp(alphas)))


def reweigh(
    weights: Float[np.ndarray, " n"],
    wrong: Bool[np.ndarray, " n"],
    classes: int,
    shrinkage: float,
    earlier: tuple[int, float, float] = (0, 0.0, 0.0),
) -> tuple[float, Float[np.ndarray, " n"]]:
    """Returns a view's alpha, and the next view's weights. Their mean stays, to keep the scale of lambda.

    Args:
        weights: The samples' weights in this view.
        wrong: Its mistakes.
        classes: The number of classes that it chose among.
        shrinkage: The share of SAMME's step to take.
        earlier: Any samples that count beside these: their number, total weight and weighted error.
    """
    samples, mass, before = earlier
    total, least = weights.sum() + mass, 0.5 / (len(weights) + samples)
    error = np.clip((weights[wrong].sum() + mass * before) / total, least, 1 - 1e-12)
    alpha = max(0.0, np.log((1 - error) / error) + np.log(max(classes - 1, 1)))
    raised = weights * np.exp(shrinkage * alpha * wrong)
    raised_total = raised.sum() + mass * (1 + before * np.expm1(shrinkage * alpha))
    return alpha, np.maximum(raised * (total / raised_total), 1e-20)


def sequential(problem: Problem, plan: Plan, ledger: Ledger) -> Boosted:
    """Learns one view after another, each weighted by the mistakes of the one before."""
    fits: dict[int, Fit] = {}

    def mistakes(view: int, weights: np.ndarray) -> np.ndarray:
        group = Group(problem, [view], weights[None])
        fits.update(group.learn(ledger, plan.ridge, plan.probes))
        if plan.views == 1:  # nothing to boost, and nobody to outvote
            return np.zeros(len(weights), bool)
        return group.mistakes(fits[view].weights[None])[0]

    alphas, _ = _follow_chain(problem, plan, mistakes)
    return fits, alphas


def batched(problem: Problem, plan: Plan, ledger: Ledger) -> Boosted:
    """Finds every view's sample weights first, and then learns all views at once.

    With A = G + lambda I from before the task, M = Z A^-1 Z' and R = Y - Z A^-1 C, a view's scores on
    the task under weights w are exactly Y - diag(1/w) (M + diag(1/w))^-1 R.
    """
    kernels, targets = problem.kernels, problem.targets()
    views = _fill_devices(list(range(plan.views)[plan.hosts.share_of]))
    slices, reduced = _reduce_to_dual(problem, views, plan.ridge, ledger) if views else ([], {})

    def mistakes(view: int, weights: np.ndarray) -> np.ndarray:
        if plan.views == 1:
            return np.zeros(len(weights), bool)
        (products, residuals), slack = reduced.pop(view), (1 / weights).astype(np.float32)
        placed = [[kernels.place(tile[None]) for tile in row] for row in products]
        tiles = dual.solve(problem.tiling, placed, slices, slack, residuals)
        solved = np.concatenate([x.gather()[0, : len(slack[rows])] for rows, x in zip(slices, tiles, strict=True)])
        if not np.isfinite(solved).all():
            raise NumericalError(
                f"The batched solve gave NaN at lambda {plan.ridge:.3g}. Try head.schedule=sequential."
            )
        return (targets - slack[:, None] * solved).argmax(-1) != problem.labels

    alphas, weights = _follow_chain(problem, plan, mistakes)
    fits = Group(problem, views, weights[views]).learn(ledger, plan.ridge, plan.probes) if views else {}
    return fits, alphas


SCHEDULES = {"sequential": sequential, "batched": batched}


def _follow_chain(
    problem: Problem, plan: Plan, mistakes: Callable[[int, np.ndarray], np.ndarray]
) -> tuple[Float[np.ndarray, " views"], Float[np.ndarray, "views n"]]:
    """Every view's alpha and sample weights, given how to find one view's mistakes."""
    classes = problem.classes if plan.recent else len(np.unique(problem.labels))
    samples, errors = plan.recent or Recent(0, np.zeros(plan.views))
    alphas, weights = [], [plan.weights.astype(np.float64)]
    for view in range(plan.views):
        owner = view % plan.hosts.count
        wrong = mistakes(view, weights[-1]) if owner == plan.hosts.index else np.zeros(len(plan.weights), bool)
        wrong = plan.hosts.broadcast(wrong, owner).astype(bool)
        earlier = samples, samples * plan.weights.mean(), errors[view]
        alpha, following = reweigh(weights[-1], wrong, classes, plan.shrinkage, earlier)
        alphas.append(alpha)
        weights.append(following)
    return np.array(alphas), np.array(weights[:-1])


def _reduce_to_dual(
    problem: Problem, views: list[int], ridge: float, ledger: Ledger
) -> tuple[list[slice], dict[int, tuple[dual.Triangle, Float[np.ndarray, "n classes"]]]]:
    """The samples of each tile, and each view's M and R on the host, from one batched factorisation."""
    kernels, group = problem.kernels, Group(problem, views, np.ones((len(views), len(problem.labels))))
    grams, cross = group.recall(ledger)
    factors = kernels.factorise(grams, float(ridge))
    weights = group.tiling.columns(cross).map(kernels.solve, factors)
    residuals = problem.targets() - np.concatenate(list(group.scores(weights)), axis=1)
    whitened = [kernels.whiten(factors, z.mT) for _, z in group.chunks()]
    products = [[np.asarray(tile) for tile in row] for row in dual.inner_products(kernels, whitened)]
    return group.slices, {
        view: ([[tile[slot] for tile in row] for row in products], residuals[slot]) for slot, view in enumerate(views)
    }


def _fill_devices(views: list[int]) -> list[int]:
    """Repeats the last view until the list divides among the local devices."""
    devices = min(jax.local_device_count(), len(views)) or 1
    return views + views[-1:] * (-len(views) % devices)
