"""A regularised linear discriminant over some features and a random projection of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads import presets, projection
from boostcl_jax.heads.discriminant import choice, confidence, drift, solution
from boostcl_jax.heads.discriminant import sums as algebra
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.discriminant.trail import Trail
from boostcl_jax.heads.kernels import KERNELS, Kernels, named, packed_size
from boostcl_jax.heads.protocol import AdditiveHead, Earlier, FollowingHead, Footprint, HeldOut, Scorer
from boostcl_jax.heads.settings import check_amount, check_choice, check_count
from boostcl_jax.heads.tiling import Tiling
from boostcl_jax.runtime.arrays import padded
from boostcl_jax.runtime.context import Ledger, Moments
from boostcl_jax.runtime.hosts import ALONE, Hosts

CHUNK = 4096  # rows of z that exist at once, so that memory does not grow with the task
LAST_WEIGHT = 4  # of the last tap, and again of its random features, against 1 for an earlier tap


class DiscriminantState(NamedTuple):
    """What prediction needs, and the counts. The logits are scale * asinh((z - centre) weights)."""

    weights: Float[np.ndarray, "width classes"]
    centre: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, ""]
    counts: Int[np.ndarray, " classes"]
    dropped: Int[np.ndarray, ""]  # as in `Sums`
    checksum: Float[np.ndarray, " 1"]  # of the projection
    memory: Trail = Trail.none(0)  # an estimator's older pickle has none


@dataclass(frozen=True)
class Discriminant(AdditiveHead, FollowingHead):
    """Scores a class by how far a sample lies along the direction of its mean, once the classes' scatter is whitened.

    A sample's vector z is its features, beside relu(x U) of their last tap x. With the class means m, their mean mu,
    the within-class scatter S, and a diagonal lambda that puts all coordinates and taps on one scale:

        w = (S + lambda)^-1 (m - mu)        score = (z - mu) . w / sqrt((m - mu) . w)

    The division takes the place of the bias of Fisher's discriminant, which drowns small classes. Nothing is decided
    when a sample arrives: lambda and the confidence follow from the sums, so the samples' order cannot matter.

    Attributes:
        width: The number of random features. With 0, z is the features alone.
        taps: The number of equally wide parts that the features consist of.
        shrinkage: The size of lambda, in units of a sample's squared distance from its class mean.
        kernels: "blas", "xla" or "auto". The results are the same.
        seed: Seeds U.
        hosts: This process's place among those that work together. The leading one keeps the sums, and solves.
        last_weights: What the last tap may weigh, against 1 for an earlier one. The sums choose, at a solve for each.
    """

    output: ClassVar[Literal["scores", "probabilities", "logits"]] = "logits"

    width: int = presets.DISCRIMINANT_WIDTH
    taps: int = 1
    shrinkage: float = presets.DISCRIMINANT_SHRINKAGE
    kernels: str = "auto"
    seed: int = 0
    hosts: Hosts = ALONE
    last_weights: tuple[float, ...] = (LAST_WEIGHT,)

    def __post_init__(self) -> None:
        check_count("width", self.width, 0)
        check_count("taps", self.taps, 1)
        check_amount("shrinkage", self.shrinkage)
        check_choice("kernels", self.kernels, ("auto", *KERNELS))
        if not self.last_weights or not all(0 < weight < np.inf for weight in self.last_weights):
            raise UserError(f"last_weights is {self.last_weights}; it must hold one or more finite numbers above 0.")

    def init(self, dim: int) -> DiscriminantState:
        if dim % self.taps:
            raise UserError(f"{dim} features cannot be {self.taps} taps of equal width.")
        return self._blank(dim + self.width, np.zeros(0, np.int64), 0)

    def update(
        self,
        state: DiscriminantState,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
    ) -> tuple[DiscriminantState, HeldOut]:
        """Adds a task to the ledger's sums, solves, and scores every one of its samples as if it were left out."""
        return self.follow(state, features, labels, ledger, None)

    def follow(
        self,
        state: DiscriminantState,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
        earlier: Earlier | None,
    ) -> tuple[DiscriminantState, HeldOut]:
        classes = max(len(state.counts), int(labels.max()) + 1)
        counts = padded(state.counts, classes) + np.bincount(labels, minlength=classes)
        self._verify(state)
        solved = self._blank(len(state.centre), counts, int(state.dropped))
        scores = np.zeros((len(labels), classes), np.float32)
        step = self._step(earlier, features, labels) if earlier else None
        trail = state.memory.after(step, len(state.counts)) if step else state.memory
        trail = trail.refreshed(padded(state.counts, classes), counts)
        if self.hosts.leads:
            sums = self.recall(state, ledger)
            if step:
                sizes = [part.size for part in self._parts(len(state.centre))]
                sums = state.memory.coasted(drift.carried(sums, step, sizes), step)
            sums, gains = self.add(sums, self.summed(features, labels)), trail.gains(classes)
            solved, found, curve = self._solve(sums, ledger)
            solved = solved._replace(weights=solved.weights * gains)
            means = sums.means.astype(np.float32)
            for rows, z in self._vectors(features):
                residuals = z - means[labels[rows]]
                scores[rows] = curve(
                    gains * solution.leave_one_out(found, residuals, labels[rows], counts, self._kernels)
                )
        return self._shared(solved)._replace(memory=trail), HeldOut(self.hosts.broadcast(scores), labels)

    def apply(self, state: DiscriminantState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: DiscriminantState) -> Scorer:
        self._verify(state)
        tiling = Tiling.of(self._kernels)
        weights = tiling.columns(state.weights[None])

        def score(features: np.ndarray) -> np.ndarray:
            scores = np.zeros((len(features), len(state.counts)), np.float32)
            for rows, z in self._vectors(features):
                scores[rows] = tiling.product(z - state.centre, weights)
            return state.scale * np.arcsinh(scores)

        return score

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Returns all rows, so that any wrong label can be found."""
        return np.arange(len(labels))

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        width, rows = dim + self.width, min(samples, CHUNK)
        weights, scatter = 4 * width * classes, 4 * packed_size(width)
        scoring = 16 * rows * width + 4 * classes * (samples + 16 * rows + 6 * classes)
        choosing = 2 * scatter + 100 * classes**2 if len(self.last_weights) > 1 else 0
        memory = 7 * scatter + 16 * weights + scoring + choosing
        return Footprint(memory, weights, weights + scatter, device=0 if self.kernels == "blas" else memory)

    def recall(self, state: DiscriminantState, ledger: Ledger) -> Sums:
        if not len(state.counts) or (moments := ledger.get(0)) is None:
            blank = algebra.empty(len(state.centre))
            return blank._replace(totals=padded(blank.totals, len(state.counts)), counts=state.counts)
        return Sums(moments.gram, moments.cross.T.astype(np.float64), state.counts, int(state.dropped))

    def summed(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Sums:
        chunks = ((z, labels[rows]) for rows, z in self._vectors(features))
        return algebra.of(chunks, features.shape[1] + self.width, self._kernels)

    def add(self, sums: Sums, other: Sums) -> Sums:
        return algebra.add(sums, other, self._kernels)

    def subtract(self, sums: Sums, other: Sums) -> Sums:
        return algebra.subtract(sums, other, self._kernels)

    def relabel(self, sums: Sums, labels: Int[np.ndarray, " classes"]) -> Sums:
        return algebra.relabel(sums, labels, self._kernels)

    def solve(self, sums: Sums, ledger: Ledger) -> DiscriminantState:
        if self.hosts.leads:
            return self._shared(self._solve(sums, ledger)[0])
        return self._shared(self._blank(sums.totals.shape[1], sums.counts, sums.dropped))

    @property
    def _kernels(self) -> Kernels:
        return named(self.kernels)

    def _step(self, earlier: Earlier, features: np.ndarray, labels: np.ndarray) -> drift.Step:
        before, after, labels = earlier.features, features[earlier.rows], labels[earlier.rows]
        size = drift.size(after - before, before, labels, before.shape[1] // self.taps)
        before, after = (np.vstack([z for _, z in self._vectors(one)]) for one in (before, after))
        return drift.Step(before, after, labels, size)

    def _solve(self, sums: Sums, ledger: Ledger) -> tuple[DiscriminantState, solution.Solution, confidence.Curve]:
        width = sums.totals.shape[1]
        with np.errstate(invalid="ignore", over="ignore"):  # `_shared` reports it, on every host
            parts = (self._parts(width, weight) for weight in (self.last_weights if self.taps > 1 else (LAST_WEIGHT,)))
            found = choice.best((solution.solve(sums, one, self.shrinkage, self._kernels) for one in parts), sums)
            curve = confidence.calibrate(found, sums)
            weights = (found.directions / (found.lengths * curve.knee)).astype(np.float32)
        state = self._blank(width, sums.counts, sums.dropped)._replace(
            weights=weights, centre=found.centre.astype(np.float32), scale=np.asarray(curve.scale, np.float32)
        )
        ledger[0] = Moments(sums.scatter, np.ascontiguousarray(sums.totals.T, np.float32))
        return state, found, curve

    def _parts(self, width: int, last_weight: float = LAST_WEIGHT) -> list[solution.Part]:
        tap = (width - self.width) // self.taps
        last = [solution.Part(size, last_weight) for size in (tap, self.width) if size]
        return [solution.Part(tap, 1)] * (self.taps - 1) + last

    def _blank(self, width: int, counts: np.ndarray, dropped: int) -> DiscriminantState:
        weights, centre, scale = (np.zeros(shape, np.float32) for shape in [(width, len(counts)), (width,), ()])
        checksum = projection.checksum(self._projection(width - self.width))
        return DiscriminantState(
            weights, centre, scale, counts, np.asarray(dropped, np.int64), checksum, Trail.none(width)
        )

    def _shared(self, state: DiscriminantState) -> DiscriminantState:
        """The leading host's solution, on every host."""
        weights, centre, scale = solved = self.hosts.broadcast((state.weights, state.centre, state.scale))
        if not all(np.isfinite(array).all() for array in solved):
            raise NumericalError("The discriminant has no solution: the features are NaN, or too large for float32.")
        return state._replace(weights=weights, centre=centre, scale=np.asarray(scale))

    def _verify(self, state: DiscriminantState) -> None:
        projection.verify(self._projection(len(state.centre) - self.width), state.checksum)

    def _projection(self, dim: int) -> Float[np.ndarray, "1 tap random"]:
        return projection.draw(self.seed, 1, dim // self.taps, self.width)

    def _vectors(self, features: np.ndarray) -> Iterator[tuple[slice, Float[np.ndarray, "rows width"]]]:
        """z, a bounded number of rows at a time."""
        kernels, tiling = self._kernels, Tiling.of(self._kernels)
        matrix = kernels.place(self._projection(features.shape[1]))

        def projected(last: np.ndarray) -> np.ndarray:
            tile = tiling.filled(last, 0)
            ones = kernels.place(np.ones((1, len(tile)), np.float32))
            return np.asarray(kernels.project(tile, matrix, "relu", ones))[0, : len(last)]

        for start in range(0, len(features), CHUNK):
            z = np.asarray(features[start : start + CHUNK], np.float32)
            if self.width:
                random = [projected(z[rows, -matrix.shape[1] :]) for rows in tiling.slices(len(z))]
                z = np.hstack([z, random[0] if len(random) == 1 else np.concatenate(random)])
            yield slice(start, start + CHUNK), z
