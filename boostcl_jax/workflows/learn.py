"""`learn`: create a model from labelled images, or add some to one."""

import contextlib
import functools
import logging
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ml_collections import ConfigDict

from boostcl_jax import config, defaults, methods
from boostcl_jax.defaults import LEARN, LEARN_METHOD, LEARN_ONE_VIEW, OWN_IMAGES
from boostcl_jax.diagnostics import budget
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import leave_one_out
from boostcl_jax.evaluation.labelled import label_numbers
from boostcl_jax.evaluation.regression import RegressionCheck
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.model import create, restore, settings_of
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.runtime.monitor import Callback, Monitor, notify_task
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import check_images, options, sums
from boostcl_jax.workflows.steps.check_images import CheckedImages, Images
from boostcl_jax.workflows.steps.commit_task import commit_task
from boostcl_jax.workflows.steps.repeats import drop_repeats

logger = logging.getLogger(__name__)

_RIDGE_KEYS = {key for key in defaults.KEYS if key.startswith("head.")} - {"head.width", *defaults.OPERATIONAL}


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
        source: A class folder, a table, a DataFrame, or a dataset of Hugging Face or PyTorch. With `labels`, the images
            themselves: paths, PIL images or RGB arrays.
        labels: Each image's class. Labels of any type become class names as text.
        method: The method of a new model. The default is "lda".
        overrides: Config values by dotted key. Most are fixed once a model has learned.
        check: A class folder or a table on which the model is scored before and after.
        max_drop: The points of accuracy that the known classes of `check` may lose. A worse model is not kept.
        same: The model's class for each name in the source that is spelled another way, as {"Apple": "apple"}.
        distinct: Whether names that differ only by case, spaces or Unicode form are meant as different classes.
        skip_unreadable: Whether to leave out files that cannot be read, instead of refusing.
        force: Whether an image that the model has learned before counts again. An image under two classes is
            always learned under both, with a warning.
        callback: Receives a flat dict of numbers, always with `task`. After a training step it has `step` and the
            loss. Once the task is committed it has `images`, `classes`, `seconds` and any `estimated_accuracy`
            and `check_accuracy`.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl learn --json` prints: the number of `images` learned and of `repeats` left out, the names
        `added` and all `classes`, the `estimated_accuracy` and `per_class` figures, `suspects` whose labels look
        wrong (the most doubtful first), and the outcome of any `check`. `estimated_from` is the number of images
        behind the estimate (all for "lda" and "one-pass", else up to 400), and `near_copies` counts those that are
        tested in groups. If the method `trained` on the images there is no estimate, so `optimistic` is always false.

    Raises:
        UserError: The input is at fault, no image is new, or the model would lose more than `max_drop`.
        NumericalError: A loss or a solve is not finite.
    """
    options.check(overrides, callback)
    if max_drop is not None and (check is None or not isinstance(max_drop, numbers.Real) or not max_drop >= 0):
        raise UserError(
            "--max-drop takes 0 or more points, and needs --check SOURCE: the images that it is measured on."
        )
    hosts = Hosts.of_run()
    store, monitor = Store(model, hosts), Monitor(verbose and hosts.leads)

    def read(source: Images, labels: Iterable[Any] | None, known: list[str], keep: bool) -> CheckedImages:
        names, images = check_images.list_labelled(source, labels, known, same, distinct)
        encoders = current.method.encoders.values()
        return check_images.check(
            names, images, encoders, keep=keep, skip_unreadable=skip_unreadable, hosts=hosts, monitor=monitor
        )

    with contextlib.ExitStack() as stack:
        # A model is locked before it is read. A new one gets its folder only once all input has proved good.
        record, seen = None, Seen()
        if store.agreed():
            stack.enter_context(store.writing(background=True))
            record, seen = store.record(), store.latest().seen()
        current = create(_resolve_settings(record, method, overrides or {}), hosts, record)
        if record:
            current = restore(store, record, current)
        trains = any(stage.training for stage in current.method.stages.values())
        given = read(source, labels, current.classes, keep=not trains)
        images = given if force else drop_repeats(given, seen, current, model)

        classes = list(dict.fromkeys(current.classes + images.names))
        data = ImageSet(images.images.images, label_numbers(images.names, classes)[images.images.labels])
        task = current.record.tasks + 1
        fitted, needs = budget.fit_to_memory(current.method, len(data), len(classes), task, hosts, bool(record))
        current = replace(current, method=fitted)
        logger.info("%d images; %s", len(data), budget.announce(needs, needs.generation, store))
        if trains and len(images.names) == 1:
            logger.info("One class alone gives nothing to train on. Its images are learned without training.")
        regression = None
        if check is not None:
            tests = read(check, None, classes, keep=True)
            regression = RegressionCheck(current, classes, tests.names, tests.images, max_drop, Context(hosts, monitor))

        if not record:
            stack.enter_context(store.writing(background=True))
            if store.current():
                raise UserError(f"Another process has just created {model}. Run the command again to add to it.")
        monitor.notify = functools.partial(notify_task, callback if hosts.leads else None, task)
        current, revision = sums.admit(store, current, images, monitor) if current.record.remains else (current, None)
        current, judged = commit_task(
            store, current, data, classes[len(current.classes) :], command="learn",
            fingerprint=images.fingerprint, monitor=monitor, test=regression, digests=images.digests, revision=revision,
            summarise=functools.partial(leave_one_out.summarise, labels=data.labels, locate=images.locate),
        )  # fmt: skip

    summary = {
        "images": len(data),
        "repeats": len(given.images) - len(data),
        **judged,
        "check": regression.outcome if regression else None,
    }
    monitor.notify(_collect_metrics(summary, current.record))
    return summary


def _collect_metrics(summary: dict[str, Any], record: Record) -> dict[str, float]:
    """What a callback is told once the task is committed."""
    metrics = {
        "images": summary["images"],
        "classes": len(record.classes),
        "seconds": sum(record.lessons[-1].seconds.values()),
        "estimated_accuracy": summary["estimated_accuracy"],
        "check_accuracy": summary["check"] and summary["check"]["accuracy"],
    }
    return {name: value for name, value in metrics.items() if value is not None}


def _resolve_settings(record: Record | None, method: str | None, overrides: Mapping[str, Any]) -> ConfigDict:
    """The config of a new model, or that of a stored one with the changes that it may take."""
    if "method" in overrides:
        raise UserError(f"Name the method with --method {overrides['method']}.")
    if unused := [key for key in overrides if key in defaults.TRAIN_ONLY]:
        raise UserError(f"{unused[0]} is for `train`. `learn` takes all of the images that it is given, as one task.")
    if overrides.get("routing.filter") == "test":
        raise UserError("routing.filter=test is a protocol for benchmarks. A model in use takes off or train.")
    if record is None:
        ignored = sorted(_RIDGE_KEYS.intersection(overrides))
        if ignored and not method:
            logger.warning("%s has no effect on %s, the default method. Add --method ridge.", ignored[0], LEARN_METHOD)
        settings = config.updated(config.defaults(method or LEARN_METHOD), LEARN | OWN_IMAGES)
        if methods.recipe(settings.method).fixed.get("head.views") == 1:
            config.updated(settings, LEARN_ONE_VIEW)
        return config.resolved(settings, overrides)

    stored, settings = settings_of(record), settings_of(record)
    if method not in (None, stored.method):
        raise UserError(
            f"The model's method is {stored.method}, and cannot become {method}. Start a new model for that."
        )
    if not any(lesson.command == "learn" for lesson in record.lessons):
        config.updated(settings, LEARN)
    settings = config.resolved(settings, overrides)
    if settings.backbone.dtype == "auto":  # a model keeps what "auto" came to when it was made
        settings.backbone.dtype = stored.backbone.dtype
    if changed := config.differences(stored, settings, ignore=defaults.ADJUSTABLE):
        raise UserError(f"These settings are fixed once a model has learned: {'; '.join(changed)}.")
    return settings
