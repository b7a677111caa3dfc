"""The operations that a ViT spends its time in.

Each is jitted only so that it keeps its name in a trace, where another engine can put a kernel of its own in its place.
XLA inlines them.
"""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from boostcl_jax.backbones.attention import attend
from boostcl_jax.backbones.products import multiply


def _jit_with_name(function: Callable[..., Array]) -> Any:
    function.__name__ = f"vit_{function.__name__}"  # an adapter may have a function of the same name
    return jax.jit(function, static_argnames=inspect.signature(function).parameters.keys() & {"dtype"})


@_jit_with_name
def product(
    x: Float[Array, "*rows inputs"], kernel: Float[Array, "inputs outputs"], dtype: Any = jnp.float32
) -> Float[Array, "*rows outputs"]:
    """Returns `multiply`, in a dense layer that may be rounded to int8."""
    return multiply(x, kernel, dtype)


@_jit_with_name
def layer_norm(x: Float[Array, "*rows dim"], scale: Array, bias: Array, epsilon: Array) -> Float[Array, "*rows dim"]:
    """Returns the LayerNorm of x. The variance takes a second pass, as pretrained ViTs have huge channels."""
    centred = x - x.astype(jnp.float32).mean(axis=-1, keepdims=True)
    return centred * (jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + epsilon) * scale) + bias


@_jit_with_name
def attention(
    query: Float[Array, "batch queries heads width"],
    key: Float[Array, "batch keys heads width"],
    value: Float[Array, "batch keys heads width"],
    dtype: Any = jnp.float32,
) -> Float[Array, "batch queries heads width"]:
    """Returns softmax(query key' / sqrt(width)) value, for each head. Products take their operands in `dtype`."""
    batch, queries, heads, width = query.shape
    q, k, v = (x.swapaxes(1, 2).reshape(batch * heads, -1, width) for x in (query * width**-0.5, key, value))
    return attend(q, k, v, dtype).reshape(batch, heads, queries, width).swapaxes(1, 2)


@_jit_with_name
def gelu(x: Array) -> Array:
    """Returns the exact GELU. JAX's own goes through erfc, which is slower."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@_jit_with_name
def tanh_gelu(x: Array) -> Array:
    """Returns the GELU's approximation by tanh."""
    return jax.nn.gelu(x)


@_jit_with_name
def quick_gelu(x: Array) -> Array:
    """Returns the GELU's approximation by a sigmoid, as CLIP has it."""
    return x * jax.nn.sigmoid(1.702 * x)
