"""`Kernels` as jitted functions, with the views spread over this host's devices."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Float

from boostcl_jax.heads.projection import ACTIVATIONS
from boostcl_jax.heads.settings import OWN_ROUNDING

# Left to their defaults, TPUs multiply float32 in bfloat16 and recent GPUs in TF32.
PRECISION = lax.Precision.HIGHEST
PANELS = 8
LANES = 128  # panels start at multiples of an accelerator's tile
BY_VIEW = PartitionSpec("view")


def place(array: np.ndarray) -> Array:
    """Returns the array with its views spread over as many local devices as divide them."""
    return jax.device_put(array, NamedSharding(_mesh(len(array)), BY_VIEW))


def stack(matrices: Sequence[ArrayLike]) -> Array:
    """Returns `place` of a copy of each view's matrix. One that is on a device does not pass through the host."""
    sharding, shape = NamedSharding(_mesh(len(matrices)), BY_VIEW), (len(matrices), *np.shape(matrices[0]))
    each = len(matrices) // sharding.num_devices
    shares = zip(range(0, len(matrices), each), jax.local_devices(), strict=False)
    shards = [jnp.stack(jax.device_put(matrices[first : first + each], device)) for first, device in shares]
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)


@jax.jit
def matmul(left: Array, right: Array) -> Array:
    """Returns the matrix product in full float32 precision."""
    return jnp.matmul(left, right, precision=PRECISION)


@functools.partial(jax.jit, static_argnames="activation")
def project(
    features: Float[Array, "n dim"],
    projections: Float[Array, "views dim width"] | None,
    activation: str,
    scale: Float[Array, "views n"],
) -> Float[Array, "views n width"]:
    """Returns Z = a(features U), each row times its `scale`. Without U, Z is the scaled features."""
    if projections is not None:
        features = ACTIVATIONS[activation].function(matmul(features, projections))
    return features * scale[..., None]


def regress(features: ArrayLike, projection: ArrayLike | None, weights: ArrayLike, activation: str) -> Array:
    """Returns one view's prediction, a(features U) W. Without U, it is features W."""
    if projection is not None:
        features = ACTIVATIONS[activation].function(matmul(features, projection))
    return matmul(features, weights)


@functools.partial(jax.jit, donate_argnames="grams")
def add_gram(
    grams: Float[Array, "views width width"], z: Float[Array, "views n width"]
) -> Float[Array, "views width width"]:
    """Returns G + Z'Z, and consumes `grams`.

    XLA has no syrk. Multiplying only the panels that reach the lower triangle saves almost as much.
    """
    width = grams.shape[-1]
    height = -(-width // (PANELS * LANES)) * LANES
    for top in range(0, width, height):
        bottom = min(top + height, width)
        panel = grams[:, top:bottom, :bottom] + matmul(z.mT[:, top:bottom], z[..., :bottom])
        grams = lax.dynamic_update_slice(grams, panel, (0, top, 0))
    return grams


@functools.partial(jax.jit, donate_argnames="grams")
def factorise(
    grams: Float[Array, "views width width"], diagonal: Float[Array, "*#width"]
) -> Float[Array, "views width width"]:
    """Returns the Cholesky factors of G + diag(diagonal), or NaN where there is none, and consumes `grams`."""
    added = jnp.maximum(diagonal, OWN_ROUNDING * jnp.diagonal(grams, axis1=1, axis2=2))
    shifted = grams + added[:, None] * jnp.eye(grams.shape[-1], dtype=grams.dtype)
    return _per_view(functools.partial(lax.linalg.cholesky, symmetrize_input=False), shifted)


@functools.partial(jax.jit, static_argnames="transpose")
def whiten(
    factors: Float[Array, "views width width"], rhs: Float[Array, "views width columns"], transpose: bool = False
) -> Float[Array, "views width columns"]:
    """Returns L^-1 rhs, or with `transpose` L'^-1 rhs."""
    return _per_view(functools.partial(_substitute, transpose_a=transpose), factors, rhs)


@jax.jit
def solve(
    factors: Float[Array, "views width width"], rhs: Float[Array, "views width columns"]
) -> Float[Array, "views width columns"]:
    """Returns (L L')^-1 rhs."""
    return _per_view(lambda factor, b: _substitute(factor, _substitute(factor, b), transpose_a=True), factors, rhs)


_substitute = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)


def _per_view(function: Callable[..., Array], *stacks: Array) -> Array:
    """`function` on each device's own views: in one batched call, except on a CPU.

    There a batched LAPACK call waits for threads of the pool that it runs in, and one call on each device can
    take them all and wait for ever (jaxlib 0.10).
    """

    def in_turn(*local: Array) -> Array:
        return lax.map(lambda matrices: function(*matrices), local)

    def on_device(*local: Array) -> Array:
        return lax.platform_dependent(*local, cpu=in_turn, default=function)

    return jax.shard_map(on_device, mesh=_mesh(len(stacks[0])), in_specs=BY_VIEW, out_specs=BY_VIEW)(*stacks)


def _mesh(views: int) -> Mesh:
    """As many local devices as divide the views."""
    devices = jax.local_devices()
    return Mesh(devices[: max(count for count in range(1, len(devices) + 1) if views % count == 0)], "view")
