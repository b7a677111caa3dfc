"""A linear discriminant with shrinkage, over some features and a random projection of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Float, Int

from boostcl_jax import defaults
from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads import copies, projection, tiling, xla
from boostcl_jax.heads.discriminant import familiarity, solution
from boostcl_jax.heads.discriminant import sums as algebra
from boostcl_jax.heads.discriminant.confidence import FITTED, SOME_CLASSES, Curve, expect
from boostcl_jax.heads.discriminant.familiarity import Familiarity
from boostcl_jax.heads.discriminant.solution import Part, Solution
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.kernels import KERNELS, Kernels, choose_kernels, packed_size
from boostcl_jax.heads.protocol import AdditiveHead, DoubtingHead, Footprint, HeldOut, Scorer, TraceableHead
from boostcl_jax.heads.sampling import add_counts
from boostcl_jax.heads.settings import check_amount, check_choice, check_count
from boostcl_jax.runtime.arrays import Array, bucket, in_blocks, pad_rows, padded
from boostcl_jax.runtime.context import Ledger, Moments
from boostcl_jax.runtime.hosts import ALONE, Hosts

CHUNK = 4096  # rows of z that exist at once, so that memory does not grow with the task


class LdaState(NamedTuple):
    """What prediction needs, and the counts."""

    weights: Float[np.ndarray, "width classes"]
    centre: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, ""]
    counts: Int[np.ndarray, " classes"]
    dropped: Int[np.ndarray, ""]  # as in `Sums`
    checksum: Float[np.ndarray, " 1"]  # of the projection
    familiarity: Familiarity = Familiarity()
    memory: copies.Signatures = copies.Signatures()


@dataclass(frozen=True)
class Discriminant(AdditiveHead, DoubtingHead, TraceableHead):
    """Linear discriminant analysis (LDA): one covariance for all classes, shrunk towards a diagonal.

    A tap is one place at which the backbone is read. A sample's vector z is the features of all taps, beside relu(x U)
    of the last tap x. With the class means m, their mean mu, the within-class scatter S, and a diagonal lambda that
    puts all coordinates and taps on one scale:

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
        last_weight: The weight of the last tap, and again of its random features, against 1 for an earlier tap.
    """

    output: ClassVar[Literal["scores", "probabilities", "logits"]] = "logits"

    width: int = defaults.DISCRIMINANT_WIDTH
    taps: int = 1
    shrinkage: float = defaults.DISCRIMINANT_SHRINKAGE
    kernels: str = "auto"
    seed: int = 0
    hosts: Hosts = ALONE
    last_weight: float = 4

    def __post_init__(self) -> None:
        check_count("width", self.width, 0)
        check_count("taps", self.taps, 1)
        check_amount("shrinkage", self.shrinkage)
        check_choice("kernels", self.kernels, ("auto", *KERNELS))
        if not 0 < self.last_weight < np.inf:
            raise UserError(f"The head's last_weight is {self.last_weight}; it must be a finite number above 0.")

    def init(self, dim: int) -> LdaState:
        if dim % self.taps:
            raise UserError(f"{dim} features cannot be {self.taps} taps of equal width.")
        return self._zero_state(dim + self.width, np.zeros(0, np.int64), 0)

    def update(
        self, state: LdaState, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"], ledger: Ledger
    ) -> tuple[LdaState, HeldOut]:
        """Adds a task to the ledger's sums, solves, and gives every one of its samples leave-one-out scores."""
        self.check_projection(state)
        if not self.hosts.leads:
            return self.receive_update(state, labels)
        sums = self.add(self.recall(state, ledger), self.summed(features, labels))
        return self.finish_update(sums, self.find_directions(sums), features, labels, ledger)

    def find_directions(self, sums: Sums) -> Solution:
        """Returns the solution of some sums. It holds NaN if there is none, which every host is then told."""
        with np.errstate(invalid="ignore", over="ignore"):
            surplus = copies.count_surplus(sums.signatures, len(sums.counts))
            return solution.solve(sums, surplus, self.parts(sums.totals.shape[1]), self.shrinkage, self._kernels)

    def finish_update(
        self,
        sums: Sums,
        found: Solution,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
    ) -> tuple[LdaState, HeldOut]:
        """Ends `update` on the leading host, from sums that hold the task."""
        state, curve = self._commit(sums, found, ledger)
        groups, means = copies.find_groups(features, labels), sums.means.astype(np.float32)
        scores = np.zeros((len(labels), len(sums.counts)), np.float32)
        for start in range(0, groups.max() + 1, CHUNK):
            members = np.flatnonzero(groups // CHUNK == start // CHUNK)
            _, firsts, places, sizes = np.unique(
                groups[members], return_index=True, return_inverse=True, return_counts=True
            )
            own = labels[members[firsts]]
            residuals = self._average_groups(features[members], places, sizes) - means[own]
            left_out = solution.leave_one_out(found, residuals, own, sizes, sums.counts, self._kernels)
            scores[members] = curve(left_out)[places]
        return self._broadcast(state), HeldOut(self.hosts.broadcast(scores), labels)

    def receive_update(self, state: LdaState, labels: Int[np.ndarray, " n"]) -> tuple[LdaState, HeldOut]:
        """Returns the result of the leading host's `finish_update`, on any other host."""
        counts = add_counts(state.counts, labels)
        state = self._broadcast(self._zero_state(len(state.centre), counts, int(state.dropped)))
        return state, HeldOut(self.hosts.broadcast(np.zeros((len(labels), len(counts)), np.float32)), labels)

    def apply(self, state: LdaState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: LdaState) -> Scorer:
        matrix, classes = self.check_projection(state), len(state.counts)

        def score_in_numpy(features: np.ndarray) -> np.ndarray:
            scores = np.zeros((len(features), classes), np.float32)
            for start in range(0, len(features), CHUNK):
                chunk = np.asarray(features[start : start + CHUNK], np.float32)
                logits = _logits(pad_rows(chunk), matrix, state.centre, state.weights, state.scale)
                scores[start : start + CHUNK] = logits[: len(chunk)]
            return scores

        if self._kernels is not xla:  # nothing is compiled, so a first answer comes sooner
            return score_in_numpy
        weights = padded(state.weights, bucket(classes, xla.LANES), axis=1)
        placed = jax.device_put((matrix, state.centre, weights, state.scale))

        def score_block(block: np.ndarray) -> Array:
            with jax.default_matmul_precision("highest"):
                return _compiled_logits(block.astype(np.float32), *placed)

        return lambda features: in_blocks(score_block, features, tiling.ROWS)[:, :classes]

    def trace(self, state: LdaState, features: jax.Array) -> Array:
        return _logits(features, self.check_projection(state), state.centre, state.weights, state.scale)

    def discount(
        self, state: LdaState, features: Float[Array, "n dim"], probabilities: Float[Array, "n classes"]
    ) -> Float[Any, "n classes"]:
        if not state.familiarity.sketch.size:
            return probabilities
        centred = _expand(pad_rows(features), self.check_projection(state)) - state.centre
        ratios = familiarity.compare(state.familiarity, centred, state.weights)
        return familiarity.discount(pad_rows(probabilities), *ratios, FITTED)[: len(features)]

    def acquaint(self, state: LdaState, ledger: Ledger) -> LdaState:
        found = self.find_directions(self.recall(state, ledger))
        return state._replace(familiarity=familiarity.describe(found, expect(found), state.weights, self._kernels))

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Returns all rows, so that any wrong label can be found."""
        return np.arange(len(labels))

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        width, rows = dim + self.width, min(samples, CHUNK)
        weights, scatter = 4 * width * (classes + familiarity.SKETCH), 4 * packed_size(width)
        scoring = 16 * rows * width + 4 * classes * (samples + 24 * rows + 8 * SOME_CLASSES)
        scoring += 16 * copies.LENGTH * samples
        memory = 7 * scatter + 16 * weights + scoring
        return Footprint(memory, weights, weights + scatter, device=0 if self.kernels == "blas" else memory)

    def recall(self, state: LdaState, ledger: Ledger) -> Sums:
        moments = ledger.get(0) if len(state.counts) else None
        if moments is None:
            blank = algebra.empty(len(state.centre))
            return blank._replace(totals=padded(blank.totals, len(state.counts)), counts=state.counts)
        return Sums(moments.gram, moments.cross.T.astype(np.float64), state.counts, int(state.dropped), state.memory)

    def summed(self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Sums:
        chunks = ((z, labels[rows]) for rows, z in self.expand(features))
        sums = algebra.accumulate(chunks, features.shape[1] + self.width, self._kernels)
        return sums._replace(signatures=copies.sign(features, labels))

    def add(self, sums: Sums, other: Sums) -> Sums:
        return algebra.add(sums, other, self._kernels)

    def subtract(self, sums: Sums, other: Sums) -> Sums:
        return algebra.subtract(sums, other, self._kernels)

    def subtract_dropped(self, sums: Sums, totals: np.ndarray, counts: np.ndarray, part: Sums) -> Sums:
        """Returns the sums without a `part` of the samples of dropped classes, which had these totals and counts."""
        return algebra.subtract_dropped(sums, totals, counts, part, self._kernels)

    def relabel(self, sums: Sums, labels: Int[np.ndarray, " classes"]) -> Sums:
        return algebra.relabel(sums, labels, self._kernels)

    def solve(self, sums: Sums, ledger: Ledger) -> LdaState:
        if not self.hosts.leads:
            return self._broadcast(self._zero_state(sums.totals.shape[1], sums.counts, sums.dropped))
        state, _ = self._commit(sums, self.find_directions(sums), ledger)
        return self._broadcast(state)

    def expand(self, features: np.ndarray) -> Iterator[tuple[slice, Float[np.ndarray, "rows width"]]]:
        """Yields the vectors z that the head learns from, a bounded number of rows at a time."""
        kernels, tiles = self._kernels, tiling.Tiling.of(self._kernels)
        matrix = kernels.place(self._draw_projection(features.shape[1]))

        def project(last_tap: np.ndarray) -> np.ndarray:
            tile = tiles.pad(last_tap, 0)
            ones = kernels.place(np.ones((1, len(tile)), np.float32))
            return np.asarray(kernels.project(tile, matrix, "relu", ones))[0, : len(last_tap)]

        for start in range(0, len(features), CHUNK):
            z = np.asarray(features[start : start + CHUNK], np.float32)
            if self.width:
                random = [project(z[rows, -matrix.shape[1] :]) for rows in tiles.slices(len(z))]
                z = np.hstack([z, random[0] if len(random) == 1 else np.concatenate(random)])
            yield slice(start, start + CHUNK), z

    def parts(self, width: int) -> list[Part]:
        """Returns the parts of a z of this width: each tap, and then any random features."""
        tap = (width - self.width) // self.taps
        last = [Part(size, self.last_weight) for size in (tap, self.width) if size]
        return [Part(tap, 1)] * (self.taps - 1) + last

    def check_projection(self, state: LdaState) -> Float[np.ndarray, "tap random"]:
        """Returns U, and raises a `UserError` if the state was learned with another."""
        drawn = self._draw_projection(len(state.centre) - self.width)
        projection.verify(drawn, state.checksum)
        return drawn[0]

    @property
    def _kernels(self) -> Kernels:
        return choose_kernels(self.kernels)

    def _average_groups(self, features: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The mean z of each group."""
        means = np.zeros((len(sizes), features.shape[1] + self.width), np.float32)
        for rows, z in self.expand(features):
            shares = (1 / sizes[groups[rows]]).astype(np.float32)
            means += scipy.sparse.csr_array((shares, (groups[rows], np.arange(len(z)))), (len(sizes), len(z))) @ z
        return means

    def _commit(self, sums: Sums, found: Solution, ledger: Ledger) -> tuple[LdaState, Curve]:
        """Writes the sums to the ledger, and returns their calibrated state."""
        weights, curve, described = familiarity.prepare_prediction(found, self._kernels)  # `_broadcast` reports a NaN
        state = self._zero_state(len(weights), sums.counts, sums.dropped)._replace(
            weights=weights,
            centre=found.centre.astype(np.float32),
            scale=np.asarray(curve.scale, np.float32),
            familiarity=described,
            memory=sums.signatures,
        )
        ledger[0] = Moments(sums.scatter, np.ascontiguousarray(sums.totals.T, np.float32))
        return state, curve

    def _zero_state(self, width: int, counts: np.ndarray, dropped: int) -> LdaState:
        weights, centre, scale = (np.zeros(shape, np.float32) for shape in [(width, len(counts)), (width,), ()])
        checksum = projection.checksum(self._draw_projection(width - self.width))
        blank = familiarity.blank(width, len(counts))
        return LdaState(weights, centre, scale, counts, np.asarray(dropped, np.int64), checksum, blank)

    def _broadcast(self, state: LdaState) -> LdaState:
        """Gives every host the leading one's solution, or the error that there is none."""
        solved = self.hosts.broadcast((state.weights, state.centre, state.scale, state.familiarity))
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(solved)):
            raise NumericalError("The discriminant has no solution: the features are NaN, or too large for float32.")
        weights, centre, scale, described = solved
        return state._replace(weights=weights, centre=centre, scale=np.asarray(scale), familiarity=described)

    def _draw_projection(self, dim: int) -> Float[np.ndarray, "1 tap random"]:
        return projection.draw(self.seed, 1, dim // self.taps, self.width)


def _expand(features: Array, matrix: Array) -> Array:
    """z, in NumPy or in JAX as the features are."""
    xp = features.__array_namespace__()
    return xp.hstack([features, xp.maximum(features[:, -len(matrix) :] @ matrix, 0)]) if matrix.size else features


def _logits(features: Array, matrix: Array, centre: Array, weights: Array, scale: Array) -> Array:
    return scale * features.__array_namespace__().arcsinh((_expand(features, matrix) - centre) @ weights)


_compiled_logits = jax.jit(_logits)
