"""What a head is: the part that turns features into class scores.

A head holds settings only. What it learns is a pytree, which goes in and comes out of its methods. A state's field
named `memory` holds what only further learning needs, and exports leave it out. Labels count up from 0 as classes
arrive, and nothing is sized from a final class count. Gram matrices are too large for a state, and lie in a `Ledger`.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.heads.sampling import choose_probes
from boostcl_jax.runtime.arrays import Array, PyTree
from boostcl_jax.runtime.context import Ledger

Scorer = Callable[[np.ndarray], np.ndarray]
"""A function from features to class scores."""


class HeldOut(NamedTuple):
    """Leave-one-out scores: those that a sample gets from a head that has learned all but that sample."""

    scores: Float[np.ndarray, "n classes"]
    labels: Int[np.ndarray, " n"]


class Earlier(NamedTuple):
    """The features that some `rows` of a task had before the task changed the backbone."""

    rows: Int[np.ndarray, " some"]
    features: Float[np.ndarray, "some dim"]


class Footprint(NamedTuple):
    """Estimated bytes."""

    memory: int = 0  # while learning
    state: int = 0  # what prediction needs, on disk
    ledger: int = 0  # what further learning needs, on disk
    device: int = 0  # on the busiest accelerator, while learning
    resident: int = 0  # on an accelerator, from one task to the next


class Head(Protocol):
    """Turns features into class scores. A new head inherits from `PlainHead`, `TrainedHead` or `AdditiveHead`.

    Attributes:
        output: What its scores are. "scores" lie on about the scale of a cosine, and are calibrated for it.
            "probabilities" are calibrated too, but a filter takes them as they are. "logits" are the head's own
            business: their softmax is the model's confidence.
    """

    output: ClassVar[Literal["scores", "probabilities", "logits"]] = "scores"

    def init(self, dim: int) -> PyTree:
        """Returns the state before any class, for features that are `dim` wide."""
        ...

    def update(
        self, state: PyTree, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"], ledger: Ledger
    ) -> tuple[PyTree, HeldOut]:
        """Learns a task. Returns the new state, and held-out scores that begin with those of the task's `probes`."""
        ...

    def apply(self, state: PyTree, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        """Returns each sample's score for every class so far. A row must depend on its own sample alone."""
        ...

    def scorer(self, state: PyTree) -> Scorer:
        """Returns `apply` for one state and many calls. A large head moves its weights to the device here."""
        return functools.partial(self.apply, state)

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " probes"]:
        """Returns the probes: the rows of a task that get leave-one-out scores."""
        return choose_probes(labels, seed=0)

    def candidates(self, scores: Float[Any, "n classes"]) -> Bool[np.ndarray, "n classes"]:
        """Returns the classes that these scores leave in the running. By default none is ruled out."""
        return np.ones(scores.shape, bool)

    def class_sizes(self, state: PyTree) -> Int[np.ndarray, " classes"] | None:
        """Returns each class's samples so far, if its calibration is to allow for very small tasks. By default not."""
        return None

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        """Returns the bytes that a task of `samples` needs. By default they are too few to count."""
        return Footprint()


class PlainHead(Head, Protocol):
    """A head whose state is all that it keeps. It writes `init`, `learn` and `apply`, and never meets the ledger."""

    def learn(
        self, state: PyTree, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]
    ) -> tuple[PyTree, HeldOut]:
        """Learns a task. Returns the new state, and held-out scores that begin with those of the task's `probes`."""
        ...

    def update(self, state: PyTree, features: np.ndarray, labels: np.ndarray, ledger: Ledger) -> tuple[PyTree, HeldOut]:
        """Calls `learn`."""
        return self.learn(state, features, labels)


@runtime_checkable
class TrainedHead(PlainHead, Protocol):
    """A head that is trained by gradient along with the adapter, before it `learn`s from the final features."""

    output: ClassVar[Literal["scores", "probabilities", "logits"]] = "probabilities"

    def propose(self, state: PyTree, labels: Int[np.ndarray, " present"]) -> PyTree:
        """Returns trainable parameters with one column for each of `labels`, and then padding."""
        ...

    def commit(self, state: PyTree, params: PyTree, labels: Int[np.ndarray, " present"]) -> PyTree:
        """Returns the state with the trained columns in the places of `labels`."""
        ...


@runtime_checkable
class AdditiveHead(Head, Protocol):
    """A head that is plain sums over its samples, and a solve from those sums.

    Sums commute, so the order of the samples cannot matter, and a model can be corrected exactly. No method but
    `solve` writes anything, and none changes its arguments.
    """

    def recall(self, state: PyTree, ledger: Ledger) -> PyTree:
        """Returns the sums that a state was solved from."""
        ...

    def summed(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> PyTree:
        """Returns the sums of these samples alone."""
        ...

    def add(self, sums: PyTree, other: PyTree) -> PyTree:
        """Returns the sums of both sets of samples. Either may have fewer classes than the other."""
        ...

    def subtract(self, sums: PyTree, other: PyTree) -> PyTree:
        """Returns the sums without the samples of `other`, which must be among them. A class may become empty."""
        ...

    def relabel(self, sums: PyTree, labels: Int[np.ndarray, " classes"]) -> PyTree:
        """Returns the sums with class c under `labels[c]`. Classes of one label join, and one of -1 is dropped."""
        ...

    def solve(self, sums: PyTree, ledger: Ledger) -> PyTree:
        """Writes the sums to the ledger, and returns the state that follows from them. No class may be empty."""
        ...


@runtime_checkable
class FollowingHead(Head, Protocol):
    """A head that can correct what it has learned when training moves the features of earlier images."""

    def follow(
        self,
        state: PyTree,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
        earlier: Earlier | None,
    ) -> tuple[PyTree, HeldOut]:
        """`update`, after the old classes have moved as the task's own samples did. With None, nothing has moved."""
        ...

    def update(self, state: PyTree, features: np.ndarray, labels: np.ndarray, ledger: Ledger) -> tuple[PyTree, HeldOut]:
        """Calls `follow`, with nothing to follow."""
        return self.follow(state, features, labels, ledger, None)


@runtime_checkable
class TraceableHead(Head, Protocol):
    """A head whose prediction JAX can trace, so that a model can be exported as one program."""

    def trace(self, state: PyTree, features: Float[jax.Array, "1 dim"]) -> Float[Array, "1 classes"]:
        """Returns what `apply` does, for one sample whose values are not known yet. The state is a constant."""
        ...


@runtime_checkable
class DoubtingHead(Head, Protocol):
    """A head that can tell a sample of no known class."""

    def discount(
        self, state: PyTree, features: Float[Array, "n dim"], probabilities: Float[Array, "n classes"]
    ) -> Float[Any, "n classes"]:
        """Returns the probabilities, nearer to even where a sample is unfamiliar. Their order stays. JAX traces it."""
        ...

    def acquaint(self, state: PyTree, ledger: Ledger) -> PyTree:
        """Returns a state of an earlier release, which doubts nothing, with what `discount` needs. Its scores stay."""
        ...
