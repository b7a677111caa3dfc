"""One task on its way into a stored model. `train` and `learn` both take this step."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from boostcl_jax import config
from boostcl_jax.defaults import OPERATIONAL
from boostcl_jax.heads.ridge.resident import Residence, ResidentLedger
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.model import Model
from boostcl_jax.runtime.context import Context, Ledger, Moments
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage import arrays
from boostcl_jax.storage.cache import WorkCache
from boostcl_jax.storage.generation import Files, ForgottenClass, Seen
from boostcl_jax.storage.record import Lesson
from boostcl_jax.storage.store import Store


class Revision(NamedTuple):
    """What a task starts from, in a model that has forgotten classes or relabels images."""

    moments: dict[int, Moments]  # in place of the stored ones, if images were taken out first
    forgotten: list[ForgottenClass]  # without those images
    relabelled: Seen = Seen()  # the images that were taken out of the model's own classes


def commit_task(
    store: Store,
    model: Model,
    data: ImageSet,
    new_classes: list[str],
    *,
    command: str,
    fingerprint: str,
    monitor: Monitor,
    test: Callable[[learner.State, Context], dict[str, Any]] | None = None,
    cache: WorkCache | None = None,
    digests: Sequence[bytes] = (),
    residence: Residence | None = None,
    files: Files | None = None,
    features: Float[np.ndarray, "n dim"] | None = None,
    revision: Revision | None = None,
    summarise: Callable[[Model, learner.TaskScores], dict[str, Any]] | None = None,
) -> tuple[Model, dict[str, Any]]:
    """Learns `data`, tests the result if asked to, and commits both. The store must be open for writing.

    If it writes in the background, the commit may still be under way on return.

    Args:
        store: Where the model is.
        model: The model so far.
        data: The task's images. Their labels index the model's classes, followed by the new ones.
        new_classes: The names of the classes that it brings.
        command: "train" or "learn".
        fingerprint: Stands for the task's data, so that only the same task takes up its saved epochs.
        monitor: Shows the progress.
        test: Scores the new state, for the lesson. If it raises, the model stays as it was.
        cache: Shares training and backbone passes with other runs.
        digests: Each image's digest, by which the model will know it again.
        residence: Keeps Gram matrices on the devices for the next task.
        files: Where the images came from.
        features: Those of a frozen method, if they are at hand.
        revision: Needed if the model has forgotten classes, or relabels images.
        summarise: Describes the task before it is committed, so that nothing is left to fail afterwards.

    Returns:
        The model after the task, and any summary.
    """
    record, tasks = model.record, len(model.record.lessons)
    progress = store.progress(_name_task(model, fingerprint))
    saved_before = cache.saved_seconds if cache else 0.0
    revision = revision or Revision({}, [])

    def open_ledger(stage: str) -> Ledger:
        ledger = store.ledger(tasks, stage)
        ledger.revised = revision.moments
        return ResidentLedger(ledger, residence, stage) if residence else ledger

    context = Context(store.hosts, monitor, open_ledger, progress, cache)
    seen = store.seen() - revision.relabelled

    state, held_out = learner.learn_task(model.method, model.state, data, context, features)
    scores = {}
    if test:
        with monitor.phase("evaluation"):
            scores = test(state, context)
    if cache:
        monitor.seconds["reused"] = cache.saved_seconds - saved_before
    # Only a run needs its fingerprints again. That of a small `learn` would tell an image after a purge, or in exports.
    kept = fingerprint if command == "train" else ""
    lesson = Lesson(command, len(data), len(new_classes), kept, monitor.seconds, scores)
    arithmetic = sorted({*record.arithmetic, model.method.for_learning().main.encoder.arithmetic})
    record = replace(record, arithmetic=arithmetic).after(lesson, record.classes + new_classes)
    seen.update(zip(digests, (record.classes[label] for label in data.labels), strict=False))
    model = Model(model.method, state, record)
    summary = summarise(model, held_out) if summarise else {}
    store.commit(record, arrays.flatten(state), seen, forgotten=revision.forgotten, files=files)
    return model, summary


def _name_task(model: Model, fingerprint: str) -> str:
    """Returns the name under which a task's epochs are saved: a hash of its data, its config and what came before.

    An unchanged config counts as it was stored, so that keys which have come since do not change the name.
    """
    record, written = model.record, model.record.config
    if model.stored_config:
        stored = config.resolved(config.from_dict(model.stored_config), {})
        if not config.differences(stored, config.from_dict(record.config)):
            written = model.stored_config
    settings = {key: value for key, value in config.flatten(written).items() if key not in OPERATIONAL}
    history = [lesson.fingerprint for lesson in record.lessons]
    outline = json.dumps([settings, record.backbones, history, fingerprint], sort_keys=True)
    return hashlib.sha256(outline.encode()).hexdigest()[:16]
