"""`compare`: try methods and backbones on a user's own images, and recommend one."""

import itertools
import logging
import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from humanize import naturaldelta
from jaxtyping import Bool, Float, Int

from boostcl_jax.diagnostics import budget
from boostcl_jax.diagnostics.step_memory import size
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import labelled
from boostcl_jax.heads.copies import find_groups
from boostcl_jax.images.sets import held_out_rows
from boostcl_jax.learning import learner
from boostcl_jax.model import Model, create
from boostcl_jax.runtime.context import Context, Moments
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.workflows.steps import check_images, options
from boostcl_jax.workflows.steps.cached_features import CachedEncoder, is_frozen
from boostcl_jax.workflows.steps.check_images import CheckedImages, Images
from boostcl_jax.workflows.steps.settings import resolve_settings

logger = logging.getLogger(__name__)

METHODS = ("lda", "one-pass")
HELD_BACK = 0.25  # of each class
CLEARLY = 2  # standard errors of the difference from the best, on the same images
TIMED_IMAGES = 16
PASSES_A_STEP = 2  # what training on an image costs, in passes without gradients
COMPILING = 10  # seconds, for each stage that trains


class _Trial(NamedTuple):
    """How one method did with one backbone."""

    right: Float[np.ndarray, " groups"]  # the share of each held-back group of near copies
    seconds: float
    megabytes: float


def compare(
    source: Images,
    labels: Iterable[Any] | None = None,
    *,
    methods: Sequence[str] = METHODS,
    backbones: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    skip_unreadable: bool = False,
    verbose: bool = False,
) -> dict[str, Any]:
    """Tries each method with each backbone, and recommends the quickest that is not clearly worse than the best.

    Each learns three quarters of every class in one call, and is tested on the rest. Near copies stay on one side, and
    count as one image in the test. No model is kept.

    Args:
        source: Labelled images, as `learn` takes them.
        labels: Each image's class.
        methods: The methods to try.
        backbones: The backbones to try, if not the default one.
        overrides: Config values by dotted key, for all of them.
        same: The class for each name in the source that is spelled another way.
        distinct: Whether names that differ only by case, spaces or Unicode form are meant as different classes.
        skip_unreadable: Whether to leave out files that cannot be read, instead of refusing.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl compare --json` prints: the numbers of images `learned` and `held_back`, the `rows`, the
        `recommended` row, and the `command` that learns it. A row has `method`, `backbone`, `accuracy` and its
        `standard_error` in percent, whether it is `clearly_worse` than the best, the `seconds` of learning (cached
        features count at what they cost), and the model's `megabytes` without the backbone.
    """
    options.check(overrides, None)
    names, images = check_images.list_labelled(source, labels, [], same, distinct)
    choices = _list_choices(methods, backbones, overrides or {})
    models = [create(resolve_settings(None, method, settings)) for method, settings in choices]
    monitor = Monitor(verbose)
    first = check_images.check(
        names, images, models[0].method.encoders.values(), keep=False, skip_unreadable=skip_unreadable, monitor=monitor
    )
    first_rows = list({key: row for row, key in enumerate(first.keys)}.values())
    checked = first.subset(np.isin(np.arange(len(first.images)), first_rows))  # as in `learn`, a repeat counts once
    if len(checked.names) < 2:
        raise UserError(f"There is only the class {checked.names[0]!r}. A comparison needs two or more.")
    if np.bincount(checked.images.labels).max() < 2:
        raise UserError("Every class has only one image, so none can be held back. Label more images first.")
    logger.info("This will take roughly %s.", naturaldelta(_estimate_seconds(models, checked)))

    with CachedEncoder(models[0].method) as cache:
        groups = find_groups(cache.encode(checked.images.images, checked.digests, monitor), checked.images.labels)
    held = held_out_rows(checked.images.labels[np.unique(groups, return_index=True)[1]], HELD_BACK)[groups]
    if not held.any():
        raise UserError("Each class's images are near copies of one, so none can be held back. Label more images.")
    trials = []
    for number, model in enumerate(models, start=1):
        heading = f"{number}/{len(models)} {model.record.config['method']}"
        trials.append(_try_model(model, checked, groups, held, Monitor(verbose, heading)))
        logger.info("%s: %.1f%% in %.0f s", heading, 100 * trials[-1].right.mean(), trials[-1].seconds)

    best = max(trials, key=lambda trial: trial.right.mean())
    rows = [_summarise_trial(model, trial, best) for model, trial in zip(models, trials, strict=True)]
    chosen = min(range(len(rows)), key=lambda row: (rows[row]["clearly_worse"], trials[row].seconds))
    flags = [f"--same={name}={meant}" for name, meant in (same or {}).items()]
    flags += ["--distinct"] * bool(distinct) + ["--skip-unreadable"] * bool(skip_unreadable)
    return {
        "learned": int(np.sum(~held)),
        "held_back": int(np.sum(held)),
        "rows": rows,
        "recommended": rows[chosen],
        "command": _spell_command(source, *choices[chosen], flags),
    }


