"""Features drawn from stored Gaussians, on which a linear head is aligned across all classes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads import clusters


class Gaussians(NamedTuple):
    """Gaussians that stand for the features of earlier classes."""

    means: Float[np.ndarray, "gaussians dim"]
    roots: Float[np.ndarray, "gaussians dim *dim"]  # deviations, or Cholesky factors of full covariances
    labels: Int[np.ndarray, " gaussians"]

    def draw(self, rng: np.random.Generator, which: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n dim"]:
        """Returns a sample from each of the Gaussians that `which` numbers."""
        noise = rng.standard_normal((len(which), self.means.shape[1]), np.float32)
        if self.roots.ndim == 2:
            return self.means[which] + self.roots[which] * noise
        for index in np.unique(which):
            noise[which == index] = noise[which == index] @ self.roots[index].T
        return self.means[which] + noise


class Replay(Protocol):
    """How a linear head summarises its classes, and is trained on samples of those summaries."""

    epochs: int  # the passes over the planned samples
    samples: int  # the batch size
    rate: float  # the learning rate
    temperature: float  # if not 0, logits are divided by this times their mean norm by task
    lasting: bool  # whether the next task's training starts from the aligned head

    def summarise(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Gaussians:
        """Returns the Gaussians that are kept of a task's features."""
        ...

    def plan(
        self, rng: np.random.Generator, gaussians: Gaussians, owners: Int[np.ndarray, " classes"]
    ) -> tuple[Gaussians, Int[np.ndarray, " n"]]:
        """Returns the Gaussians to draw from, and which one gives each of an epoch's samples."""
        ...

    def size(self, dim: int) -> int:
        """Returns how many numbers are stored for a class."""
        ...


@dataclass(frozen=True)
class ClusterReplay(Replay):
    """HiDe-Prompt's `Replay` (Wang et al., 2023): diagonal Gaussians of at most `count` k-means clusters a class.

    All clusters are equally likely, and an epoch has as many steps as there are old classes.
    """

    epochs: int = 30
    samples: int = 120
    rate: float = 0.005
    count: int = 10
    temperature: float = 0.0
    lasting: bool = True

    def summarise(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Gaussians:
        means, variances, owners = clusters.of_each_class(features, labels, self.count)
        spread = variances.any(axis=1)
        usable = spread | ~np.isin(owners, owners[spread])  # a lone point counts only where the class has no more
        return Gaussians(means[usable], np.sqrt(variances[usable] + clusters.JITTER), owners[usable])

    def plan(
        self, rng: np.random.Generator, gaussians: Gaussians, owners: Int[np.ndarray, " classes"]
    ) -> tuple[Gaussians, Int[np.ndarray, " n"]]:
        pool = rng.permutation(np.repeat(np.arange(len(gaussians.labels)), self.samples))
        return gaussians, pool[: np.count_nonzero(owners < owners.max()) * self.samples]

    def size(self, dim: int) -> int:
        return 2 * self.count * dim


@dataclass(frozen=True)
class CovarianceReplay(Replay):
    """SLCA's `Replay` (Zhang et al., 2023): a full Gaussian a class. Older tasks' means shrink by up to a tenth."""

    epochs: int = 5
    samples: int = 256
    rate: float = 0.01
    temperature: float = 0.1
    lasting: bool = False

    def summarise(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Gaussians:
        present, jitter = np.unique(labels), clusters.JITTER * np.eye(features.shape[1])
        members = [features[labels == label].astype(np.float64) for label in present]
        roots = [np.linalg.cholesky(np.cov(rows.T, ddof=int(len(rows) > 1)) + jitter) for rows in members]
        means = [rows.mean(axis=0) for rows in members]
        return Gaussians(np.array(means, np.float32), np.array(roots, np.float32), present.astype(np.int32))

    def plan(
        self, rng: np.random.Generator, gaussians: Gaussians, owners: Int[np.ndarray, " classes"]
    ) -> tuple[Gaussians, Int[np.ndarray, " n"]]:
        shrink = (0.9 + 0.1 * (owners[gaussians.labels] + 1) / (owners.max() + 1)).astype(np.float32)
        pool = rng.permutation(np.repeat(np.arange(len(gaussians.labels)), self.samples))
        return gaussians._replace(means=gaussians.means * shrink[:, None]), pool

    def size(self, dim: int) -> int:
        return dim * (dim + 1)
