"""One task of the ridge head, against its peers and in each of its schedules."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boostcl_jax import defaults
from boostcl_jax.bench import peers
from boostcl_jax.bench.timing import Check, Comparison, Ratio, Side, race
from boostcl_jax.bench.workload import FIXED_RIDGE, Samples, Workload
from boostcl_jax.heads import projection
from boostcl_jax.heads.ridge.head import Ridge, RidgeState
from boostcl_jax.heads.ridge.resident import Residence, ResidentLedger
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Ledger, Moments

TEST_SAMPLES = 2000
RESIDENT_SHARE = 1 / 8  # of an accelerator's memory for the Gram matrices before a task, and as much for those after


def against_peers(work: Workload) -> Iterator[Comparison]:
    """Times one task against bare BLAS, scikit-learn and RanPAC's procedure."""
    yield _race_at_fixed_lambda(work)
    if work.ridge is None:
        yield race_choosing_lambda(work)


def schedules(work: Workload) -> Iterator[Comparison]:
    """Times one task in each schedule and with each kernel that fits in memory."""
    earlier, task = work.last_task()
    ways = [("sequential", "blas"), ("sequential", "xla"), ("batched", "xla")]
    heads = {
        f"{plan}, {kernels}": work.head(ridge=work.fixed_ridge, schedule=plan, kernels=kernels)
        for plan, kernels in ways
        if work.fits(plan)
    }
    timings, states = race({name: _prepare_task(head, earlier, task) for name, head in heads.items()}, work.repeats)
    test = work.test(TEST_SAMPLES).features
    labels = {name: head.apply(states[name], test).argmax(axis=1) for name, head in heads.items()}
    base, *others = heads
    yield Comparison(
        f"Schedules of {work.views} views that fit in memory: {work}",
        list(timings.values()),
        [Ratio(f"{name} / {base}", timings[name].seconds / timings[base].seconds) for name in others],
        [Check.same_labels(f"{name} predicts as {base}", labels[name], labels[base]) for name in others],
    )


def _prepare_task(head: Ridge, earlier: Samples, task: Samples) -> Side:
    """Returns a side that learns `task` after `earlier`, from the same state each time."""
    dim, ledger = task.features.shape[1], dict[int, Moments]()

    def as_in_a_run(stored: Ledger) -> Ledger:
        room = RESIDENT_SHARE * devices.device_memory()
        return stored if devices.on_cpu() else ResidentLedger(stored, Residence(room), "main")

    state, _ = replace(head, ridge=head.ridge or FIXED_RIDGE).update(head.init(dim), *earlier, as_in_a_run(ledger))
    return lambda: head.update(state, *task, as_in_a_run(ChainMap({}, ledger)))[0]


def _race_at_fixed_lambda(work: Workload) -> Comparison:
    (earlier, task), ridge = work.last_task(), work.fixed_ridge
    sides = {"boostcl": _prepare_task(work.head(views=1, ridge=ridge), earlier, task)}
    if work.peers:
        problem = earlier, task, _draw_projection(work, task), work.classes, ridge
        factorise, finish = peers.bare_blas(*problem)
        sides |= {"BLAS": factorise, "scikit-learn": peers.scikit_learn(*problem)}
    timings, answers = race(sides, work.repeats)
    ours, ratios, checks = timings["boostcl"].seconds, [], []
    if work.peers:
        answers["BLAS"] = finish(answers["BLAS"])
        for peer, limit in {"BLAS": 1.3, "scikit-learn": None}.items():
            ratios.append(Ratio.at_most(f"boostcl / {peer}", ours / timings[peer].seconds, limit))
            checks.append(_check_predictions(work, peer, answers["boostcl"], answers[peer]))
    return Comparison(f"One view at lambda {ridge:g}: {work}", list(timings.values()), ratios, checks)


def race_choosing_lambda(work: Workload) -> Comparison:
    """Times one task of one view, of all views and, with PyTorch, of RanPAC's procedure, in this order."""
    earlier, task = work.last_task()
    one, many = "boostcl, 1 view", f"boostcl, {work.views} view{'s' * (work.views > 1)}"
    sides = {one: _prepare_task(work.head(views=1), earlier, task), many: _prepare_task(work.head(), earlier, task)}
    if work.torch:
        sides["RanPAC"] = peers.ranpac(earlier, task, _draw_projection(work, task), work.classes)
    timings, answers = race(sides, work.repeats)
    ratios, checks = [], []
    if work.torch:
        theirs, (weights, ridge), ours = timings["RanPAC"].seconds, answers["RanPAC"], answers[one].ridges[-1]
        target = 8 if work.width == defaults.RANPAC_HEAD.width else None
        ratios.append(Ratio.at_least("RanPAC / one view", theirs / timings[one].seconds, target))
        target = 1 if work.has_papers_size else None
        ratios.append(Ratio.at_most(f"{many} / RanPAC", timings[many].seconds / theirs, target))
        checks.append(Check("Same lambda as RanPAC", bool(np.isclose(ours, ridge)), f"{ours:g} and {ridge:g}"))
        checks.append(_check_predictions(work, "RanPAC", answers[one], weights))
    return Comparison(f"One task with the choice of lambda: {work}", list(timings.values()), ratios, checks)


def _draw_projection(work: Workload, task: Samples) -> np.ndarray:
    return projection.draw(0, 1, task.features.shape[1], work.width)[0]


def _check_predictions(work: Workload, peer: str, state: RidgeState, weights: np.ndarray) -> Check:
    test = work.test(TEST_SAMPLES)
    theirs = np.maximum(test.features @ _draw_projection(work, test), 0) @ weights
    ours = work.head(views=1).apply(state, test.features)
    return Check.same_labels(f"Same predictions as {peer}", ours.argmax(axis=1), theirs.argmax(axis=1))
