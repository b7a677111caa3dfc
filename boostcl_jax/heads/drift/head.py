"""Wraps the linear discriminant, and corrects its sums before each task for what that task did to the backbone."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.copies import Signatures
from boostcl_jax.heads.discriminant import Discriminant, LdaState, Sums
from boostcl_jax.heads.discriminant.confidence import SOME_CLASSES
from boostcl_jax.heads.discriminant.familiarity import Familiarity
from boostcl_jax.heads.discriminant.solution import Solution
from boostcl_jax.heads.drift import affine, choice
from boostcl_jax.heads.drift.step import Step, dilute_drift, measure_drift
from boostcl_jax.heads.kernels import packed_size
from boostcl_jax.heads.protocol import DoubtingHead, Earlier, FollowingHead, Footprint, HeldOut, Scorer, TraceableHead
from boostcl_jax.heads.sampling import add_counts
from boostcl_jax.runtime.arrays import Array, padded
from boostcl_jax.runtime.context import Ledger


class DriftMemory(NamedTuple):
    """What only further learning needs. The fields' names are those in stored models."""

    blur: Float[np.ndarray, " rows"]  # each class's squared drift, by which `limit_drift` judges the next step
    signatures: Signatures = Signatures()  # the discriminant's own memory


class DriftState(NamedTuple):
    """The fields of an `LdaState`, and the memory of the drift."""

    weights: Float[np.ndarray, "width classes"]
    centre: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, ""]
    counts: Int[np.ndarray, " classes"]
    dropped: Int[np.ndarray, ""]
    checksum: Float[np.ndarray, " 1"]
    familiarity: Familiarity
    memory: DriftMemory

    @property
    def lda(self) -> LdaState:
        """The discriminant's own state."""
        return LdaState(*self[:-1], self.memory.signatures)


@dataclass(frozen=True)
class DriftingDiscriminant(FollowingHead, DoubtingHead, TraceableHead):
    """A linear discriminant that stays right about old classes, whose images are gone, while their features drift.

    Attributes:
        lda: The discriminant, which keeps the sums and predicts.
        other_weights: What the last tap may weigh instead of `lda.last_weight`. The sums choose, at a solve for each.
    """

    output: ClassVar[Literal["scores", "probabilities", "logits"]] = "logits"

    lda: Discriminant
    other_weights: tuple[float, ...] = ()

    def init(self, dim: int) -> DriftState:
        return DriftState(*self.lda.init(dim)[:-1], DriftMemory(np.zeros(0, np.float32)))

    def follow(
        self,
        state: DriftState,
        features: Float[np.ndarray, "n dim"],
        labels: Int[np.ndarray, " n"],
        ledger: Ledger,
        earlier: Earlier | None,
    ) -> tuple[DriftState, HeldOut]:
        lda, known, counts = self.lda, len(state.counts), add_counts(state.counts, labels)
        lda.check_projection(state.lda)
        step = self._observe_step(earlier, features, labels) if earlier else None
        squared_drift = state.memory.blur
        if step:
            squared_drift = padded(padded(squared_drift, known) + step.size**2, len(counts))
        squared_drift = dilute_drift(squared_drift, state.counts, counts)

        if lda.hosts.leads:
            sums = lda.recall(state.lda, ledger)
            if step:
                sizes = [part.size for part in lda.parts(len(state.centre))]
                sums = affine.map_sums(sums, step, sizes)
            sums = lda.add(sums, lda.summed(features, labels))
            solved, held_out = lda.finish_update(sums, self.choose_directions(sums), features, labels, ledger)
        else:
            solved, held_out = lda.receive_update(state.lda, labels)
        return DriftState(*solved[:-1], DriftMemory(squared_drift, solved.memory)), held_out

    def choose_directions(self, sums: Sums) -> Solution:
        """Returns the solution under the best weight of the last tap. A lone tap has nothing to be weighed against."""
        rivals = [replace(self.lda, last_weight=weight) for weight in self.other_weights if self.lda.taps > 1]
        with np.errstate(invalid="ignore", over="ignore"):  # the discriminant reports a NaN
            return choice.choose_solution(lda.find_directions(sums) for lda in [self.lda, *rivals])

    def apply(self, state: DriftState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.lda.apply(state.lda, features)

    def scorer(self, state: DriftState) -> Scorer:
        return self.lda.scorer(state.lda)

    def trace(self, state: DriftState, features: jax.Array) -> Array:
        return self.lda.trace(state.lda, features)

    def discount(self, state: DriftState, features: Array, probabilities: Array) -> Any:
        return self.lda.discount(state.lda, features, probabilities)

    def acquaint(self, state: DriftState, ledger: Ledger) -> DriftState:
        return state._replace(familiarity=self.lda.acquaint(state.lda, ledger).familiarity)

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return self.lda.probes(labels)

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        plain = self.lda.footprint(dim, samples, classes)
        choosing = 8 * packed_size(dim + self.lda.width) + 100 * min(classes, SOME_CLASSES) ** 2
        choosing *= bool(self.other_weights)
        return plain._replace(memory=plain.memory + choosing, device=plain.device + choosing if plain.device else 0)

    def _observe_step(self, earlier: Earlier, features: np.ndarray, labels: np.ndarray) -> Step:
        before, after, labels = earlier.features, features[earlier.rows], labels[earlier.rows]
        size = measure_drift(after - before, before, labels, before.shape[1] // self.lda.taps)
        before, after = (np.vstack([z for _, z in self.lda.expand(one)]) for one in (before, after))
        return Step(before, after, size)
