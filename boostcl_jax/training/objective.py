"""The loss of a task: images go through an adapter to a criterion."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Int, UInt8

from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.images.rendering import Edits, render
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime.arrays import Array, PyTree
from boostcl_jax.training.criteria import Criterion, Labelled, TaskClasses
from boostcl_jax.training.patch_dropout import choose_patches


class Constants(NamedTuple):
    """What a task's loss reads and does not train."""

    weights: PyTree
    adapter: PyTree
    known: TaskClasses
    local_positions: Array | None = None  # for self-distillation's small crops


class Examples(NamedTuple):
    """A batch of a task's training images."""

    inputs: Inputs
    labels: Int[Array, " batch"]
    crops: tuple[UInt8[Array, "batch side side 3"], ...] = ()  # for self-distillation: global, then local
    edits: tuple[Edits, ...] = ()  # if any, what the devices have yet to do to the pixels and to each crop

    def render(self) -> "Examples":
        """Returns the batch with its views made, if the host left that to the devices."""
        if not self.edits:
            return self
        pixels, *crops = map(render, (self.inputs.pixels, *self.crops), self.edits)
        return Examples(self.inputs._replace(pixels=pixels), self.labels, tuple(crops))


@dataclass(frozen=True)
class Objective(loop.Loss):
    """The criterion on the adapted features, plus the adapter's own penalty.

    Its parameters are a dict of the adapter's ("adapter") and the criterion's ("head").
    """

    vit: ViT
    adapter: Adapter
    criterion: Criterion
    patch_dropout: float = field(default=0.0, kw_only=True)

    @property
    def coupled(self) -> bool:
        return self.criterion.coupled

    def encode(self, params: PyTree, frozen: Constants, examples: Examples) -> PyTree:
        state = frozen.adapter if params["adapter"] is None else self.adapter.commit(frozen.adapter, params["adapter"])
        vit, inputs = self.vit, examples.render().inputs
        seeds = jnp.asarray(inputs.seeds)
        if self.patch_dropout:
            patches = vit.architecture.patches(inputs.pixels.shape[1])
            vit = vit.clone(kept=choose_patches(seeds, patches, self.patch_dropout))
        features, penalty = self.adapter.apply(state, vit, frozen.weights, inputs)
        batch = Labelled(features, examples.labels, seeds)
        return batch, jnp.broadcast_to(jnp.float32(penalty), len(features))

    def score(self, params: PyTree, frozen: Constants, encoded: PyTree, mask: jax.Array) -> tuple[jax.Array, PyTree]:
        batch, penalty = encoded
        return self.criterion(params["head"], frozen.known, batch, mask) + penalty, ()
