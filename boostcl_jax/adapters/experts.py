"""A change to the backbone for each task, trained on from the one before (`boostcl-plus`) or afresh (EASE)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from boostcl_jax.adapters.peft import Bottlenecks, DeepTokens, Peft
from boostcl_jax.adapters.protocol import Adapter, Encoded, Inputs
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.errors import UserError
from boostcl_jax.runtime.arrays import PyTree

MEAN = -1
"""In place of a task: the mean of all experts' parameters, each weighed by the images that trained it."""

UNTRAINED = -2
"""In place of a task: the start of all `SeparateExperts`. A bottleneck or a LoRA then leaves the backbone as it is."""


class ExpertsState(NamedTuple):
    """Each task's expert, and the number of images that trained it. A part of the state holds `current` alone."""

    current: PyTree  # the newest expert
    earlier: PyTree = None  # the others, stacked
    images: Int[np.ndarray, " tasks"] | None = None


@dataclass(frozen=True)
class Experts(Adapter):
    """An `Adapter` that keeps an expert for each task, and runs one of them, or their `MEAN`, in a pass.

    An expert gains on all classes and also leans towards its own. Their mean keeps the gain and evens out the leanings.

    Attributes:
        change: What an expert is.
        seed: The seed of the first expert's start.
    """

    change: Peft
    seed: int = 0

    def init(self, architecture: Architecture, weights: PyTree) -> ExpertsState:
        start = jax.tree.map(np.float32, self.change.init(np.random.default_rng(self.seed), architecture, weights))
        return ExpertsState(start, jax.tree.map(lambda array: array[None][:0], start), np.zeros(0, np.int64))

    def propose(self, rng: np.random.Generator, state: PyTree) -> tuple[ExpertsState, PyTree]:
        earlier = _stack_all(state) if len(state.images) else state.earlier
        return ExpertsState(state.current, earlier, np.append(state.images, 0)), state.current

    def commit(self, state: ExpertsState, params: PyTree) -> ExpertsState:
        return state._replace(current=params)

    def credit(self, state: PyTree, images: int) -> ExpertsState:
        return ExpertsState(state.current, state.earlier, np.append(state.images[:-1], images))

    def parts(self, tasks: np.ndarray) -> np.ndarray:
        return tasks

    def only(self, state: PyTree, task: int) -> ExpertsState:
        if task == MEAN:
            weights = np.float32(state.images) if state.images.any() else None
            return ExpertsState(jax.tree.map(lambda stack: np.average(stack, 0, weights), _stack_all(state)))
        newest = task == len(state.images) - 1
        return ExpertsState(state.current if newest else jax.tree.map(lambda stack: stack[task], state.earlier))

    def apply(self, state: ExpertsState, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        return Encoded(self.change.apply(state.current, vit, weights, inputs))


@dataclass(frozen=True)
class SeparateExperts(Experts):
    """`Experts` that all start from the same `UNTRAINED` one, which comes first among the `earlier`. They have no mean.

    Zhou et al., 2024, "Expandable Subspace Ensemble for Pre-Trained Model-Based Class-Incremental Learning".
    """

    @property
    def keeps_weights(self) -> bool:  # type: ignore[override]
        """Experts that cannot be merged into the weights may as well share one int8 program."""
        return isinstance(self.change, Bottlenecks | DeepTokens)

    def propose(self, rng: np.random.Generator, state: PyTree) -> tuple[ExpertsState, PyTree]:
        earlier = _stack_all(state)
        start = jax.tree.map(lambda stack: stack[0], earlier)
        return ExpertsState(start, earlier, np.append(state.images, 0)), start

    def only(self, state: PyTree, task: int) -> ExpertsState:
        if task == MEAN:
            raise UserError("SeparateExperts have no mean. MeanExpert needs a stage of Experts.")
        if task == len(state.images) - 1:
            return ExpertsState(state.current)
        return ExpertsState(jax.tree.map(lambda stack: stack[0 if task == UNTRAINED else task + 1], state.earlier))


def _stack_all(state: ExpertsState) -> PyTree:
    return jax.tree.map(lambda stack, array: np.concatenate([stack, array[None]]), state.earlier, state.current)
