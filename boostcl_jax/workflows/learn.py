"""`learn`: create a model from labelled images, or add some to one."""

import contextlib
import functools
import logging
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from boostcl_jax.diagnostics import budget
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import leave_one_out
from boostcl_jax.evaluation.labelled import label_numbers
from boostcl_jax.evaluation.regression import RegressionCheck
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.labelling import review
from boostcl_jax.model import create, restore
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.runtime.monitor import Callback, Monitor, notify_task
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import cached_features, check_images, options, sums
from boostcl_jax.workflows.steps.check_images import CheckedImages, Images
from boostcl_jax.workflows.steps.commit_task import commit_task
from boostcl_jax.workflows.steps.repeats import drop_repeats, find_relabelled
from boostcl_jax.workflows.steps.settings import resolve_settings

logger = logging.getLogger(__name__)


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
    relabel: bool = False,
    suspects: str | os.PathLike[str] | None = None,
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
        force: Whether an image that the model has learned before counts again.
        relabel: Whether an image is forgotten under any other class as it is learned. It needs a method that can
            forget. Without it, an image under two classes is learned under both, with a warning.
        suspects: An .html or a .csv file, in which to review the images whose labels look wrong.
        callback: Receives a flat dict of numbers, always with `task`. After a training step it has `step` and the
            loss. Once the task is committed it has `images`, `classes`, `seconds` and any `estimated_accuracy`
            and `check_accuracy`.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl learn --json` prints: the number of `images` learned, of those `relabelled` and of `repeats` left
        out, the names `added` and all `classes`, the `estimated_accuracy` and `per_class` figures, `suspects` whose
        labels look wrong (the most doubtful first), and the outcome of any `check`. `estimated_from` is the number of
        images behind the estimate (all for "lda" and "one-pass", else up to 400), and `near_copies` counts those that
        are tested in groups. If the method `trained` on the images there is no estimate, so `optimistic` is always
        false.

    Raises:
        UserError: The input is at fault, no image is new, or the model would lose more than `max_drop`.
        NumericalError: A loss or a solve is not finite.
    """
    options.check(overrides, callback)
    review.check_target(suspects, "--suspects", sources=[source, check])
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
        current = create(resolve_settings(record, method, overrides or {}), hosts, record)
        if record:
            current = restore(store, record, current)
        if relabel and not current.method.additive:
            raise UserError(
                f"The method {current.record.config['method']} cannot forget, which --relabel needs. lda can."
            )
        trains = any(stage.training for stage in current.method.stages.values())
        given = read(source, labels, current.classes, keep=not trains)
        review.check_target(suspects, "--suspects", given.given)
        relabelled = find_relabelled(given, seen) if relabel else Seen()
        images = given if force else drop_repeats(given, seen - relabelled, current, model, relabel)
        before, revision = current, None
        if relabelled or current.record.remains:
            current, revision = sums.admit(store, current, images, relabelled, monitor)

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
            regression = RegressionCheck(before, classes, tests.names, tests.images, max_drop, Context(hosts, monitor))

        if not record:
            stack.enter_context(store.writing(background=True))
            if store.current():
                raise UserError(f"Another process has just created {model}. Run the command again to add to it.")
        monitor.notify = functools.partial(notify_task, callback if hosts.leads else None, task)
        features = cached_features.recall(fitted, data.images, images.digests, monitor) if hosts.count == 1 else None
        current, judged = commit_task(
            store, current, data, classes[len(current.classes) :], command="learn",
            fingerprint=images.fingerprint, monitor=monitor, test=regression, digests=images.digests, revision=revision,
            files=given.files, features=features,
            summarise=functools.partial(leave_one_out.summarise, labels=data.labels, locate=images.locate),
        )  # fmt: skip

    summary = {
        "images": len(data),
        "relabelled": len({digest for digest, _ in relabelled}),
        "repeats": len(given.images) - len(data),
        **judged,
        "check": regression.outcome if regression else None,
    }
    if suspects is not None and hosts.leads:
        cards = [review.Card(one["path"], one["likely"], one["confidence"], one["label"]) for one in judged["suspects"]]
        review.write(suspects, "Labels that look wrong", cards, current.classes, current.method.main.encoder.reading)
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
