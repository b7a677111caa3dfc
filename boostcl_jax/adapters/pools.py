"""Prompts that each image picks for itself, by matching its query to keys (L2P, DualPrompt)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.adapters.protocol import Adapter, Encoded, Inputs
from boostcl_jax.adapters.task_prompts import SLOTS
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.optimisation.losses import cosines
from boostcl_jax.runtime.arrays import Array, PyTree, bucket, padded

SHARED_BLOCKS = 2  # DualPrompt's G-prompt goes in these, and its E-prompt in the rest


class PoolState(NamedTuple):
    """The pool's prompts, a key for each, and the number of tasks so far."""

    prompts: Float[Array, "pool length dim"]
    keys: Float[Array, "pool query"]
    tasks: Int[Array, ""]


@dataclass(frozen=True)
class TokenPool(Adapter):
    """An `Adapter` that puts in the tokens of those prompts whose keys are nearest to an image's query (L2P).

    Wang et al., 2022, "Learning to Prompt for Continual Learning".

    Attributes:
        query_dim: The width of an image's query.
        pool: The number of prompts.
        length: The number of tokens in each.
        top: How many prompts an image takes.
        pull: The weight of the loss that draws the chosen keys to the query.
        by_task: Whether each task trains prompts of its own, which start from the last task's. Their keys do not.
        read_tokens: Whether the features are the mean of the prompt tokens, instead of the backbone's usual ones.
        wide_start: Whether tokens start uniform in (-1, 1), so that a step of training changes them by little.
    """

    keeps_weights: ClassVar[bool] = True
    query_dim: int
    pool: int = 10
    length: int = 10
    top: int = 4
    pull: float = 1.0
    by_task: bool = False
    read_tokens: bool = True
    wide_start: bool = False

    def init(self, architecture: Architecture, weights: PyTree) -> PoolState:
        shapes = (self.pool, self.length, architecture.dim), (self.pool, self.query_dim)
        return PoolState(np.zeros(shapes[0], np.float32), np.zeros(shapes[1], np.float32), np.zeros((), np.int32))

    def propose(self, rng: np.random.Generator, state: PoolState) -> tuple[PoolState, PyTree]:
        prompts, keys = np.array(state.prompts), np.array(state.keys)
        if not state.tasks:
            low, high = (-1.0, 1.0) if self.wide_start else (0.0, 0.01)
            prompts[:] = rng.uniform(low, high, prompts.shape)
            keys[:] = rng.uniform(0, 0.01, keys.shape)
        elif self.by_task:
            prompts[self._prompts_of(state.tasks)] = prompts[self._prompts_of(state.tasks - 1)]
        return state._replace(tasks=state.tasks + 1), [prompts, keys]

    def commit(self, state: PoolState, params: PyTree) -> PoolState:
        return PoolState(params[0], params[1], state.tasks)

    def apply(self, state: PoolState, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        match = cosines(jnp.asarray(inputs.queries), state.keys)
        training = inputs.seeds is not None
        chosen = self._prompts_of(inputs.tasks) if self.by_task and training else jax.lax.top_k(match, self.top)[1]
        tokens = state.prompts[chosen].reshape(len(chosen), self.top * self.length, -1)
        features = vit.features(weights, inputs.pixels, tokens=[tokens], read_tokens=self.read_tokens)
        return Encoded(features, -self.pull * jnp.take_along_axis(match, chosen, axis=1).sum(axis=1))

    def _prompts_of(self, tasks: Array) -> Array:
        """The places in the pool that each task trains, with `by_task`."""
        return (tasks[..., None] * self.top + np.arange(self.top)) % self.pool


class DualState(NamedTuple):
    """The G-prompt, each task's E-prompt and key, and the number of tasks so far."""

    shared: Float[Array, "blocks 2 length dim"]
    experts: Float[Array, "slots blocks 2 length dim"]
    keys: Float[Array, "slots query"]
    tasks: Int[Array, ""]


@dataclass(frozen=True)
class DualPrompts(Adapter):
    """An `Adapter` with a shared prefix in the first blocks, and then that of the task whose key is nearest.

    Wang et al., 2022, "DualPrompt: Complementary Prompting for Rehearsal-free Continual Learning".

    Attributes:
        query_dim: The width of an image's query.
        shared_length: The number of keys, and of values, in the shared prefix (the G-prompt).
        length: The same for a task's own (the E-prompt).
        blocks: The number of the first blocks that get a prefix of either kind.
        pull: The weight of the loss that draws a task's key to its queries.
    """

    keeps_weights: ClassVar[bool] = True
    query_dim: int
    shared_length: int = 5
    length: int = 5
    blocks: int = 5
    pull: float = 1.0

    def init(self, architecture: Architecture, weights: PyTree) -> DualState:
        return DualState(
            np.zeros((SHARED_BLOCKS, 2, self.shared_length, architecture.dim), np.float32),
            np.zeros((SLOTS, max(self.blocks - SHARED_BLOCKS, 1), 2, self.length, architecture.dim), np.float32),
            np.zeros((SLOTS, self.query_dim), np.float32),
            np.zeros((), np.int32),
        )

    def propose(self, rng: np.random.Generator, state: DualState) -> tuple[DualState, PyTree]:
        tasks, slots = int(state.tasks), bucket(int(state.tasks) + 1, SLOTS)
        shared, expert, key = (
            rng.uniform(0, 0.01, array.shape).astype(np.float32)
            for array in (state.shared, state.experts[0], state.keys[0])
        )
        params = (state.shared, state.experts[tasks - 1], key) if tasks else (shared, expert, key)
        return DualState(state.shared, padded(state.experts, slots), padded(state.keys, slots), state.tasks + 1), params

    def commit(self, state: DualState, params: PyTree) -> DualState:
        (shared, expert, key), slot = params, state.tasks - 1
        experts, keys = jnp.asarray(state.experts).at[slot].set(expert), jnp.asarray(state.keys).at[slot].set(key)
        return DualState(shared, experts, keys, state.tasks)

    def apply(self, state: DualState, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        match = cosines(jnp.asarray(inputs.queries), state.keys)
        nearest = jnp.where(jnp.arange(len(state.keys)) < state.tasks, match, -jnp.inf).argmax(axis=1)
        tasks = nearest if inputs.seeds is None else inputs.tasks
        shared = jnp.broadcast_to(state.shared, (len(tasks), *state.shared.shape))
        prefixes = jnp.unstack(shared, axis=1) + jnp.unstack(state.experts[tasks], axis=1)
        features = vit.features(weights, inputs.pixels, prefixes=prefixes)
        return Encoded(features, -self.pull * match[jnp.arange(len(tasks)), tasks])
