"""What an adapter is: the part that fits a frozen backbone to tasks.

An adapter holds settings only, and is hashable. What it learns is a pytree, which goes in and comes out of its
methods. A state's field named `memory` holds what only further learning needs, and exports leave it out.
"""

from typing import ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8, UInt32

from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.runtime.arrays import Array, PyTree


class Inputs(NamedTuple):
    """A batch, as an adapter gets it.

    Attributes:
        pixels: The images.
        tasks: Each image's task, counted from 0: the true one in training, and else the policy's pick.
        queries: The features of the method's query encoder, if it has one.
        seeds: Each image's randomness in training, and None outside it.
    """

    pixels: UInt8[Array, "batch side side 3"]
    tasks: Int[Array, " batch"]
    queries: Float[Array, "batch query"] | None = None
    seeds: UInt32[Array, " batch"] | None = None


class Encoded(NamedTuple):
    """What an adapter makes of a batch.

    Attributes:
        features: What heads and criteria read.
        penalty: The adapter's own addition to each image's loss.
    """

    features: Float[jax.Array, "batch dim"]
    penalty: Float[jax.Array, " batch"] | float = 0.0


class Adapter(Protocol):
    """Fits a frozen backbone to tasks. Inherit from it, and write `init` and `apply`.

    Every task then trains the whole state. To train only a part of it, write `propose` and `commit` too.

    Training differentiates `apply(commit(state, params), ...)` with respect to `params`. So training
    and prediction share one forward pass, and earlier tasks' parameters stay frozen without any mask.

    Attributes:
        keeps_weights: Whether the state leaves the backbone's weights alone, as prompts do. One int8 program then
            serves every state. Otherwise each state is merged into the weights, which are rounded anew.
    """

    keeps_weights: ClassVar[bool] = False

    def init(self, architecture: Architecture, weights: PyTree) -> PyTree:
        """Returns the state before any task, for a backbone of this shape with these weights."""
        ...

    def propose(self, rng: np.random.Generator, state: PyTree) -> tuple[PyTree, PyTree | None]:
        """Returns the state with room for one more task, and that task's trainable parameters, if any."""
        return state, state

    def commit(self, state: PyTree, params: PyTree) -> PyTree:
        """Returns the state with `params` in the newest task's place. It must be differentiable."""
        return params

    def apply(self, state: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        """Runs the adapted backbone on a batch, as `vit.features(weights, inputs.pixels, ...)`.

        `ViT.__call__` lists the further arguments, such as `tokens` and `prefixes`. It is traced, so use `jax.numpy`.
        """
        ...

    def parts(self, tasks: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Returns the number of the part of the state that each of these tasks needs. By default it is one whole.

        A state that grows much with each task is better cut into parts of one shape. A backbone pass then holds
        one part alone, and is compiled once.
        """
        return np.zeros_like(tasks)

    def only(self, state: PyTree, part: int, /) -> PyTree:
        """Returns one of the `parts`, as a state that `apply` and `commit` take."""
        return state

    def credit(self, state: PyTree, images: int) -> PyTree:
        """Returns the state after a task's last `commit`, given how many images trained it: none, if of one class."""
        return state

    def between(self, old: PyTree, new: PyTree, share: float) -> PyTree:
        """Returns the state that predicts a `share` of the way from `old` to `new`, for a stage with a `max_drift`.

        Counts, and arrays that have grown, are those of `new`.
        """

        def move(start: np.ndarray, end: np.ndarray) -> np.ndarray:
            movable = np.shape(start) == np.shape(end) and np.issubdtype(np.result_type(end), np.floating)
            return start + np.float32(share) * (end - start) if movable else end

        return jax.tree.map(move, old, new)
