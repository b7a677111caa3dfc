"""Measures how far a task has moved the features, and shortens the move to what a `FollowingHead` can follow.

A head learns how the old classes have moved from the new images alone. What it gets wrong grows with the move, and
falls with the number of classes that show it. So a task of few classes, or of images that differ little, may keep only
a share of the change that it has trained. Without that, digits and clothes score up to 7 points below `lda`.

Those errors also add up from task to task, most of all in the oldest classes, while the steps of an average shrink and
gain ever less. So a step that is slight beside the moves so far is not taken at all. All moves together also have a
budget, which stops a training that runs away. After many small tasks, only a larger change moves the features again.
"""

import numpy as np

from boostcl_jax.heads.drift.head import DriftState
from boostcl_jax.heads.drift.step import effective_classes, measure_drift
from boostcl_jax.heads.protocol import Earlier
from boostcl_jax.learning.method import Stage
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.context import Context
from boostcl_jax.training.stage import TaskData

DRIFT_IMAGES = 2000  # the most that are also encoded before a change, to show a head how the features have drifted
TRIAL_IMAGES = 100  # the most of those that are encoded after the whole change, to measure it
FULL_MOVES = 8  # the budget: the squares of all moves since a class was learned add up to this many of the largest
SLIGHT = 0.015  # of the summed squares of those moves: a step with a smaller square is not taken


def limit_drift(
    stage: Stage, old: PyTree, new: PyTree, head: PyTree, task: TaskData, context: Context
) -> tuple[PyTree, Earlier]:
    """Returns the adapter's state as far from `old` towards `new` as the stage allows, and features under `old`.

    `head` is the state of the stage's head, which knows how far its classes have been carried.
    """

    def encode(state: PyTree, rows: np.ndarray) -> np.ndarray:
        queries = None if task.queries is None else task.queries[rows]
        with context.monitor.phase("features"):
            return stage.encoder(state, task.data.images, rows, task.tasks[rows], context, queries)

    rows = np.random.default_rng(task.seed).permutation(len(task.data))[:DRIFT_IMAGES]
    before, labels = encode(old, rows), task.data.labels[rows]
    if stage.max_drift is not None:
        changes = encode(new, rows[:TRIAL_IMAGES]) - before[:TRIAL_IMAGES]
        measured = measure_drift(changes, before, labels, stage.encoder.backbone.dim)
        found = float(context.hosts.broadcast(np.float32(measured)))  # so that all hosts decide alike
        largest = stage.max_drift * np.sqrt(effective_classes(labels))
        spent = float(head.memory.blur.max(initial=0)) if isinstance(head, DriftState) else 0.0
        allowed = min(largest, np.sqrt(max(FULL_MOVES * largest**2 - spent, 0)))
        if found**2 < SLIGHT * spent:
            allowed = 0.0
        if found > allowed:
            new = stage.encoder.adapter.between(old, new, allowed / found)
    return new, Earlier(rows, before)
