"""What an adapter is trained towards. Each criterion brings a small network, which is thrown away afterwards."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from boostcl_jax import layers, losses
from boostcl_jax.base import Array, PyTree, padded
from boostcl_jax.heads import clusters, linear


class Known(NamedTuple):
    """What a task's loss knows beside its batch. Both axes are padded to a few sizes."""

    present: Bool[Array, " columns"]  # the task's classes
    old: clusters.Clusters  # of earlier classes' features
    is_old: Bool[Array, " clusters"]


class Labelled(NamedTuple):
    features: Float[jax.Array, "batch dim"]
    labels: Int[Array, " batch"]  # among the task's classes
    seeds: UInt32[jax.Array, " batch"]


class Criterion(Protocol):
    coupled: ClassVar[bool] = False  # as in `fit.Loss`

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        return linear.Classifier(layers.new_dense(rng, dim, columns))

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        """What later tasks' losses will know of these classes."""
        return clusters.Clusters.none(features.shape[1])

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> Float[jax.Array, " batch"]:
        return losses.cross_entropy(linear.logits(params, batch.features), batch.labels, known.present)


@dataclass(frozen=True)
class CrossEntropy(Criterion):
    """Over the task's own classes, through a linear layer."""


@dataclass(frozen=True)
class Repelled(Criterion):
    """BoostCL's: cross-entropy, and a push away from the means of old classes."""

    weight: float = 0.1
    temperature: float = 0.8

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, 1)

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> jax.Array:
        push = losses.repulsion(batch.features, known.old.means, known.is_old, self.temperature)
        return super().__call__(params, known, batch, mask) + self.weight * push


@dataclass(frozen=True)
class Spread(Criterion):
    """HiDe's: cross-entropy, and a push between all of the batch and the centroids of old classes."""

    coupled: ClassVar[bool] = True
    weight: float = 0.1
    temperature: float = 0.8
    centroids: int = 10

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, self.centroids)

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> jax.Array:
        rows, real = jnp.concatenate([known.old.means, batch.features]), jnp.concatenate([known.is_old, mask])
        return super().__call__(params, known, batch, mask) + self.weight * losses.spread(rows, real, self.temperature)


@dataclass(frozen=True)
class CosineCrossEntropy(Criterion):
    """RanPAC's and ADaM's: through cosines with a learned scale."""

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        directions = rng.uniform(-1, 1, (columns, dim)) / np.sqrt(dim)
        return {"directions": directions.astype(np.float32), "scale": np.ones((), np.float32)}

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> jax.Array:
        logits = params["scale"] * losses.cosines(batch.features, params["directions"])
        return losses.cross_entropy(logits, batch.labels, known.present)


@dataclass(frozen=True)
class FromMeans(Criterion):
    """Through cosines with directions that start at the class means.

    A random head would spend a short task's steps on pulling the features towards its own directions.
    """

    scale: float = 16.0
    samples: int = 20  # of each class, for its mean

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        return np.zeros((columns, dim), np.float32)

    def started(self, params: PyTree, features: np.ndarray, labels: np.ndarray) -> PyTree:
        means = np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])
        return padded(losses.unit(means), len(params))

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> jax.Array:
        return losses.cross_entropy(self.scale * losses.cosines(batch.features, params), batch.labels, known.present)


@dataclass(frozen=True)
class PrototypeContrast(Criterion):
    """CPP's: the batch, through an MLP, is contrasted with itself and with noisy centroids of old classes."""

    coupled: ClassVar[bool] = True
    temperature: float = 0.6
    centroids: int = 5
    hidden: int = 2048
    samples: int = 256

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        return layers.new_mlp(rng, [dim, self.hidden, self.hidden, dim])

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, self.centroids, spectral=True)

    def __call__(self, params: PyTree, known: Known, batch: Labelled, mask: jax.Array) -> jax.Array:
        pick, noise = jax.random.split(jax.random.key(jnp.sum(batch.seeds, where=mask)))
        which = jax.random.randint(pick, (self.samples,), 0, jnp.maximum(known.is_old.sum(), 1))
        means, variances, labels = (array[which] for array in known.old)
        drawn = means + jnp.sqrt(variances) * jax.random.normal(noise, means.shape)
        value = losses.prototype_contrast(
            jnp.concatenate([layers.mlp(params, batch.features), drawn]),
            jnp.concatenate([batch.labels, -1 - labels]),  # apart from the task's own numbering
            jnp.concatenate([mask, known.is_old[which]]),
            self.temperature,
        )
        return jnp.broadcast_to(value, mask.shape)
