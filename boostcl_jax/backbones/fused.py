"""Attention in one kernel, which never writes its weights to memory: cuDNN's on CUDA, and Pallas's on a TPU.

Both take more keys than queries, as a prefix makes them, and both have a backward pass. Which shapes they take also
depends on the chip and on its libraries' versions, so each shape is tried on the device before a step relies on it.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from boostcl_jax.backbones import operations
from boostcl_jax.runtime import devices

logger = logging.getLogger(__name__)

Attention = Callable[[Array, Array, Array], Array]

CHOICES = ("auto", "fused", "plain")
TPU_KEYS = 1024  # below, the kernel's padding and its 128-wide statistics are about as large as the weights
TPU_BLOCK = 256
TOLERANCE = 0.05  # of the largest entry; bfloat16's rounding gives about a fifth of that


def attention(
    query: Float[Array, "batch queries heads width"],
    key: Float[Array, "batch keys heads width"],
    value: Float[Array, "batch keys heads width"],
    dtype: Any,
    choice: str = "auto",
) -> Float[Array, "batch queries heads width"]:
    """Returns `operations.attention`, by a fused kernel where the local devices have one for these shapes.

    Args:
        query: The queries.
        key: The keys, a prefix included.
        value: The values.
        dtype: That of the products. Only bfloat16 is fused: cuDNN has no float32 kernel, and ONNX traces are float32.
        choice: "plain" never fuses, "fused" does wherever it can, and "auto" leaves out a TPU's short sequences.
    """
    kernel = choose_kernel(query.shape[1], key.shape[1], query.shape[3], dtype, choice)
    return _run_in_bfloat16(kernel, query, key, value) if kernel else operations.attention(query, key, value, dtype)


def choose_kernel(queries: int, keys: int, width: int, dtype: Any, choice: str) -> Attention | None:
    """Returns the fused kernel that `attention` takes for these sizes, if any."""
    # A lone query has next to no weights to save, and cuDNN's backward pass has failed on one.
    if choice != "plain" and dtype == jnp.bfloat16 and queries > 1 and width <= 128 and width % 8 == 0:
        kernel = _kernel(jax.local_devices()[0], long=keys >= TPU_KEYS or choice == "fused")
        if kernel and _works(kernel, queries, keys, width):
            return kernel
    return None


def cudnn(query: Array, key: Array, value: Array) -> Array:
    """Returns cuDNN's flash attention. JAX refuses to differentiate it at an odd length, such as a ViT's 197 tokens."""
    (batch, queries, _, _), keys = query.shape, key.shape[1]
    lengths = jnp.full(batch, keys, jnp.int32) if keys % 2 else None
    even = (_pad_tokens(x, 2) for x in (query, key, value))
    return jax.nn.dot_product_attention(*even, key_value_seq_lengths=lengths, implementation="cudnn")[:, :queries]


def pallas(query: Array, key: Array, value: Array) -> Array:
    """Returns the flash attention that JAX ships for TPUs. Keys of padding are a segment that no query belongs to."""
    from jax.experimental.pallas.ops.tpu import flash_attention as flash  # slow to import

    (batch, queries, _, width), keys = query.shape, key.shape[1]
    q, k, v = (_pad_tokens(x, TPU_BLOCK).swapaxes(1, 2) for x in (query, key, value))
    is_padding = jnp.broadcast_to(jnp.arange(k.shape[2]) >= keys, (batch, k.shape[2]))
    segments = flash.SegmentIds(jnp.zeros((batch, q.shape[2]), jnp.int32), is_padding.astype(jnp.int32))
    sizes = {field.name: TPU_BLOCK for field in dataclasses.fields(flash.BlockSizes)} | {"block_b": 1}
    attended = flash.flash_attention(
        q, k, v, None, segments, sm_scale=width**-0.5, block_sizes=flash.BlockSizes(**sizes)
    )
    return attended.swapaxes(1, 2)[:, :queries]


def _kernel(device: jax.Device, long: bool) -> Attention | None:
    if devices.is_cuda(device):
        return cudnn if float(device.compute_capability) >= devices.AMPERE else None
    return pallas if device.platform == "tpu" and long else None


def _run_in_bfloat16(kernel: Attention, *inputs: Array) -> Array:
    return kernel(*(x.astype(jnp.bfloat16) for x in inputs)).astype(jnp.float32)


@functools.cache
def _works(kernel: Attention, queries: int, keys: int, width: int) -> bool:
    try:
        with ThreadPoolExecutor(1) as thread:  # which is outside the caller's trace and its mesh
            thread.submit(_compare, kernel, queries, keys, width).result()
    except Exception as error:  # JAX, XLA, cuDNN and Mosaic each refuse in their own way
        logger.warning(
            "Fused attention fails here for %d queries and %d keys of width %d, so plain attention is used. %s: %s",
            queries, keys, width, type(error).__name__, str(error).partition("\n")[0],
        )  # fmt: skip
        return False
    return True


def _compare(kernel: Attention, queries: int, keys: int, width: int) -> None:
    """Raises unless the kernel runs on the device, and gives plain attention's result and gradients."""

    def results(function: Attention, weights: Array, *inputs: Array) -> list[Array]:
        attended, pull_back = jax.vjp(function, *inputs)
        return [attended, *pull_back(weights)]

    rng = np.random.default_rng(0)
    weights, *inputs = (rng.standard_normal((2, size, 2, width), np.float32) for size in (queries, queries, keys, keys))
    functions = functools.partial(_run_in_bfloat16, kernel), functools.partial(operations.attention, dtype=jnp.bfloat16)
    both = jax.jit(lambda *arrays: [results(function, *arrays) for function in functions])
    pairs = jax.device_get(both(weights, *inputs))
    for found, expected in zip(*pairs, strict=True):
        if not np.abs(found - expected).max() <= TOLERANCE * np.abs(expected).max():
            raise ArithmeticError("Its results are not those of plain attention.")


def _pad_tokens(x: Float[Array, "batch tokens heads width"], multiple: int) -> Float[Array, "batch padded heads width"]:
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % multiple), (0, 0), (0, 0)])
