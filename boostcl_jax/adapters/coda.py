"""CODA-Prompt: each image's prefix is a weighted sum of components, to which every task adds its own."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.adapters.protocol import Adapter, Encoded, Inputs
from boostcl_jax.adapters.task_prompts import SLOTS
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.optimisation.losses import unit
from boostcl_jax.runtime.arrays import Array, PyTree, bucket, padded


class Components(NamedTuple):
    """The prompt components of each block, with their keys and attention vectors. Unused ones are zero."""

    prompts: Float[Array, "blocks components 2 length dim"]  # P
    keys: Float[Array, "blocks components query"]  # K
    attention: Float[Array, "blocks components query"]  # A


class CodaState(NamedTuple):
    """The components of all tasks so far, and the number of those tasks."""

    components: Components
    tasks: Int[Array, ""]


@dataclass(frozen=True)
class WeightedComponents(Adapter):
    """An `Adapter` whose prefix in each block is the sum over m of cos(query * A_m, K_m) P_m.

    A task trains only its own components, which start orthogonal to the earlier ones.

    Smith et al., 2023, "CODA-Prompt: COntinual Decomposed Attention-based Prompting for Rehearsal-Free Continual
    Learning".

    Attributes:
        query_dim: The width of an image's query.
        per_task: The number of components that each task adds.
        length: The number of keys in a prefix, and of values.
        blocks: The number of the first blocks that get a prefix.
    """

    keeps_weights: ClassVar[bool] = True
    query_dim: int
    per_task: int = 10
    length: int = 4
    blocks: int = 5

    def init(self, architecture: Architecture, weights: PyTree) -> CodaState:
        shapes = (2, self.length, architecture.dim), (self.query_dim,), (self.query_dim,)
        leading = min(self.blocks, architecture.depth), SLOTS * self.per_task
        return CodaState(
            Components(*(np.zeros(leading + shape, np.float32) for shape in shapes)), np.zeros((), np.int32)
        )

    def propose(self, rng: np.random.Generator, state: CodaState) -> tuple[CodaState, Components]:
        used, room = int(state.tasks) * self.per_task, bucket(int(state.tasks) + 1, SLOTS) * self.per_task
        new = jax.tree.map(
            lambda blocks: np.stack([_draw_orthonormal(rng, block[:used], self.per_task) for block in blocks]),
            state.components,
        )
        return CodaState(
            jax.tree.map(lambda array: padded(array, room, axis=1), state.components), state.tasks + 1
        ), new

    def commit(self, state: CodaState, params: Components) -> CodaState:
        start = (state.tasks - 1) * self.per_task
        components = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, axis=1), state.components, params
        )
        return CodaState(components, state.tasks)

    def apply(self, state: CodaState, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        prompts, keys, attention = state.components
        attended = jnp.einsum("bq,lmq->blmq", inputs.queries, attention)
        shares = jnp.einsum("blmq,lmq->blm", unit(attended), unit(keys))
        prefixes = jnp.unstack(jnp.einsum("blm,lm...->lb...", shares, prompts))
        return Encoded(vit.features(weights, inputs.pixels, prefixes=prefixes))


def _draw_orthonormal(rng: np.random.Generator, earlier: np.ndarray, count: int) -> np.ndarray:
    """Random unit vectors, orthogonal to each other and to the earlier ones for as long as there is room."""
    size = math.prod(earlier.shape[1:])
    drawn = rng.standard_normal((count, size))
    if len(earlier) + count <= size:
        drawn = np.linalg.qr(np.vstack([earlier.reshape(-1, size), drawn]).T).Q.T[len(earlier) :]
    return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).reshape(count, *earlier.shape[1:]).astype(np.float32)
