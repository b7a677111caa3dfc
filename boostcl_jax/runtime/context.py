"""What surrounds the learning of a task without changing its outcome. `storage` implements the protocols on disk."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.runtime.monitor import Monitor

ByRow = Callable[[PyTree, int], np.ndarray]
"""A function from a padded batch and its number of real rows, to one result for each of those."""


class Moments(NamedTuple):
    """The sums that one view of a head keeps of its training data. Prediction never reads them."""

    gram: Float[np.ndarray, " packed"]  # the lower triangle of a sum of outer products, row after row
    cross: Float[np.ndarray, "width classes"]  # the sum of each class's vectors


class Ledger(Protocol):
    """Holds each view's moments. They outweigh all else, so they live outside the state: in a dict, or on disk."""

    def get(self, view: int, /) -> Moments | None:
        """Returns the view's moments from before this task, or None if it has none."""

    def __setitem__(self, view: int, moments: Moments, /) -> None:
        """Keeps the view's moments after this task. They may be written later, so their arrays must not change."""


class Progress(Protocol):
    """Keeps a training loop's state between epochs, so that a task can be taken up where it broke off."""

    def save(self, name: str, epochs_done: int, state: PyTree) -> None:
        """Keeps the state of the loop `name` after an epoch."""

    def restore(self, name: str, initial: PyTree) -> tuple[int, PyTree]:
        """Returns the epochs done and the state after them; 0 and `initial` if nothing was saved."""


class Cache(Protocol):
    """Finished work that several runs share."""

    def tree(self, inputs: Iterable[PyTree], like: PyTree, compute: Callable[[], PyTree]) -> PyTree:
        """Returns what `compute` gives for these inputs: a tree shaped as `like`. Every host must call it."""

    def rows(self, constants: Iterable[PyTree], compute: ByRow) -> ByRow:
        """Returns `compute`, made to skip the rows that it has had before."""


def _make_ledgers_in_memory() -> Callable[[str], Ledger]:
    return defaultdict[str, dict[int, Moments]](dict).__getitem__


@dataclass(frozen=True)
class Context:
    """Where a task is learned. The default works on one host, in memory and in silence.

    Attributes:
        hosts: This process's place among those that work together.
        monitor: Shows progress, and receives the losses.
        ledger: Gives the ledger of a stage, by the stage's name.
        progress: Keeps each finished epoch.
        cache: Shares training and backbone passes with other runs.
    """

    hosts: Hosts = ALONE
    monitor: Monitor = field(default_factory=Monitor)
    ledger: Callable[[str], Ledger] = field(default_factory=_make_ledgers_in_memory)
    progress: Progress | None = None
    cache: Cache | None = None
