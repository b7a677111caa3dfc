"""Pillow's bicubic enlargement, bit for bit, on any device.

Pillow filters the rows, rounds to 8 bits, and then filters the columns. Its weights are computed in float64, which
accelerators lack, and then fixed to 22 bits. So the host computes them, and the device does the integer arithmetic.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.runtime.arrays import Array

_BITS = 22
_TAPS = 4  # An enlarged pixel depends on this many neighbours along an axis.


def compute_filters(
    spans: Float[np.ndarray, "*axes 2"], lengths: Int[np.ndarray, "*axes"], size: int
) -> Int[np.ndarray, "*axes 5 size"]:
    """Returns, for each of `size` new pixels along each axis, the first old pixel that it reads and four weights.

    Args:
        spans: Where each crop starts and ends. None may be longer than `size`.
        lengths: The image's side along each axis. Nothing beyond it is read.
        size: The side of the result.
    """
    start, end = np.moveaxis(spans.astype(np.float32)[..., None], -2, 0)  # Pillow takes its box in float32.
    centres = start + (np.arange(size) + 0.5) * ((end - start).astype(np.float64) / size)
    first = np.floor(centres - 1.5)
    past = centres - 1.5 - first  # how far the centre lies beyond the second of its four pixels
    weights = np.stack([_far(1 + past), _near(past), _near(1 - past), _far(2 - past)], axis=-2)
    read = first.astype(np.int32)[..., None, :] + np.arange(_TAPS, dtype=np.int32)[:, None]
    weights *= (read >= 0) & (read < lengths[..., None, None])
    weights *= 2**_BITS / weights.sum(axis=-2, keepdims=True)
    weights += np.copysign(0.5, weights)  # Halves round away from zero.
    return np.concatenate([read[..., :1, :], weights.astype(np.int32)], axis=-2)


def enlarge(planes: Int[Array, "3 side side"], filters: Int[Array, "2 5 size"]) -> Int[jax.Array, "3 size size"]:
    """Returns an image's colour planes under its horizontal and its vertical filter, from `compute_filters`."""
    across = _filter_last_axis(planes, filters[0])
    return _filter_last_axis(across.swapaxes(1, 2), filters[1]).swapaxes(1, 2)


def _filter_last_axis(planes: Array, taps: Array) -> jax.Array:
    """Applies one axis's filter as a matrix product, since a TPU gathers slowly."""
    offsets = jnp.arange(planes.shape[-1], dtype=jnp.int32)[:, None] - taps[0]
    matrix = sum(jnp.where(offsets == tap, taps[1 + tap], 0) for tap in range(_TAPS))
    # Each weight is cut into three bytes, which are exact even in bfloat16, so no matmul precision changes the result.
    weight_bytes = jnp.stack([matrix & 255, (matrix >> 8) & 255, matrix >> 16]).astype(jnp.float32)
    low, middle, high = jnp.einsum("cri,lio->lcro", planes.astype(jnp.float32), weight_bytes).astype(jnp.int32)
    return jnp.clip((low + (middle << 8) + (high << 16) + 2 ** (_BITS - 1)) >> _BITS, 0, 255)


def _near(distance: np.ndarray) -> np.ndarray:
    """Keys's cubic with a = -0.5, up to a distance of 1."""
    return (1.5 * distance - 2.5) * distance * distance + 1


def _far(distance: np.ndarray) -> np.ndarray:
    """The same, from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5
