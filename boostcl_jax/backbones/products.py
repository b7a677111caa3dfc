"""Matrix products in mixed precision: the operands are rounded to bfloat16, and the sums stay in float32.

That is the form that CPUs, GPUs and TPUs all multiply natively. A product whose result is bfloat16 too, or one of whose
operands is float32, runs at float32's speed on a CPU. JAX's own gradient would be of the second kind, so the backward
pass is written out.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Float32

DROPPED_BITS = 16  # of a float32, which leaves a bfloat16


def multiply(
    x: Float[Array, "*rows inputs"], kernel: Float[Array, "inputs outputs"], dtype: Any
) -> Float[Array, "*rows outputs"]:
    """Returns x @ kernel in float32, from operands in `dtype`: float32 or bfloat16. Its gradients are taken alike."""
    if dtype == jnp.float32:
        return x @ kernel
    return _multiply_mixed(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)


def contract(subscripts: str, left: Array, right: Array, dtype: Any) -> Float32[Array, "..."]:
    """Returns `jnp.einsum` in float32, from operands in `dtype`. It is for gradients by hand, and has none itself.

    To stay in bfloat16 on a CPU it may have one batch axis at most, and must sum over the last axis of `left`.
    """
    return jnp.einsum(subscripts, round_to(left, dtype), round_to(right, dtype), preferred_element_type=jnp.float32)


def contract_rows(
    left: Float[Array, "*batch rows a"], right: Float[Array, "*batch rows b"], dtype: Any
) -> Float32[Array, "*batch a b"]:
    """Returns `contract` for left' @ right. One operand has to be copied for it, so that is the narrower."""
    if left.shape[-1] > right.shape[-1]:
        return jax.lax.optimization_barrier(contract_rows(right, left, dtype)).mT
    # The barrier and the extra axis keep XLA from folding a transposition into the product, which it would then take
    # in float32 on a CPU.
    return contract("...ar,...rb->...ab", round_to(left, dtype)[None].mT[0], right, dtype)


def round_to(x: Float[Array, "*shape"], dtype: Any) -> Float[Array, "*shape"]:
    """Returns `x.astype(dtype)`, without a gradient."""
    if (x.dtype, dtype) != (jnp.float32, jnp.bfloat16):
        return x.astype(dtype)
    return _round_to_bfloat16(x)


@jax.jit
def _round_to_bfloat16(x: Array) -> Array:
    return jax.lax.platform_dependent(x, cpu=_round_bits, default=lambda x: x.astype(jnp.bfloat16))


def _round_bits(x: Array) -> Array:
    """Rounds to the nearest, and ties to even. On a CPU, XLA's own conversion halves the speed of the loop it ends."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    is_odd, just_under_half = (bits >> DROPPED_BITS) & 1, 2 ** (DROPPED_BITS - 1) - 1
    kept = (bits + just_under_half + is_odd) >> DROPPED_BITS
    return jax.lax.bitcast_convert_type(kept.astype(jnp.uint16), jnp.bfloat16)


@jax.custom_vjp
def _multiply_mixed(x: Array, kernel: Array) -> Array:
    return contract("ri,io->ro", x, kernel, jnp.bfloat16)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    rounded = round_to(x, jnp.bfloat16)
    return _multiply_mixed(rounded, kernel), (rounded, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    of_kernel = contract_rows(x, gradient, jnp.bfloat16).astype(kernel.dtype)
    return contract("ro,io->ri", gradient, kernel, jnp.bfloat16), of_kernel


_multiply_mixed.defvjp(_forward, _backward)
