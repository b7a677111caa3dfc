"""Two corrections for the part of an old class's drift that the images of other classes cannot show.

Velocity: a class goes on moving for a while as it did in its own task, because an average of weights takes in a task's
training over several steps. Its velocity is that move in a step of size 1, less the move that all classes share.

Gain: each step turns a class in some direction that nothing shows, so its samples score less along its mapped mean
than those of a new class do along theirs. Its squared drift is the sum of the squared sizes of those steps.

Both have a row for each class that was known after the last step. A class without one counts as zero.
On validation images they gain 0.6 points in the mean of six benchmarks, most of it on the oldest classes.
"""

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.drift.step import Step
from boostcl_jax.runtime.arrays import class_means, padded

MOMENTUM = 0.5  # the share of its velocity that a class keeps from one step to the next


def extrapolate_means(sums: Sums, velocities: Float[np.ndarray, "rows width"], step: Step) -> Sums:
    """Returns the sums with each class moved along its velocity, as far as the step's samples do not show it."""
    classes = len(sums.counts)
    moves = step.size * ((1 - _measure_presence(step, classes)) * padded(velocities, classes))
    return sums._replace(totals=sums.totals + sums.counts[:, None] * moves)


def update_velocities(
    velocities: Float[np.ndarray, "rows width"], step: Step, classes: int
) -> Float[np.ndarray, "classes width"]:
    """Returns the velocities for the next step. A class's old one gives way to what this step shows of it."""
    presence = _measure_presence(step, classes)
    velocities = (1 - presence) * padded(velocities, classes)
    if step.size:
        changes, present = step.after - step.before, np.unique(step.labels)
        moves = class_means(changes, step.labels) - changes.mean(axis=0)
        velocities[present] += presence[present] * moves / step.size
    return MOMENTUM * velocities


def dilute_drift(
    squared_drift: Float[np.ndarray, " rows"], before: Int[np.ndarray, " known"], after: Int[np.ndarray, " classes"]
) -> Float[np.ndarray, " rows"]:
    """Returns the squared drift once new samples have taken the classes' counts from `before` to `after`."""
    old_share = padded(before, len(after)) / np.maximum(after, 1)
    return squared_drift * np.square(old_share[: len(squared_drift)], dtype=np.float32)


def score_gains(squared_drift: Float[np.ndarray, " rows"], classes: int) -> Float[np.ndarray, " classes"]:
    """Returns the factor on each class's scores: about 1 / cosine between its mapped and its true direction."""
    return np.sqrt(1 + padded(squared_drift, classes))


def _measure_presence(step: Step, classes: int) -> Float[np.ndarray, "classes 1"]:
    """How well a step shows each class's own move: 1 for its largest class, and near 0 for a stray sample's."""
    counts = np.bincount(step.labels, minlength=classes)
    return (counts / counts.max())[:classes, None].astype(np.float32)
