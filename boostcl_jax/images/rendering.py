"""Crop, resize, flip and distort a batch on a device, as Pillow would on the host. `crop_plans` makes the input."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt8

from boostcl_jax.images import bicubic
from boostcl_jax.images.distortions import MOST_BLUR, Distortion
from boostcl_jax.runtime.arrays import Array


class Edits(NamedTuple):
    """What turns a batch of images into their views. The arrays are few, since each is a transfer to every device."""

    filters: Int[Array, "batch 2 5 size"]  # from `bicubic.compute_filters`; they crop, resize and mirror
    brightness: Float[Array, " batch"]
    distortions: Float[Array, "batch 11"] | None  # the numbers of each `Distortion`, in order


def render(canvas: UInt8[Array, "batch side side 3"], edits: Edits) -> UInt8[jax.Array, "batch size size 3"]:
    """Returns the views of images that lie in the top left corner of a canvas. Its size does not change them.

    Crops, flips and brightness give Pillow's pixels exactly. Distortions differ from Pillow's by a rare rounding.
    """
    return jax.vmap(_render_one)(canvas, edits)


def _render_one(pixels: Array, edits: Edits) -> jax.Array:
    planes = bicubic.enlarge(jnp.moveaxis(pixels, -1, 0).astype(jnp.int32), edits.filters)
    planes = _to_levels(jnp.rint(planes * edits.brightness))
    if edits.distortions is not None:
        fields = jax.tree.structure(Distortion(False, (0, 0, 0), (0, 0, 0), 0, False, 0, False))
        planes = _distort(planes, jax.tree.unflatten(fields, list(edits.distortions)))
    return jnp.moveaxis(planes, 0, -1).astype(jnp.uint8)


def _distort(planes: jax.Array, drawn: Distortion) -> jax.Array:
    enhanced = jax.lax.scan(_enhance, planes, (jnp.array(drawn.kinds), jnp.array(drawn.factors)))[0]
    planes = jnp.where(drawn.jittered, _shift_hue(enhanced, jnp.int32(drawn.hue_shift)), planes)
    planes = _blur(jnp.where(drawn.grey, _to_grey(planes), planes), jnp.asarray(drawn.blur))
    return jnp.where(drawn.solarised, jnp.minimum(planes, 255 - planes), planes)


def _enhance(planes: jax.Array, change: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
    """Brightness, contrast and saturation scale the distance from black, from the mean grey and from grey."""
    (kind, factor), grey = change, _to_grey(planes)
    mean = (grey.sum(dtype=jnp.int32) + grey.size // 2) // grey.size
    origin = jnp.where(kind == 2, grey, jnp.where(kind == 1, mean, 0))
    return _to_levels(origin + factor * (planes - origin)), None


def _to_grey(planes: jax.Array) -> jax.Array:
    red, green, blue = planes
    return (19595 * red + 38470 * green + 7471 * blue + 2**15) >> 16  # ITU-R 601 luma


def _shift_hue(planes: jax.Array, shift: jax.Array) -> jax.Array:
    """Shifts the hue in an HSV space of 8 bits."""
    (red, green, blue), value = planes, planes.max(axis=0)
    chroma = value - planes.min(axis=0)
    others = jnp.where(green == value, 2 * chroma + blue - red, 4 * chroma + red - green)
    angle, circle = jnp.where(red == value, green - blue, others), 6 * jnp.maximum(chroma, 1)
    hue, saturation = (255 * (angle % circle) // circle + shift) % 256, 255 * chroma // jnp.maximum(value, 1)
    phase = (255 * jnp.array([5, 3, 1], jnp.int32)[:, None, None] + 6 * hue) % (6 * 255)
    faded = saturation * jnp.clip(jnp.minimum(phase, 4 * 255 - phase), 0, 255)
    return (value * (255**2 - faded) + 255**2 // 2) // 255**2


def _blur(planes: jax.Array, deviation: jax.Array) -> jax.Array:
    """Three box blurs along each axis, whose fractional radius gives this deviation. They are Pillow's Gaussian."""
    variance, reach, side = deviation**2 / 3, round(MOST_BLUR), planes.shape[-1]
    whole = jnp.floor((jnp.sqrt(12 * variance + 1) - 1) / 2)
    radius = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    weights = [jnp.clip(radius + 1 - abs(offset), 0, 1) / (2 * radius + 1) for offset in range(-reach, reach + 1)]

    def box(_: int, planes: jax.Array) -> jax.Array:
        wide = jnp.pad(planes, ((0, 0), (0, 0), (reach, reach)), mode="edge")
        return _to_levels(sum(weight * wide[..., at : at + side] for at, weight in enumerate(weights)) + 0.5)

    across = jax.lax.fori_loop(0, 3, box, planes)
    return jax.lax.fori_loop(0, 3, box, across.swapaxes(1, 2)).swapaxes(1, 2)


def _to_levels(values: jax.Array | float) -> jax.Array:
    return jnp.clip(values, 0, 255).astype(jnp.int32)
