"""Ridge regressions onto class means that were pushed apart, and a classifier of their outputs (AnaCP)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float, Int

from boostcl_jax.errors import NumericalError
from boostcl_jax.heads import projection, xla
from boostcl_jax.heads.copies import find_groups
from boostcl_jax.heads.kernels import KERNELS, choose_kernels, packed_size
from boostcl_jax.heads.protocol import Footprint, HeldOut, Scorer, TraceableHead
from boostcl_jax.heads.prototypes import unit
from boostcl_jax.heads.ridge import regulariser
from boostcl_jax.heads.ridge.views import CHUNK, Fit, Group, Problem
from boostcl_jax.heads.sampling import add_counts
from boostcl_jax.heads.settings import check_amount, check_choice, check_count
from boostcl_jax.runtime.arrays import Array, PyTree, bucket, in_blocks, padded
from boostcl_jax.runtime.context import Ledger
from boostcl_jax.runtime.hosts import ALONE, Hosts

ACTIVATION = "gelu"
RIDGE = 100.0  # the paper's lambda
JITTER = 1e-4  # the variance that the first task adds in every direction
ROWS = 128  # samples scored at once


class Gaussians(NamedTuple):
    """The classes of the unit features, with one covariance for all."""

    means: Float[np.ndarray, "classes dim"]
    counts: Int[np.ndarray, " classes"]
    covariance: Float[np.ndarray, "dim dim"]


class Layers(NamedTuple):
    """The weights that prediction needs."""

    views: Float[Array, "views width classes"]  # W
    targets: Float[Array, "classes dim"]  # T
    classifier: Float[Array, "width classes"]


class ContrastiveState(NamedTuple):
    """What the head has learned, apart from the Gram matrices in its ledger."""

    layers: Layers
    checksum: Float[np.ndarray, " projections"]
    memory: Gaussians


@dataclass(frozen=True)
class ContrastiveProjection(TraceableHead):
    """Maps each sample towards its class's target, and classifies the result by a second ridge regression.

    A view regresses random features of the unit sample x onto the targets T of `separate_means`. That is the regression
    onto one-hot labels followed by T, so the targets can move while the sums stay:

        z = gelu(x U)        W = (G + lambda I)^-1 C        u = the mean over the views of unit(z W T)

    As u changes with every task, the classifier of gelu(u U') is solved anew each time, on samples drawn from the
    classes' Gaussians. Momeni, Xiao and Liu, 2025, "AnaCP: Toward Upper-Bound Continual Learning via Analytic
    Contrastive Projection".

    Attributes:
        views: The number of regressions onto the targets.
        width: The number of random features in each of them, and in the classifier.
        ridge: Lambda, of all regressions. It is never lower than a float32 Gram matrix can bear.
        samples: The number of samples of each class that the classifier learns from.
        kernels: "blas", "xla" or "auto". The results are the same.
        seed: Seeds the projections and the samples.
        hosts: This process's place among those that work together. The leading one keeps the sums, and solves.
    """

    views: int = 3
    width: int = 5000
    ridge: float = RIDGE
    samples: int = 100
    kernels: str = "auto"
    seed: int = 0
    hosts: Hosts = ALONE

    def __post_init__(self) -> None:
        for name in ("views", "width", "samples"):
            check_count(name, getattr(self, name), 1)
        check_amount("ridge", self.ridge)
        check_choice("kernels", self.kernels, ("auto", *KERNELS))

    def init(self, dim: int) -> ContrastiveState:
        memory = Gaussians(np.zeros((0, dim)), np.zeros(0, np.int64), np.zeros((dim, dim)))
        return ContrastiveState(self._zero_layers(0, dim), np.zeros(self.views + 1, np.float32), memory)

    def update(
        self,
        state: ContrastiveState,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
    ) -> tuple[ContrastiveState, HeldOut]:
        """Learns one task. A held-out sample is left out of the views, but not of the Gaussians."""
        if not np.isfinite(features).all():
            raise NumericalError("The features are NaN or infinite.")
        units = unit(np.asarray(features, np.float32))
        probes, projections = self.probes(labels), self.projections(state)
        memory = _update_gaussians(state.memory, units, labels)
        layers, scores = self._zero_layers(*memory.means.shape), np.zeros((len(probes), len(memory.counts)), np.float32)
        if self.hosts.leads:
            kernels, groups = choose_kernels(self.kernels), find_groups(features, labels)
            problem = Problem(units, labels, len(memory.counts), projections, ACTIVATION, kernels, groups)
            layers, scores = self._solve_layers(problem, memory, probes, ledger)
        layers, scores = self.hosts.broadcast((layers, scores))
        if not all(np.isfinite(array).all() for array in layers):
            raise NumericalError(f"The ridge solve gave NaN at lambda {self.ridge:.3g}. Try a larger head.ridge.")
        return ContrastiveState(layers, projection.checksum(projections), memory), HeldOut(scores, labels[probes])

    def apply(self, state: ContrastiveState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: ContrastiveState) -> Scorer:
        placed, classes = (
            jax.device_put((self.projections(state), _pad_classes(state.layers))),
            len(state.layers.targets),
        )
        return lambda features: _in_blocks(_score, features, *placed)[:, :classes]

    def trace(self, state: ContrastiveState, features: jax.Array) -> Array:
        return _score(features, self.projections(state), state.layers)

    def projections(self, state: ContrastiveState) -> Float[np.ndarray, "projections dim width"]:
        """Returns each view's U, and last the classifier's."""
        classes, dim = state.layers.targets.shape
        drawn = projection.draw(self.seed, self.views + 1, dim, self.width)
        if classes:
            projection.verify(drawn, state.checksum)
        return drawn

    def class_sizes(self, state: ContrastiveState) -> Int[np.ndarray, " classes"]:
        return state.memory.counts

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        weights, drawn = 4 * (self.views + 1) * self.width * classes, self.samples * classes
        working = 8 * self.width * (self.width + min(max(samples, drawn), CHUNK) + (self.views + 1) * dim)
        return Footprint(
            memory=working + 3 * weights + 32 * drawn * dim,
            state=weights + 12 * classes * dim + 8 * dim**2,
            ledger=weights + 4 * self.views * packed_size(self.width),
            device=0 if self.kernels == "blas" else working,
            resident=weights + 4 * (self.views + 1) * dim * self.width,
        )

    def _zero_layers(self, classes: int, dim: int) -> Layers:
        shapes = (self.views, self.width, classes), (classes, dim), (self.width, classes)
        return Layers(*(np.zeros(shape, np.float32) for shape in shapes))

    def _solve_layers(
        self, problem: Problem, memory: Gaussians, probes: np.ndarray, ledger: Ledger
    ) -> tuple[Layers, Float[np.ndarray, "probes classes"]]:
        """The layers after a task, and its probes' held-out scores."""
        fits = [self._fit(problem, view, int(memory.counts.sum()), probes, ledger) for view in range(self.views)]
        targets = separate_means(memory.means, memory.covariance).astype(np.float32)
        layers = self._zero_layers(*targets.shape)._replace(
            views=np.stack([fit.weights for fit in fits]), targets=targets
        )

        drawn, labels = _draw_samples(memory, self.samples, self.seed)
        projections, so_far = jax.device_put((problem.projections, _pad_classes(layers)))
        outputs = _in_blocks(_map_to_targets, drawn, projections, so_far)
        replay = replace(problem, features=outputs, labels=labels, groups=None)
        layers = layers._replace(classifier=self._fit(replay, self.views, len(labels), np.arange(1), {}).weights)

        held_out = np.mean([unit(fit.held_out @ targets) for fit in fits], axis=0)
        return layers, _in_blocks(_classify, held_out, projections, _pad_classes(layers))[:, : problem.classes]

    def _fit(self, problem: Problem, view: int, seen: int, probes: np.ndarray, ledger: Ledger) -> Fit:
        """One regression, whose sums hold `seen` samples. Each adds about a half to the Gram matrix's diagonal."""
        ridge = max(self.ridge, regulariser.floor(seen / 2, self.width))
        return Group(problem, [view], np.ones((1, len(problem.labels)))).learn(ledger, ridge, probes)[view]


def separate_means(
    means: Float[np.ndarray, "classes dim"], covariance: Float[np.ndarray, "dim dim"]
) -> Float[np.ndarray, "classes dim"]:
    """Returns the unit targets: the class means, with 1 added to each singular value of their whitened offsets.

    As in the authors' code, the offsets are then whitened once more, where the paper undoes the whitening.
    """
    variances, axes = scipy.linalg.eigh(covariance)
    whitening, centre = axes / np.sqrt(variances + 1e-8) @ axes.T, means.mean(axis=0)
    left, values, right = scipy.linalg.svd((means - centre) @ whitening, full_matrices=False)
    # Offsets from their own mean lack one rank, and rounding alone would choose that direction.
    return unit(left * np.where(values > 1e-8, values + 1, 0) @ right @ whitening + centre)


@jax.jit
def _score(
    features: Float[jax.Array, "n dim"], projections: Float[Array, "projections dim width"], layers: Layers
) -> Float[jax.Array, "n classes"]:
    return _classify(_map_to_targets(unit(features), projections, layers), projections, layers)


@jax.jit
def _map_to_targets(x: jax.Array, projections: jax.Array, layers: Layers) -> jax.Array:
    scores = [xla.regress(x, projections[view], weights, ACTIVATION) for view, weights in enumerate(layers.views)]
    return jnp.stack([unit(xla.matmul(own, layers.targets)) for own in scores]).mean(axis=0)


@jax.jit
def _classify(mapped: jax.Array, projections: jax.Array, layers: Layers) -> jax.Array:
    return xla.regress(mapped, projections[len(layers.views)], layers.classifier, ACTIVATION)


def _pad_classes(layers: Layers) -> Layers:
    """With zeros for further classes, so that few tasks compile anything."""
    size = bucket(len(layers.targets), xla.LANES)
    return Layers(padded(layers.views, size, axis=2), padded(layers.targets, size), padded(layers.classifier, size, 1))


def _in_blocks(function: Callable[..., jax.Array], rows: np.ndarray, *constants: PyTree) -> np.ndarray:
    return in_blocks(lambda block: function(block.astype(np.float32), *constants), rows, ROWS)


def _update_gaussians(memory: Gaussians, units: np.ndarray, labels: np.ndarray) -> Gaussians:
    """The Gaussians with a task added."""
    counts = add_counts(memory.counts, labels)
    totals = padded(memory.means * memory.counts[:, None], len(counts))
    np.add.at(totals, labels, units)
    means = totals / np.maximum(counts, 1)[:, None]
    residuals = units - means[labels]
    scatter, samples = residuals.T @ residuals, len(labels)
    if not len(memory.counts):
        return Gaussians(means, counts, scatter / samples + JITTER * np.eye(len(scatter)))
    # The authors' code weighs the old covariance by all samples so far, this task's included.
    return Gaussians(means, counts, (counts.sum() * memory.covariance + scatter) / (counts.sum() + samples))


def _draw_samples(memory: Gaussians, samples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Samples of each class, and their labels."""
    labels = np.repeat(np.arange(len(memory.counts)), samples)
    noise = np.random.RandomState(seed).standard_normal((len(labels), len(memory.covariance)))
    return memory.means[labels] + noise @ scipy.linalg.cholesky(memory.covariance), labels