def _list_choices(
    methods: Sequence[str], backbones: Sequence[str], overrides: Mapping[str, Any]
) -> list[tuple[str, dict[str, Any]]]:
    """Each method with each backbone, as the method and the overrides that `learn` would get."""
    if isinstance(methods, str) or isinstance(backbones, str) or not methods:
        raise UserError('Pass methods and backbones as lists of names, such as methods=["lda", "one-pass"].')
    if backbones and "backbone.name" in overrides:
        raise UserError("Name the backbones with --backbones or with --config.backbone.name, not with both.")
    settings = [{**overrides, "backbone.name": os.fspath(name)} for name in dict.fromkeys(backbones)]
    pairs = itertools.product(settings or [dict(overrides)], dict.fromkeys(methods))
    return [(method, own) for own, method in pairs]


def _estimate_seconds(models: Sequence[Model], checked: CheckedImages) -> float:
    """The time of a few images under each backbone, times the passes that each method makes."""
    images, rows, seconds = checked.images.images, np.arange(TIMED_IMAGES) % len(checked.images), 0.0
    for model in models:
        with CachedEncoder(model.method) as cache:
            cache.compute(images, rows, Monitor())  # which compiles
            start = time.perf_counter()
            cache.compute(images, rows, Monitor())
        one_pass = (time.perf_counter() - start) / len(rows) * len(images)
        trainings = [stage.training for stage in model.method.stages.values() if stage.training]
        epochs = sum(training.epochs * training.epoch_share for training in trainings)
        passes = len(model.method.encoders) + PASSES_A_STEP * (1 - HELD_BACK) * epochs
        if model is models[0]:  # near copies are found by one more pass, from which a frozen method also learns
            passes += HELD_BACK if is_frozen(model.method) else 1
        seconds += one_pass * passes + COMPILING * len(trainings)
    return seconds


def _try_model(
    model: Model, checked: CheckedImages, groups: Int[np.ndarray, " n"], held: Bool[np.ndarray, " n"], monitor: Monitor
) -> _Trial:
    """Learns all but the `held` images in memory, and tests on those."""
    train, ledgers = checked.subset(~held), defaultdict[str, dict[int, Moments]](dict)
    method, _ = budget.fit_to_memory(model.method, len(train.images), len(train.names), tasks=1)
    start, features = time.perf_counter(), None
    if is_frozen(method):
        # An image's digest depends on the size at which this backbone has it decoded.
        train = check_images.check(train.names, train.images, method.encoders.values(), monitor=monitor)
        with CachedEncoder(method) as cache:
            features = cache.encode(train.images.images, train.digests, monitor)
        start -= cache.saved_seconds
    context = Context(monitor=monitor, ledger=ledgers.__getitem__)
    state, _ = learner.learn_task(method, model.state, train.images, context, features)
    seconds = time.perf_counter() - start

    learned = Model(method, state, replace(model.record, classes=train.names))
    answers = labelled.predict(learned, checked.names, checked.images.subset(held), monitor)
    _, places, sizes = np.unique(groups[held], return_inverse=True, return_counts=True)
    right = np.bincount(places, answers.truth == answers.guess) / sizes
    return _Trial(right, seconds, size((state, dict(ledgers))) / 1e6)


def _summarise_trial(model: Model, trial: _Trial, best: _Trial) -> dict[str, Any]:
    tests, losses = len(trial.right), best.right - trial.right
    share = (trial.right.sum() + 1) / (tests + 2)  # Laplace's rule: a few right answers do not make the error zero
    return {
        "method": model.record.config["method"],
        "backbone": model.record.config["backbone"]["name"],
        "accuracy": 100 * float(trial.right.mean()),
        "standard_error": 100 * float(np.sqrt(share * (1 - share) / tests)),
        "clearly_worse": bool(losses.sum() > CLEARLY * np.linalg.norm(losses)),  # McNemar's test
        "seconds": round(trial.seconds, 2),
        "megabytes": round(trial.megabytes, 2),
    }


def _spell_command(source: Images, method: str, overrides: Mapping[str, Any], flags: Sequence[str]) -> str:
    named = os.fspath(source) if isinstance(source, str | os.PathLike) else "SOURCE"
    settings = [f"--config.{key}={value}" for key, value in overrides.items()]
    return shlex.join(["boostcl", "learn", "my-model", named, "--method", method, *settings, *flags])
