"""What each class remembers of the drift, to make up for the part of its move that other classes cannot show.

A class goes on moving for a while as it did in its own task, because an average of weights takes in a task's training
over several steps. And each step turns it in some direction that nothing shows, so that its samples score less along
its carried mean than those of a fresh class do along theirs.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.drift import Step
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.runtime.arrays import class_means, padded

MOMENTUM = 0.5  # the share of its heading that a class keeps from one step to the next


class Trail(NamedTuple):
    """A row for each class that was known after the last step. Without a drift there are none."""

    blur: Float[np.ndarray, " rows"]  # the sum of the squared sizes of the steps that its mean was carried through
    headings: Float[np.ndarray, "rows width"]  # its own move in the next step, if that has a size of 1

    @classmethod
    def none(cls, width: int) -> "Trail":
        """Returns the trail before any step."""
        return cls(np.zeros(0, np.float32), np.zeros((0, width), np.float32))

    def coasted(self, sums: Sums, step: Step) -> Sums:
        """Returns the sums with each class moved along its heading, as far as this step takes it."""
        moves = step.size * self._unshown(step, len(sums.counts))
        return sums._replace(totals=sums.totals + sums.counts[:, None] * moves)

    def gains(self, classes: int) -> Float[np.ndarray, " classes"]:
        """Returns the factor on each class's scores: about 1 / cosine between its carried and its true direction."""
        return np.sqrt(1 + padded(self.blur, classes))

    def after(self, step: Step, known: int) -> "Trail":
        """Returns the trail once the first `known` classes have been carried through a step."""
        classes, changes = max(known, int(step.labels.max()) + 1), step.after - step.before
        headings, present = self._unshown(step, classes), np.unique(step.labels)
        if step.size:
            moves = class_means(changes, step.labels) - changes.mean(axis=0)
            headings[present] += _shown(step, classes)[present] * moves / step.size
        return Trail(padded(padded(self.blur, known) + step.size**2, classes), MOMENTUM * headings)

    def refreshed(self, before: Int[np.ndarray, " classes"], after: Int[np.ndarray, " classes"]) -> "Trail":
        """Returns the trail once new samples have taken the classes' counts from `before` to `after`."""
        carried = (before / np.maximum(after, 1))[: len(self.blur)]
        return self._replace(blur=self.blur * np.square(carried, dtype=np.float32))

    def _unshown(self, step: Step, classes: int) -> Float[np.ndarray, "classes width"]:
        """The headings, which give way where a step has samples of the class itself."""
        return (1 - _shown(step, classes)) * padded(self.headings, classes)


def _shown(step: Step, classes: int) -> Float[np.ndarray, "classes 1"]:
    """How well a step shows each class's own move: wholly for its largest class, and hardly for a stray sample's."""
    counts = np.bincount(step.labels, minlength=classes)
    return (counts / counts.max())[:classes, None].astype(np.float32)
