"""The two kinds of part that methods are made of, and the records that they exchange.

A part holds settings only. What it learns is a pytree, which goes in and comes out of its methods.
A field named `memory` holds what only further learning needs, and exports leave it out.

Axis names in shape annotations: `n` samples, `dim` backbone features, `width` projected features,
`views`, `classes`, `tasks`, `batch`, `tokens`, `blocks`, `length` (of a prefix).
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8, UInt32

from boostcl_jax.vit.model import Architecture, ViT

PyTree = Any
Array = np.ndarray | jax.Array


class Moments(NamedTuple):
    """All that one ridge view remembers of its training data. Prediction never reads it."""

    gram: Float[np.ndarray, " packed"]  # the lower triangle of G, row after row
    cross: Float[np.ndarray, "width classes"]  # C


class Ledger(Protocol):
    """Each view's moments. They outweigh all else, so they live outside the state: in a dict, or on disk."""

    def get(self, view: int, /) -> Moments | None: ...

    def __setitem__(self, view: int, moments: Moments, /) -> None: ...


class HeldOut(NamedTuple):
    """The scores that some of a task's samples get from a head that has learned all but that sample."""

    scores: Float[np.ndarray, "n classes"]
    labels: Int[np.ndarray, " n"]


class Footprint(NamedTuple):
    """Estimated bytes."""

    memory: int = 0  # while learning
    state: int = 0  # what prediction needs, on disk
    ledger: int = 0  # what further learning needs, on disk


class Head(Protocol):
    """Turns features into class scores. Labels count up from 0 as classes arrive."""

    def init(self, dim: int) -> PyTree: ...

    def update(
        self, state: PyTree, features: np.ndarray, labels: np.ndarray, ledger: Ledger
    ) -> tuple[PyTree, HeldOut]: ...

    def apply(self, state: PyTree, features: np.ndarray) -> np.ndarray: ...

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint: ...


@runtime_checkable
class TrainedHead(Head, Protocol):
    """A head that is trained by gradient along with the adapter, before its `update`. It scores in probabilities."""

    def propose(self, state: PyTree, labels: np.ndarray) -> PyTree:
        """Trainable parameters with one column for each of `labels`, and then padding."""

    def commit(self, state: PyTree, params: PyTree, labels: np.ndarray) -> PyTree: ...


class Inputs(NamedTuple):
    """A batch, as an adapter gets it."""

    pixels: UInt8[Array, "batch side side 3"]
    tasks: Int[Array, " batch"]  # each image's task: the true one in training, else the policy's pick
    queries: Float[Array, "batch query"] | None = None  # the first stage's features, if it only gives queries
    seeds: UInt32[Array, " batch"] | None = None  # each image's randomness; None outside training


class Encoded(NamedTuple):
    features: Float[jax.Array, "batch dim"]
    penalty: Float[jax.Array, " batch"] | float = 0.0  # the adapter's own addition to the loss


class Adapter(Protocol):
    """Fits a frozen backbone to tasks.

    Training differentiates `apply(commit(state, params), ...)` with respect to `params`. So training
    and prediction share one forward pass, and earlier tasks' parameters stay frozen without any mask.
    """

    def init(self, architecture: Architecture, weights: PyTree) -> PyTree: ...

    def propose(self, rng: np.random.Generator, state: PyTree) -> tuple[PyTree, PyTree | None]:
        """The state with room for one more task, and that task's trainable parameters, if any."""

    def commit(self, state: PyTree, params: PyTree) -> PyTree: ...

    def apply(self, state: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded: ...


@runtime_checkable
class Switching(Adapter, Protocol):
    """An adapter with so much for each task that a pass gets one task's part alone, which keeps its shapes fixed."""

    def only(self, state: PyTree, task: int) -> PyTree:
        """A state that `apply` and `commit` take, in which every image goes under this task."""

    def credit(self, state: PyTree, images: int) -> PyTree:
        """Notes how many images trained the newest task's part."""


def bucket(size: int, smallest: int) -> int:
    """The first of `smallest`, twice that, ... to hold `size`: few shapes mean few compilations."""
    while smallest < size:
        smallest *= 2
    return smallest


def padded(array: Array, size: int, axis: int = 0) -> np.ndarray:
    """`array` with zeros appended along `axis` up to `size`."""
    array = np.asarray(array)
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths) if size != array.shape[axis] else array
