"""Small trainable changes to a backbone. An adapter decides which tasks train one."""

import functools
import itertools
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.backbones.layers import DENSE_LAYERS, Layer, after_layers, layers
from boostcl_jax.backbones.products import multiply
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.runtime.arrays import PyTree


class Peft(Protocol):
    """A kind of parameter-efficient fine-tuning. It holds settings only, and knows nothing of tasks."""

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        """Returns the parameters that training starts from, for a backbone of this shape with these weights."""
        ...

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        """Returns the features of a batch under the backbone as `params` change it."""
        ...


@dataclass(frozen=True)
class Bottlenecks:
    """A `Peft` that adds scale * Up(Dropout(ReLU(Down(x)))) beside each block's MLP. Up starts at zero.

    Chen et al., 2022, "AdaptFormer: Adapting Vision Transformers for Scalable Visual Recognition".

    Attributes:
        width: The number of units between Down and Up.
        scale: The factor on the branch's output.
        dropout: The share of those units that training drops.
    """

    width: int = 64
    scale: float = 0.1
    dropout: float = 0.1

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        depth, dim = architecture.depth, architecture.dim
        return {
            "down": rng.uniform(-1, 1, (depth, dim, self.width)) / np.sqrt(dim),
            "down_bias": np.zeros((depth, self.width)),
            "up": np.zeros((depth, self.width, dim)),
            "up_bias": np.zeros((depth, dim)),
        }

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        def branch(block: int, x: jax.Array) -> jax.Array:
            hidden = jax.nn.relu(x @ params["down"][block] + params["down_bias"][block])
            if inputs.seeds is not None:
                keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), block))(inputs.seeds)
                kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.dropout, hidden.shape[1:]))(keys)
                hidden *= kept / (1 - self.dropout)
            return self.scale * (hidden @ params["up"][block] + params["up_bias"][block])

        branches = [functools.partial(branch, block) for block in range(vit.architecture.depth)]
        return vit.features(weights, inputs.pixels, branches=branches)


@dataclass(frozen=True)
class LinearBranches:
    """A `Peft` that adds x Down Up to the output of each block's MLP, whose input is x. Up starts at zero.

    It is the adapter of Momeni et al., 2025, "AnaCP: Toward Upper-Bound Continual Learning via Analytic Contrastive
    Projection".

    Attributes:
        rank: The width between Down and Up.
    """

    rank: int = 8

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        depth, dim = architecture.depth, architecture.dim
        down = rng.uniform(-1, 1, (depth, dim, self.rank)) / np.sqrt(dim)
        return {"down": down, "up": np.zeros((depth, self.rank, dim))}

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        entering = dict[int, jax.Array]()

        def add_branch(layer: Layer, x: jax.Array, output: jax.Array) -> jax.Array:
            if layer.block is not None and layer.role == "mlp_in":
                entering[layer.block] = x.reshape(-1, x.shape[-1])
            if layer.block is None or layer.role != "mlp_out":
                return output
            branch = entering[layer.block] @ params["down"][layer.block] @ params["up"][layer.block]
            return output + branch.reshape(output.shape)

        with after_layers(add_branch):
            return vit.features(weights, inputs.pixels)


@dataclass(frozen=True)
class ScaleShift:
    """A `Peft` that scales and shifts each channel after every dense layer and norm (SSF).

    Lian et al., 2022, "Scaling & Shifting Your Features: A New Baseline for Efficient Model Tuning".

    Attributes:
        noise: The deviation of the start, around a scale of one and a shift of zero.
    """

    noise: float = 0.02

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        return {layer.name: rng.normal([[1], [0]], self.noise, (2, layer.outputs)) for layer in layers(weights)}

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        def scale_and_shift(layer: Layer, _: jax.Array, output: jax.Array) -> jax.Array:
            scale, shift = params[layer.name]  # folded into the kernel, they would need its whole gradient
            return output * scale + shift

        with after_layers(scale_and_shift):
            return vit.features(weights, inputs.pixels)


@dataclass(frozen=True)
class DeepTokens:
    """A `Peft` that gives each block prompt tokens of its own, in place of the last block's (deep VPT).

    Jia et al., 2022, "Visual Prompt Tuning".

    Attributes:
        length: The number of tokens in each block.
        wide_start: Whether they start uniform in (-1, 1), instead of at zero.
    """

    length: int = 5
    wide_start: bool = False

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        shape = architecture.depth, self.length, architecture.dim
        return rng.uniform(-1, 1, shape) if self.wide_start else np.zeros(shape)

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        tokens = jnp.broadcast_to(params, (len(inputs.pixels), *params.shape))
        return vit.features(weights, inputs.pixels, tokens=jnp.unstack(tokens, axis=1))


@dataclass(frozen=True)
class LowRank:
    """A `Peft` that adds x Down Up to the output of each dense layer of each block (LoRA). Up starts at zero.

    Hu et al., 2022, "LoRA: Low-Rank Adaptation of Large Language Models".

    Attributes:
        rank: The width between Down and Up.
    """

    rank: int = 8

    def init(self, rng: np.random.Generator, architecture: Architecture, weights: PyTree) -> PyTree:
        params: dict[str, PyTree] = {}
        by_place = {(layer.block, layer.role): layer for layer in layers(weights)}
        for place in itertools.product(range(architecture.depth), DENSE_LAYERS):
            layer = by_place[place]
            down = rng.uniform(-1, 1, (layer.inputs, self.rank)) / np.sqrt(layer.inputs)
            params.setdefault(layer.role, []).append((down, np.zeros((self.rank, layer.outputs))))
        return {role: tuple(map(np.stack, zip(*pairs, strict=True))) for role, pairs in params.items()}

    def apply(self, params: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Float[jax.Array, "batch features"]:
        by_block = {role: list(zip(*map(jnp.unstack, pair), strict=True)) for role, pair in params.items()}

        def add_branch(layer: Layer, x: jax.Array, output: jax.Array) -> jax.Array:
            if layer.block is None or layer.role not in params:
                return output
            down, up = by_block[layer.role][layer.block]
            rows = x.reshape(-1, len(down))  # with a batch axis, training takes twice as long on a CPU
            return output + multiply(multiply(rows, down, vit.dtype), up, vit.dtype).reshape(output.shape)

        with after_layers(add_branch):
            return vit.features(weights, inputs.pixels)
