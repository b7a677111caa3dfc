"""The nearest class mean, by cosine."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.errors import NumericalError
from boostcl_jax.heads.protocol import Footprint, HeldOut, PlainHead, TraceableHead
from boostcl_jax.runtime.arrays import Array, padded

Vectors = TypeVar("Vectors", np.ndarray, jax.Array)


class PrototypeState(NamedTuple):
    """The sum of each class's features."""

    sums: Float[np.ndarray, "classes dim"]  # a cosine does not tell a sum from a mean


@dataclass(frozen=True)
class Prototypes(PlainHead, TraceableHead):
    """Scores a class by the cosine with its mean (Janson et al., 2022). It has no settings, and trains nothing."""

    def init(self, dim: int) -> PrototypeState:
        return PrototypeState(np.zeros((0, dim)))

    def learn(
        self, state: PrototypeState, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]
    ) -> tuple[PrototypeState, HeldOut]:
        sums = padded(state.sums, max(len(state.sums), int(labels.max()) + 1)).copy()
        np.add.at(sums, labels, features)
        if not np.isfinite(sums).all():
            raise NumericalError("The features are NaN or infinite.")
        state = PrototypeState(sums)

        probes = self.probes(labels)
        features, labels = features[probes], labels[probes]
        scores = self.apply(state, features)
        scores[np.arange(len(labels)), labels] = np.sum(unit(features) * unit(sums[labels] - features), axis=1)
        return state, HeldOut(scores, labels)

    def apply(self, state: PrototypeState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return _cosines(features, state.sums)

    def trace(self, state: PrototypeState, features: jax.Array) -> Array:
        return _cosines(features, state.sums)

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        return Footprint(memory=16 * dim * classes, state=8 * dim * classes)


def unit(vectors: Vectors) -> Vectors:
    """Returns the vectors along the last axis at length 1, in NumPy or in JAX. A vector of zeros stays as it is."""
    xp = vectors.__array_namespace__()
    return vectors / xp.maximum(xp.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _cosines(features: Vectors, sums: np.ndarray) -> Vectors:
    return (unit(features) @ unit(sums).T).astype(np.float32)
