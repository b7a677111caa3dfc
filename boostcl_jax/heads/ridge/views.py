"""Weighted ridge regression for a group of views on one task. A view is one random projection Z of the features."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.heads import xla
from boostcl_jax.heads.kernels import Kernels, Stack, pack
from boostcl_jax.heads.ridge.resident import DeviceGram, ResidentLedger, as_square
from boostcl_jax.heads.tiling import Columns, Tiling
from boostcl_jax.runtime.arrays import Array, padded
from boostcl_jax.runtime.context import Ledger, Moments

CHUNK = 5120  # rows of Z that exist at once, so that memory does not grow with the task


class Fit(NamedTuple):
    """The regression of one view, after a task."""

    weights: Float[np.ndarray, "width classes"]
    held_out: Float[np.ndarray, "probes classes"]  # leave-one-out scores of the problem's probes
    fitted: Float[np.ndarray, " classes"]  # diag(C'W): each class's summed score on its own samples


@dataclass(frozen=True)
class Problem:
    """One task, as every view sees it."""

    features: Float[np.ndarray, "n dim"]
    labels: Int[np.ndarray, " n"]
    classes: int  # seen so far, this task's included
    projections: Float[np.ndarray, "views dim width"] | None
    activation: str
    kernels: Kernels
    groups: Int[np.ndarray, " samples"] | None = None  # of near copies, which are left out together

    @property
    def tiling(self) -> Tiling:
        """How its samples and classes are cut."""
        return Tiling.of(self.kernels)

    @property
    def width(self) -> int:
        """The number of features in a view."""
        return (self.features if self.projections is None else self.projections).shape[-1]

    def targets(self, rows: np.ndarray | slice = slice(None)) -> Float[np.ndarray, "rows classes"]:
        """Returns Y, the one-hot labels of some rows."""
        return np.equal.outer(self.labels[rows], np.arange(self.classes)).astype(np.float32)


class Group:
    """Some views of a problem, with their samples weighted: G = Z' diag(w) Z and C = Z' diag(w) Y.

    Rows of Z carry the square root of their weight, which turns the first into a plain Z'Z. In a tile, rows
    of zeros follow them.
    """

    def __init__(self, problem: Problem, views: Sequence[int], weights: Float[np.ndarray, "views n"]) -> None:
        self.problem, self.views, self.kernels = problem, views, problem.kernels
        self.root_weights = np.sqrt(weights, dtype=np.float32)
        self.projections = None
        if problem.projections is not None:
            chosen = slice(views[0], views[0] + 1) if len(views) == 1 else list(views)  # a slice is no copy
            self.projections = self.kernels.place(problem.projections[chosen])
        self.tiling, samples = problem.tiling, len(problem.labels)
        self.slices = self.tiling.slices(samples, CHUNK)
        self._cached_z = [self._project(rows) for rows in self.slices] if samples <= CHUNK else None

    def chunks(self) -> Iterator[tuple[slice, Stack]]:
        """Yields all of Z, a bounded number of rows at a time."""
        return zip(self.slices, self._cached_z or map(self._project, self.slices), strict=True)

    def scores(self, weights: Columns) -> Iterator[Float[np.ndarray, "views rows classes"]]:
        """Yields Z W, chunk by chunk."""
        for rows, z in self.chunks():
            yield weights.map(self.kernels.matmul, z).gather()[:, : rows.stop - rows.start]

    def recall(self, ledger: Ledger) -> tuple[Stack, Float[np.ndarray, "views width classes"]]:
        """Returns G and C from the ledger, and zeros for a view that it does not hold."""
        width, classes = self.problem.width, self.problem.classes
        grams, cross = [], np.zeros((len(self.views), width, classes), np.float32)
        for slot, view in enumerate(self.views):
            moments = ledger.get(view)
            grams.append(np.zeros((width, width), np.float32) if moments is None else as_square(moments.gram, width))
            if moments is not None:
                cross[slot] = padded(moments.cross, classes, axis=1)
        if self.kernels is xla and isinstance(ledger, ResidentLedger):
            return xla.stack(grams), cross
        lone = len(grams) == 1 and isinstance(grams[0], np.ndarray)  # which need not be copied
        return self.kernels.place(grams[0][None] if lone else np.stack(grams)), cross

    def accumulate(self, ledger: Ledger) -> tuple[Stack, Float[np.ndarray, "views width classes"]]:
        """Returns the ledger's G and C, plus this task's."""
        grams, cross = self.recall(ledger)
        present = np.unique(self.problem.labels)
        for rows, z in self.chunks():
            grams = self.kernels.add_gram(grams, z)
            targets = np.equal.outer(self.problem.labels[rows], present) * self.root_weights[:, rows, None]
            sums = self.tiling.columns(self.tiling.pad(targets, 1)).map(self.kernels.matmul, z.mT)
            cross[..., present] += sums.gather()
        return grams, cross

    def learn(self, ledger: Ledger, ridge: float, probes: Int[np.ndarray, " probes"]) -> dict[int, Fit]:
        """Adds the task to the ledger's G and C, and returns each view's W = (G + ridge I)^-1 C."""
        grams, cross = self.accumulate(ledger)
        for view, slot in {view: slot for slot, view in enumerate(self.views)}.items():  # a repeated view only once
            ledger[view] = Moments(_keep_gram(_select_view(grams, slot), view, ledger), cross[slot])
        factors = self.kernels.factorise(grams, float(ridge))  # a NumPy scalar would be compiled for separately
        placed = self.tiling.columns(cross).map(self.kernels.solve, factors)
        weights = placed.gather()
        held_out = [self._leave_one_out(factors, placed, probes[rows]) for rows in self.tiling.slices(len(probes))]
        fitted = np.einsum("vwc,vwc->vc", cross, weights)
        fits = map(Fit, weights, np.concatenate([weights[:, :0], *held_out], axis=1), fitted)
        return dict(zip(self.views, fits, strict=True))

    def mistakes(self, weights: Float[np.ndarray, "views width classes"]) -> Bool[np.ndarray, "views n"]:
        """Returns which of the task's samples each view gets wrong under these weights W."""
        answers = [scores.argmax(-1) for scores in self.scores(self.tiling.columns(weights))]
        return np.concatenate(answers, axis=1) != self.problem.labels

    def _leave_one_out(self, factors: Stack, weights: Columns, rows: np.ndarray) -> np.ndarray:
        """A sample's residual divided by one minus its leverage is its residual had it been left out."""
        z, root_weights = self._pool_groups(rows)
        targets = self.problem.targets(rows)
        scores = weights.map(self.kernels.matmul, z).gather()[:, : len(rows)] / root_weights[..., None]
        leverage = np.square(np.asarray(self.kernels.whiten(factors, z.mT))[..., : len(rows)]).sum(axis=1)
        return targets - (targets - scores) / np.maximum(1 - leverage, 1e-6)[..., None]

    def _pool_groups(self, rows: np.ndarray) -> tuple[Stack, Float[np.ndarray, "views rows"]]:
        """Some rows of Z and their root weights. Each stands for its whole group, as their mean with all its weight."""
        groups = self.problem.groups
        if groups is None or np.bincount(groups)[groups[rows]].max() == 1:
            z = self._project(rows) if self._cached_z is None or self.tiling.rows else self._cached_z[0][:, rows]
            return z, self.root_weights[:, rows]
        shares = np.equal.outer(groups[rows], groups) * self.root_weights[:, None]
        root_weights = np.linalg.norm(shares, axis=-1)
        shares = self.tiling.pad(shares / root_weights[..., None], 1)
        parts = (
            self.kernels.matmul(self.kernels.place(self.tiling.pad(shares[..., own], 2)), z) for own, z in self.chunks()
        )
        return functools.reduce(operator.add, parts), root_weights

    def _project(self, rows: np.ndarray | slice) -> Stack:
        features = self.tiling.pad(self.problem.features[rows], 0)
        scale = self.kernels.place(self.tiling.pad(self.root_weights[:, rows], 1))
        return self.kernels.project(features, self.projections, self.problem.activation, scale)


def _keep_gram(gram: Array, view: int, ledger: Ledger) -> Any:
    """A `Moments.gram`: the matrix on its device if the ledger has room there, and otherwise its packed triangle."""
    if isinstance(gram, jax.Array) and isinstance(ledger, ResidentLedger) and ledger.reserve(view, gram.nbytes):
        return DeviceGram(gram)
    return pack(np.asarray(gram))


def _select_view(stack: Stack, slot: int) -> Array:
    """One view's matrix, on its own device. Indexing a sharded array would send it to all."""
    if isinstance(stack, np.ndarray):
        return stack[slot]
    for shard in stack.addressable_shards:
        held = range(len(stack))[shard.index[0]]
        if slot in held:
            return shard.data[held.index(slot)]
    raise IndexError(slot)
