"""What an adapter is trained towards. Each criterion brings a small network, which is thrown away afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from boostcl_jax.heads import clusters, linear
from boostcl_jax.optimisation import layers, losses
from boostcl_jax.runtime.arrays import Array, PyTree, class_means, padded


class TaskClasses(NamedTuple):
    """What a task's loss knows beside its batch. Both axes are padded to a few sizes."""

    present: Bool[Array, " columns"]  # the task's classes
    old: clusters.Clusters  # of earlier classes' features
    is_old: Bool[Array, " clusters"]


class Labelled(NamedTuple):
    """A batch, as a criterion gets it."""

    features: Float[jax.Array, "batch dim"]
    labels: Int[Array, " batch"]  # among the task's classes
    seeds: UInt32[jax.Array, " batch"]


class Criterion(Protocol):
    """A loss on a batch of features. By default it is cross-entropy over the task's classes, through a linear layer.

    Inherit from it in a frozen dataclass, and override what differs.

    Attributes:
        coupled: Whether an image's loss depends on the others. If so, it is called on the whole global batch.
    """

    coupled: ClassVar[bool] = False

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        """Returns its network's parameters, for features that are `dim` wide and up to `columns` classes."""
        return linear.Classifier(layers.new_dense(rng, dim, columns))

    def start(
        self, params: PyTree, features: Callable[[np.ndarray], np.ndarray], labels: Int[np.ndarray, " n"]
    ) -> PyTree:
        """Returns the parameters that training starts from. `features` embeds any of the task's rows."""
        return params

    def remember(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> clusters.Clusters:
        """Returns what later tasks' losses will know of these classes, as `TaskClasses.old`."""
        return clusters.Clusters.none(features.shape[1])

    def __call__(
        self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array
    ) -> Float[jax.Array, " batch"]:
        """Returns each image's loss. `mask` is False for the rows that are padding."""
        return losses.cross_entropy(linear.logits(params, batch.features), batch.labels, known.present)


@dataclass(frozen=True)
class CrossEntropy(Criterion):
    """Cross-entropy over the task's own classes, through a linear layer."""


@dataclass(frozen=True)
class Repelled(Criterion):
    """BoostCL's loss: cross-entropy, and a push away from the means of old classes (its equation 32).

    The push on a feature f is log(1 + sum over old classes c of exp((cos(f, m_c) - 1) / temperature)).

    Attributes:
        weight: The weight of the push.
        temperature: Divides the cosines.
    """

    weight: float = 0.1
    temperature: float = 0.8

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, 1)

    def __call__(self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array) -> jax.Array:
        push = losses.repulsion(batch.features, known.old.means, known.is_old, self.temperature)
        return super().__call__(params, known, batch, mask) + self.weight * push


@dataclass(frozen=True)
class Spread(Criterion):
    """HiDe-Prompt's loss: cross-entropy, and a push between all of the batch and the centroids of old classes.

    Attributes:
        weight: The weight of the push.
        temperature: Divides the dot products.
        centroids: The number of k-means centroids that it remembers of a class.
        group: Only this many consecutive images push each other, as those on one GPU do in HiDe-Prompt's code.
            Larger groups give the images more weight against the centroids. With 0 the batch is one group.
    """

    coupled: ClassVar[bool] = True
    weight: float = 0.1
    temperature: float = 0.8
    centroids: int = 10
    group: int = 0

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, self.centroids)

    def __call__(self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array) -> jax.Array:
        def push(features: jax.Array, real: jax.Array) -> jax.Array:
            rows, real = jnp.concatenate([known.old.means, features]), jnp.concatenate([known.is_old, real])
            return losses.spread(rows, real, self.temperature)

        size = min(self.group or len(mask), len(mask))
        groups = jnp.arange(len(mask) + -len(mask) % size).reshape(-1, size)
        features, real = (jnp.take(rows, groups, axis=0, fill_value=0) for rows in (batch.features, mask))
        pushes = jax.vmap(push)(features, real).repeat(size)[: len(mask)]
        return super().__call__(params, known, batch, mask) + self.weight * pushes


@dataclass(frozen=True)
class CosineCrossEntropy(Criterion):
    """RanPAC's and ADaM's loss: cross-entropy over cosines with random directions, times a scale.

    Attributes:
        scale: A fixed scale, as LayUP has. By default it is learned, and starts at 1.
    """

    scale: float | None = None

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        directions = rng.uniform(-1, 1, (columns, dim)) / np.sqrt(dim)
        return {"directions": directions.astype(np.float32), "scale": np.ones((), np.float32)}

    def __call__(self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array) -> jax.Array:
        logits = (self.scale or params["scale"]) * losses.cosines(batch.features, params["directions"])
        return losses.cross_entropy(logits, batch.labels, known.present)


@dataclass(frozen=True)
class FromMeans(Criterion):
    """Cross-entropy over cosines with directions that start at the class means.

    A random head would spend a short task's steps on pulling the features towards its own directions.

    Attributes:
        scale: Multiplies the cosines.
        samples: The number of images of each class that its starting direction is taken from.
    """

    scale: float = 16.0
    samples: int = 20

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        return np.zeros((columns, dim), np.float32)

    def start(self, params: PyTree, features: Callable[[np.ndarray], np.ndarray], labels: np.ndarray) -> PyTree:
        rows = np.concatenate([np.flatnonzero(labels == label)[: self.samples] for label in np.unique(labels)])
        means = class_means(features(rows), labels[rows])
        return np.asarray(losses.unit(padded(means, len(params))))  # padded first, or each class count would compile

    def __call__(self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array) -> jax.Array:
        return losses.cross_entropy(self.scale * losses.cosines(batch.features, params), batch.labels, known.present)


@dataclass(frozen=True)
class PrototypeContrast(Criterion):
    """CPP's loss: the batch, through an MLP, is contrasted with itself and with noisy centroids of old classes.

    Attributes:
        temperature: Divides the cosines.
        centroids: The number of spectral clusters that it remembers of a class.
        hidden: The width of the MLP's two hidden layers.
        samples: The number of old features that each step draws.
    """

    coupled: ClassVar[bool] = True
    temperature: float = 0.6
    centroids: int = 5
    hidden: int = 2048
    samples: int = 256

    def init(self, rng: np.random.Generator, dim: int, columns: int) -> PyTree:
        return layers.new_mlp(rng, [dim, self.hidden, self.hidden, dim])

    def remember(self, features: np.ndarray, labels: np.ndarray) -> clusters.Clusters:
        return clusters.of_each_class(features, labels, self.centroids, spectral=True)

    def __call__(self, params: PyTree, known: TaskClasses, batch: Labelled, mask: jax.Array) -> jax.Array:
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
