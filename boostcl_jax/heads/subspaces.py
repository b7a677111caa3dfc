"""Each class's mean under each task's adapter. Under a later adapter, it is estimated from similar classes (EASE)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.errors import NumericalError
from boostcl_jax.heads.protocol import Footprint, HeldOut, PlainHead, Scorer
from boostcl_jax.heads.prototypes import unit
from boostcl_jax.heads.settings import check_amount
from boostcl_jax.runtime.arrays import padded, softmax


class SubspaceState(NamedTuple):
    """The sums of each class's features in each subspace. A class has none in a subspace that came after its images."""

    sums: Float[np.ndarray, "classes subspaces dim"]
    counts: Int[np.ndarray, "classes subspaces"]
    homes: Int[np.ndarray, " classes"]  # the subspace that was the newest when a class came


@dataclass(frozen=True)
class SubspacePrototypes(PlainHead):
    """Scores a class by a weighted mean of cosines with its prototypes, one in each subspace.

    The features are several passes side by side, and gain one with each task. Where class c has no mean in a later
    subspace s, it borrows from the classes d that have one, by how alike they look in its home subspace h:

        p[c, s] = sum over d of softmax_d(cos(p[c, h], p[d, h])) p[d, s]

    Zhou et al., 2024, "Expandable Subspace Ensemble for Pre-Trained Model-Based Class-Incremental Learning".

    Attributes:
        others: The weight that all other tasks' subspaces share, against 1 for a class's own (the paper's alpha).
        frozen: The weight of the pretrained backbone's features. Unless it is 0, they are the first subspace.
    """

    others: float = 0.1
    frozen: float = 0.0

    def __post_init__(self) -> None:
        check_amount("others", self.others)
        check_amount("frozen", self.frozen)

    def init(self, dim: int) -> SubspaceState:
        subspaces = 1 + bool(self.frozen)  # `dim` is the first task's width
        return SubspaceState(
            np.zeros((0, subspaces, dim // subspaces)), np.zeros((0, subspaces), np.int64), np.zeros(0, np.int64)
        )

    def learn(
        self, state: SubspaceState, features: Float[np.ndarray, "n width"], labels: Int[np.ndarray, " n"]
    ) -> tuple[SubspaceState, HeldOut]:
        parts = features.reshape(len(labels), -1, state.sums.shape[2])
        classes, subspaces = max(len(state.homes), int(labels.max()) + 1), parts.shape[1]
        sums, counts = (padded(padded(array, classes), subspaces, axis=1).copy() for array in state[:2])
        np.add.at(sums, labels, parts)
        np.add.at(counts, labels, 1)
        if not np.isfinite(sums).all():
            raise NumericalError("The features are NaN or infinite.")
        state = SubspaceState(sums, counts, np.append(state.homes, np.full(classes - len(state.homes), subspaces - 1)))

        probes = self.probes(labels)
        scores, parts, labels = self.apply(state, features[probes]), parts[probes], labels[probes]
        # Each probe is scored against its class's mean without it.
        left_out_cosines = np.sum(unit(parts) * unit(sums[labels] - parts), axis=2)
        weights = self._weigh_subspaces(state)[labels]
        scores[np.arange(len(labels)), labels] = np.sum(weights * left_out_cosines, axis=1)
        return state, HeldOut(scores, labels)

    def apply(self, state: SubspaceState, features: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: SubspaceState) -> Scorer:
        directions = (self._weigh_subspaces(state)[..., None] * unit(prototypes(state))).reshape(len(state.homes), -1)

        def score(features: np.ndarray) -> np.ndarray:
            units = unit(features.reshape(len(features), *state.sums.shape[1:])).reshape(features.shape)
            return (units @ directions.T).astype(np.float32)

        return score

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        return Footprint(memory=40 * dim * classes, state=8 * dim * classes)

    def _weigh_subspaces(self, state: SubspaceState) -> Float[np.ndarray, "classes subspaces"]:
        """Each row sums to 1, so that scores stay on the scale of a cosine."""
        subspaces = state.counts.shape[1]
        other_tasks = max(subspaces - bool(self.frozen) - 1, 1)
        weights = np.where(state.homes[:, None] == np.arange(subspaces), 1, self.others / other_tasks)
        if self.frozen:
            weights[:, 0] = self.frozen
        return weights / weights.sum(axis=1, keepdims=True)


def prototypes(state: SubspaceState) -> Float[np.ndarray, "classes subspaces dim"]:
    """Returns each class's mean in each subspace, or where it has none, the one that it borrows."""
    means = state.sums / np.maximum(state.counts, 1)[..., None]
    likeness = np.zeros((len(means), len(means)))
    for home in np.unique(state.homes):
        units, own = unit(means[:, home]), state.homes == home
        likeness[own] = units[own] @ units.T
    for subspace, seen in enumerate(state.counts.T > 0):
        means[~seen, subspace] = softmax(likeness[~seen][:, seen]) @ means[seen, subspace]
    return means
