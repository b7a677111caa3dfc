"""`learn`: create a model from labelled images, or add some to one."""

import contextlib
import functools
import logging
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from boostcl_jax import config, methods
from boostcl_jax.config import keys
from boostcl_jax.diagnostics import budget
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import estimates
from boostcl_jax.evaluation.regression import RegressionCheck
from boostcl_jax.heads import presets
from boostcl_jax.heads.protocol import HeldOut
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.model import Model, create, restore, settings_of
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.runtime.monitor import Callback, Monitor, tagged
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import check_images, options
from boostcl_jax.workflows.steps.check_images import Checked, Images
from boostcl_jax.workflows.steps.commit_task import commit_task
from boostcl_jax.workflows.steps.repeats import without_repeats

logger = logging.getLogger(__name__)

DEFAULT_METHOD = "lda"

MAY_CHANGE = (
    *keys.OPERATIONAL,
    *(f"{section}.{key}" for section in ("backbone", "first_backbone") for key in ("name", "revision")),
    *(key for key in keys.KEYS if key.startswith("train.")),
    "head.ridge",
    "head.balance",
    "head.procedure",
    "routing.steps",
)
"""The keys that a later call may set anew. The backbone may move, but its weights are checked to be the same."""

_IN_USE = {"head.balance": True, "head.procedure": "sums"}  # people's classes and calls come in any size
_RIDGE_KEYS = {key for key in keys.KEYS if key.startswith("head.")} - {"head.width", *keys.OPERATIONAL}


class Learned(NamedTuple):
    """One call of `learn`, before it is summed up."""

    model: Model
    images: Checked  # those that were learned
    labels: Int[np.ndarray, " n"]  # their classes, as the model numbers them
    held_out: HeldOut
    repeats: int  # the number of images that were left out, as the model had them already
    check: dict[str, Any] | None  # the outcome of a `RegressionCheck`


