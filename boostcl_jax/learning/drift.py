"""Watches a task move the features of a stage whose head follows them, and holds the move within what it can follow.

A head learns how the old classes have moved from the new images alone. What it gets wrong grows with the move, and
falls with the number of classes that show it. So a task of few classes, or of images that differ little, may keep only
a share of the change that it has trained.
"""

import numpy as np

from boostcl_jax.heads.discriminant.drift import effective_classes, size
from boostcl_jax.heads.protocol import Earlier
from boostcl_jax.learning.method import Stage
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.context import Context
from boostcl_jax.training.stage import TaskData

DRIFT_IMAGES = 2000  # the most that are also encoded before a change, to show a head how the features have drifted
TRIAL_IMAGES = 100  # the most of those that are encoded after the whole change, to measure it


def restrained(stage: Stage, old: PyTree, new: PyTree, task: TaskData, context: Context) -> tuple[PyTree, Earlier]:
    """Returns the adapter's state as far from `old` towards `new` as the stage allows, and features under `old`."""

    def features(state: PyTree, rows: np.ndarray) -> np.ndarray:
        queries = None if task.queries is None else task.queries[rows]
        with context.monitor.phase("features"):
            return stage.encoder(state, task.data.images, rows, task.tasks[rows], context, queries)

    rows = np.random.default_rng(task.seed).permutation(len(task.data))[:DRIFT_IMAGES]
    before, labels = features(old, rows), task.data.labels[rows]
    if stage.max_drift is not None:
        changes = features(new, rows[:TRIAL_IMAGES]) - before[:TRIAL_IMAGES]
        found = float(context.hosts.broadcast(np.float32(size(changes, before, labels, stage.encoder.backbone.dim))))
        if found > (allowed := stage.max_drift * np.sqrt(effective_classes(labels))):
            new = stage.encoder.adapter.between(old, new, allowed / found)
    return new, Earlier(rows, before)
