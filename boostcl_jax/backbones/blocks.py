"""The ViT's two kinds of attention layer: the transformer block, and attention pooling."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from boostcl_jax.backbones import fused, operations, products
from boostcl_jax.backbones.architecture import Architecture

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": operations.gelu,
    "quick_gelu": operations.quick_gelu,
    "silu": nn.silu,
    "relu": nn.relu,
}


class Loaded(nn.Module):
    """A module whose weights were checked as they were loaded.

    Flax would check each one again by tracing its initialiser, which takes longer than tracing the whole pass.
    """

    @nn.nowrap
    def weight(self, name: str, *shape: int) -> Array:
        """Returns a parameter. `init` makes zeros of this shape, as it serves only to find the shapes."""
        if self.has_variable("params", name):
            return jnp.asarray(self.get_variable("params", name))
        return self.param(name, nn.initializers.zeros, shape)


class LayerNorm(Loaded):
    """A LayerNorm along the last axis, which adds `epsilon` to the variance."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*rows dim"]) -> Float[Array, "*rows dim"]:
        scale = self.weight("scale", x.shape[-1])
        return operations.layer_norm(x, scale, self.weight("bias", x.shape[-1]), self.epsilon)


class Dense(Loaded):
    """A dense layer from float32 to float32.

    Attributes:
        features: The width of its output.
        dtype: The type to which the operands of its product are rounded.
        exact: Whether it is never rounded to int8.
    """

    features: int
    dtype: Any
    exact: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows features"]:
        kernel = self.weight("kernel", x.shape[-1], self.features)
        multiply = products.multiply if self.exact else operations.product
        return multiply(x, kernel, self.dtype) + self.weight("bias", self.features)


class _Layers(Loaded):
    """What a block and the pooling have in common."""

    architecture: Architecture
    dtype: Any

    def _dense(self, name: str, x: Array, features: int | None = None, exact: bool = False) -> Array:
        return Dense(features or self.architecture.dim, self.dtype, exact, name=name)(x)

    def _attend(
        self,
        query: Float[Array, "batch queries dim"],
        key: Float[Array, "batch keys dim"],
        value: Float[Array, "batch keys dim"],
        choice: str = "plain",
    ) -> Float[Array, "batch queries dim"]:
        q, k, v = (x.reshape(*x.shape[:2], self.architecture.heads, -1) for x in (query, key, value))
        return fused.attention(q, k, v, self.dtype, choice).reshape(query.shape)

    def _mlp(self, x: Float[Array, "batch tokens dim"]) -> Float[Array, "batch tokens dim"]:
        architecture, units = self.architecture, self.architecture.mlp_dim
        activation = operations.tanh_gelu if architecture.tanh_gelu else ACTIVATIONS[architecture.activation]
        normed = LayerNorm(architecture.epsilon, name="mlp_norm")(x)
        hidden = self._dense("mlp_in", normed, units * (1 + architecture.gated))
        hidden = activation(hidden[..., :units]) * hidden[..., units:] if architecture.gated else activation(hidden)
        return self._dense("mlp_out", hidden)


class Block(_Layers):
    """A pre-norm transformer block: x += Attention(Norm(x)), then x += MLP(Norm(x)).

    Attributes:
        architecture: Its sizes and switches.
        dtype: The type in which products are taken.
        exact_attention: Whether the attention's layers are never rounded to int8. In AugReg's ViT-B/16, the first
            block's would cause half of all the error.
        attention: When a fused kernel is used, one of `fused.CHOICES`.
    """

    exact_attention: bool = False
    attention: str = "auto"

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch tokens dim"],
        prefix: Float[Array | np.ndarray, "batch 2 length dim"] | None,
        branch: Callable[[Array], Array] | None,
        outputs: int | None,
        rotation: Float[Array | np.ndarray, "#batch tokens 2 pairs"] | None = None,
    ) -> Float[Array, "batch outputs dim"]:
        """Runs the block.

        Args:
            x: The residual stream.
            prefix: Keys and values that go before the projected ones. They have no position, and are not rotated.
            branch: A function of the stream after attention, whose result is added beside the MLP's.
            outputs: Only this many of the first tokens are carried on (all, if None), though they attend to all.
            rotation: The cosine and the sine by which each pair of a head's channels turns, in each query and key.
        """
        normed = LayerNorm(self.architecture.epsilon, name="attention_norm")(x)
        project = functools.partial(self._dense, exact=self.exact_attention)
        query, key, value = project("query", normed[:, :outputs]), project("key", normed), project("value", normed)
        if rotation is not None:
            query, key = _rotate(query, rotation[:, :outputs]), _rotate(key, rotation)
        if prefix is not None:
            key = jnp.concatenate([prefix[:, 0], key], axis=1)
            value = jnp.concatenate([prefix[:, 1], value], axis=1)
        attended = project("attention_out", self._attend(query, key, value, self.attention))
        x = x[:, :outputs] + self._scale("attention_scale", attended)
        output = x + self._scale("mlp_scale", self._mlp(x))
        return output + branch(x) if branch else output

    def _scale(self, name: str, x: Array) -> Array:
        return x * self.weight(name, x.shape[-1]) if self.architecture.layer_scale else x


class AttentionPool(_Layers):
    """One learned query attends to the patches, and an MLP follows (Zhai et al., 2022, "Scaling Vision Transformers").

    Attributes:
        architecture: Its sizes and switches.
        dtype: The type in which products are taken.
    """

    @nn.compact
    def __call__(self, patches: Float[Array, "batch patches dim"]) -> Float[Array, "batch dim"]:
        """Returns one vector for each image."""
        batch, _, dim = patches.shape
        probe = jnp.broadcast_to(self.weight("probe", dim), (batch, 1, dim))
        query, key, value = self._dense("query", probe), self._dense("key", patches), self._dense("value", patches)
        x = self._dense("attention_out", self._attend(query, key, value))
        return (x + self._mlp(x))[:, 0]


def _rotate(
    x: Float[Array, "batch tokens dim"], rotation: Float[Array | np.ndarray, "#batch tokens 2 pairs"]
) -> Float[Array, "batch tokens dim"]:
    """Channel i of a head's first half is paired with channel i of its second half."""
    first, second = jnp.split(x.reshape(*x.shape[:2], -1, 2 * rotation.shape[-1]), 2, axis=-1)
    cos, sin = rotation[:, :, :1], rotation[:, :, 1:]
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.reshape(x.shape)