def learn(
    model: str | os.PathLike[str],
    source: Images,
    labels: Iterable[Any] | None = None,
    *,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    skip_unreadable: bool = False,
    force: bool = False,
    callback: Callback | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Creates a model, or adds classes and images to one. Whatever goes wrong, the model is as before or as after.

    Example:
        ```python
        learn("my-model", "photos/january")
        learn("my-model", ["a.jpg", "b.jpg"], ["rose", "tulip"])["suspects"]
        ```

    Args:
        model: The model's folder, or a gs:// path.
        source: A class folder or a table. With `labels`, the images themselves: paths, PIL images or uint8 arrays.
        labels: Each image's class. Labels of any type become class names as text.
        method: The method of a new model. The default is "lda".
        overrides: Config values by dotted key. Most are fixed once a model has learned.
        check: A class folder or a table on which the model is scored before and after.
        max_drop: The points of accuracy that the known classes of `check` may lose. A worse model is not kept.
        same: The model's class for each name in the source that is spelled another way, as {"Apple": "apple"}.
        distinct: Whether names that differ only by case, spaces or Unicode form are meant as different classes.
        skip_unreadable: Whether to leave out files that cannot be read, instead of refusing.
        force: Whether an image that the model has learned before counts again.
        callback: Receives a flat dict of numbers, always with `task`. After a training step it has `step` and the
            loss. Once the task is committed it has `images`, `classes`, `seconds` and any `estimated_accuracy`.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl learn --json` prints: the number of `images` learned and of `repeats` left out, the names
        `added` and all `classes`, the `estimated_accuracy` and `per_class` figures, `suspects` whose labels look
        wrong (the most doubtful first), and the outcome of any `check`.

    Raises:
        UserError: The input is at fault, or the model would lose more than `max_drop`.
        NumericalError: A loss or a solve is not finite.
    """
    options.check(overrides, callback)
    if max_drop is not None and (check is None or not isinstance(max_drop, numbers.Real) or not max_drop >= 0):
        raise UserError(
            "--max-drop takes 0 or more points, and needs --check SOURCE: the images that it is measured on."
        )
    hosts = Hosts.of_run()
    callback = callback if hosts.leads else None
    learned = extend(
        model, source, labels, method=method, overrides=overrides, check=check, max_drop=max_drop, same=same,
        distinct=distinct, skip_unreadable=skip_unreadable, force=force, callback=callback, hosts=hosts,
        verbose=verbose,
    )  # fmt: skip
    summary, record = _summary(learned), learned.model.record
    metrics = {
        "images": summary["images"],
        "classes": len(record.classes),
        "seconds": sum(record.lessons[-1].seconds.values()),
        "estimated_accuracy": summary["estimated_accuracy"],
        "check_accuracy": learned.check and learned.check["accuracy"],
    }
    tagged(callback, record.tasks, {name: value for name, value in metrics.items() if value is not None})
    return summary


def extend(
    path: str | os.PathLike[str],
    source: Images,
    labels: Iterable[Any] | None = None,
    *,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    skip_unreadable: bool = False,
    force: bool = False,
    callback: Callback | None = None,
    hosts: Hosts = ALONE,
    verbose: bool = False,
) -> Learned:
    """Does the work of `learn`, whose arguments these are: the images become one task of the stored model."""
    store, monitor = Store(path, hosts), Monitor(verbose and hosts.leads)

    def read(source: Images, labels: Iterable[Any] | None, known: list[str], trains: bool) -> Checked:
        found = check_images.read_labelled(source, labels, known, same, distinct)
        return check_images.check(
            *found,
            current.method.encoders.values(),
            keep=not trains,
            skip_unreadable=skip_unreadable,
            hosts=hosts,
            monitor=monitor,
        )

    with contextlib.ExitStack() as stack:
        # A model is locked before it is read. A new one gets its folder only once all input has proved good.
        record, seen = None, Seen()
        if store.agreed():
            stack.enter_context(store.writing(background=True))
            record, seen = store.record(), store.latest().seen()
        current = create(_settings(record, method, overrides or {}), hosts, record)
        if record:
            current = restore(store, record, current)
        given = read(source, labels, current.classes, any(stage.training for stage in current.method.stages.values()))
        images = given if force else without_repeats(given, seen, current.record, path)

        columns = {name: label for label, name in enumerate(dict.fromkeys(current.classes + images.names))}
        data = ImageSet(images.images.images, np.array([columns[name] for name in images.names])[images.images.labels])
        tasks = current.record.tasks + 1
        fitted, needs = budget.fitted(current.method, len(data), len(columns), tasks, hosts, bool(record))
        current = replace(current, method=fitted)
        logger.info("%d images; %s", len(data), budget.announce(needs, needs.generation, store))
        _suggest_int8(current, len(data))
        regression = None
        if check is not None:
            tests = read(check, None, list(columns), trains=False)
            regression = RegressionCheck(
                current, list(columns), tests.names, tests.images, max_drop, Context(hosts, monitor)
            )

        if not record:
            stack.enter_context(store.writing(background=True))
            if store.current():
                raise UserError(f"Another process has just created {path}. Run the command again to add to it.")
        monitor.notify = functools.partial(tagged, callback, tasks)
        current, held_out = commit_task(
            store, current, data, list(columns)[len(current.classes) :], command="learn",
            fingerprint=images.fingerprint, monitor=monitor, test=regression, digests=images.digests,
        )  # fmt: skip
    return Learned(
        current,
        images,
        data.labels,
        held_out,
        len(given.images) - len(data),
        regression.outcome if regression else None,
    )


def _suggest_int8(current: Model, images: int) -> None:
    """Only a new model can choose its arithmetic, and only a long pass on a CPU is worth a word."""
    is_float = not current.method.main.encoder.backbone.int8
    if is_float and not current.classes and images >= 200 and devices.on_cpu() and not current.method.main.training:
        logger.info("On a CPU, --config.backbone.dtype=int8 is faster, and about as accurate. It needs the onnx extra.")


def _summary(learned: Learned) -> dict[str, Any]:
    current, images, classes = learned.model, learned.images, learned.model.classes
    estimate = estimates.Estimate.of(current, learned.labels, learned.held_out)
    return {
        "images": len(learned.labels),
        "repeats": learned.repeats,
        "added": classes[estimate.known :],
        "classes": classes,
        "estimated_accuracy": estimate.accuracy(),
        "estimated_from": len(estimate.rows),
        "optimistic": current.method.main.training is not None,
        "per_class": estimate.per_class(classes),
        "suspects": [
            {
                "path": images.path(row),
                "index": int(images.positions[row]),
                "label": classes[learned.labels[row]],
                "likely": classes[likely],
                "confidence": round(confidence, 4),
            }
            for row, likely, confidence in estimate.suspects()
        ],
        "check": learned.check,
    }


def _settings(record: Record | None, method: str | None, overrides: Mapping[str, Any]) -> ConfigDict:
    if "method" in overrides:
        raise UserError(f"Name the method with --method {overrides['method']}.")
    if unused := [key for key in overrides if key in keys.TRAIN_ONLY]:
        raise UserError(f"{unused[0]} is for `train`. `learn` takes all of the images that it is given, as one task.")
    if overrides.get("routing.filter") == "test":
        raise UserError("routing.filter=test is a protocol for benchmarks. A model in use takes off or train.")
    if record is None:
        if not method and (ridges := sorted(_RIDGE_KEYS.intersection(overrides))):
            logger.warning("%s has no effect on %s, the default method. Add --method ridge.", ridges[0], DEFAULT_METHOD)
        settings = config.updated(config.defaults(method or DEFAULT_METHOD), _IN_USE)
        if methods.recipe(settings.method).fixed.get("head.views") == 1:
            settings.head.width = presets.IN_USE.width
        return config.resolved(settings, overrides)

    stored, settings = settings_of(record), settings_of(record)
    if method not in (None, stored.method):
        raise UserError(
            f"The model's method is {stored.method}, and cannot become {method}. Start a new model for that."
        )
    if not any(lesson.command == "learn" for lesson in record.lessons):
        config.updated(settings, _IN_USE)
    settings = config.resolved(settings, overrides)
    if settings.backbone.dtype == "auto":  # which has come to the stored one
        settings.backbone.dtype = stored.backbone.dtype
    if changed := config.differences(stored, settings, ignore=MAY_CHANGE):
        raise UserError(f"These settings are fixed once a model has learned: {'; '.join(changed)}.")
    return settings
