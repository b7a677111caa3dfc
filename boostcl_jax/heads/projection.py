"""The random features Z = a(x U) of each view."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from boostcl_jax.errors import UserError


class Activation(NamedTuple):
    """What follows a projection."""

    function: Callable[[jax.Array], jax.Array]
    gain: float  # the slope at large inputs; lambda scales with its square
    at_zero: float


ACTIVATIONS = {
    "relu": Activation(jax.nn.relu, 1.0, 0.0),
    "leaky_relu": Activation(jax.nn.leaky_relu, 1.0, 0.0),
    "softplus": Activation(lambda x: x + 100 * jax.nn.softplus(x), 101.0, 100 * np.log(2)),
    "gelu": Activation(lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2, 1.0, 0.0),
}


@functools.lru_cache(maxsize=8)
def draw(seed: int, views: int, dim: int, width: int) -> Float[np.ndarray, "views dim width"]:
    """Returns each view's Gaussian projection U.

    Projections are drawn again instead of stored, so they come from NumPy's legacy generator: its
    stream is promised never to change, and JAX's has.
    """
    projections = np.empty((views, dim, width), np.float32)
    for view in range(views):
        projections[view] = np.random.RandomState([seed, view]).standard_normal((dim, width))
    return projections


@functools.lru_cache(maxsize=4)
def on_device(seed: int, views: int, dim: int, width: int) -> Float[jax.Array, "views dim width"]:
    """Returns `draw`'s projections on the default device, to which they go only once."""
    return jax.device_put(draw(seed, views, dim, width))


def checksum(projections: Float[np.ndarray, "views dim width"]) -> Float[np.ndarray, " views"]:
    """Sums the end of each view's stream, which any earlier change to the stream would shift."""
    return projections[:, -1].sum(axis=1)


def verify(projections: Float[np.ndarray, "views dim width"], stored: Float[np.ndarray, " views"]) -> None:
    """Raises a `UserError` unless the projections have the `stored` checksum."""
    if not np.allclose(checksum(projections), stored, atol=0.01):
        raise UserError("The head's random projections are not those it learned with: its seed has changed.")


def mean_square(features: Float[np.ndarray, "n dim"], activation: str | None) -> Float[np.ndarray, " n"]:
    """Returns about the mean square of each sample's random features; `None` stands for no projection."""
    norms = np.einsum("nd,nd->n", features, features).astype(np.float64)
    if activation is None:
        return norms / features.shape[1]
    _, gain, at_zero = ACTIVATIONS[activation]
    return gain**2 * norms / 2 + at_zero**2
