"""Ridge regression on random features, as one view (RanPAC's head) or several boosted ones (BoostCL's)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax import defaults
from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads import copies, projection, xla
from boostcl_jax.heads.kernels import KERNELS, choose_kernels, packed_size, unpack
from boostcl_jax.heads.protocol import DoubtingHead, Footprint, HeldOut, Scorer, TraceableHead
from boostcl_jax.heads.ridge import boosting, judge, regulariser, schedule, vote
from boostcl_jax.heads.ridge.judge import Census, Judge
from boostcl_jax.heads.ridge.resident import take_corner
from boostcl_jax.heads.ridge.views import Problem
from boostcl_jax.heads.sampling import add_counts, choose_probes, class_gains, class_weights, equalising_gains
from boostcl_jax.heads.settings import check_amount, check_choice, check_count
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, bucket, pad_rows, padded
from boostcl_jax.runtime.context import Ledger, Moments
from boostcl_jax.runtime.hosts import ALONE, Hosts

ROWS = 512  # samples scored at once
CPU_ROWS = (32, 128, 256)  # a CPU computes only this many if they suffice, so that a lone image stays cheap
LEAST_COUNT = 8  # a smaller class gets the gain of one of this size


class RidgeState(NamedTuple):
    """What a ridge head has learned, apart from the Gram matrices in its ledger."""

    weights: Float[np.ndarray, "views width classes"]  # W
    alphas: Float[np.ndarray, "tasks views"]  # each view's say in the vote, as boosting measured it in each task
    ridges: Float[np.ndarray, " tasks"]  # the lambda of each task's solve
    ridge_evidence: Float[np.ndarray, ""]  # the samples that lambda has been chosen from
    counts: Int[np.ndarray, " classes"]
    class_mass: Float[np.ndarray, ""]  # a class's total sample weight, if samples were weighed by class; else 0
    mean_diagonal: Float[np.ndarray, ""]  # of the Gram matrices, for the floor of lambda
    checksum: Float[np.ndarray, " views"]  # of the projections
    memory: Census = Census()
    judge: Judge = Judge()


@dataclass(frozen=True)
class Ridge(DoubtingHead, TraceableHead):
    """Ridge regressions from random features to one-hot labels, boosted by SAMME.

    With Z = a(X U) for a view's Gaussian U, and sample weights w that rise with the previous view's mistakes:

        G += Z' diag(w) Z        C += Z' diag(w) Y        W = (G + lambda I)^-1 C

    One view at a given lambda equals a ridge regression on all samples so far, and is the head of RanPAC (McDonnell et
    al., 2023). Several are that of Tran et al., "Boosting Multiple Views for Pretrained-based Continual Learning".

    Attributes:
        views: The number of regressions, K.
        width: The number of random features in a view, d'. With 0, views use the features themselves.
        shrinkage: The share of the paper's boosting step that a view takes. 0 does not boost.
        ridge: Lambda. None lets the `procedure` choose it. It is never lower than a float32 Gram matrix can bear.
        activation: The function a: "relu", "leaky_relu", "gelu", or "softplus" for the paper's x + 100 softplus(x).
        combine: The views' weighted "sum", BoostCL's "vote" over their subsets, or the hard vote of "adaboost".
        gamma: The score that a view must reach to take part in the "vote".
        balance: Whether to keep small classes from vanishing beside large ones.
        schedule: "sequential", "batched" or "auto". The results are the same.
        kernels: "blas", "xla" or "auto". The results are the same.
        seed: Seeds the projections.
        hosts: This process's place among those that share out the views.
        procedure: "paper" takes lambda, the balance and the boosting step from the latest task, which must be large
            enough to speak for all. "sums" takes them from all that has been learned, so tasks may have any size.
    """

    views: int = defaults.RANPAC_HEAD.views
    width: int = defaults.RANPAC_HEAD.width
    shrinkage: float = defaults.SHRINKAGE
    ridge: float | None = None
    activation: str = defaults.ACTIVATION
    combine: str = "sum"
    gamma: float = defaults.GAMMA
    balance: bool = False
    schedule: str = "auto"
    kernels: str = "auto"
    seed: int = 0
    hosts: Hosts = ALONE
    procedure: str = "paper"

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, projection.ACTIVATIONS)
        check_choice("combine", self.combine, vote.RULES)
        check_choice("schedule", self.schedule, ("auto", *boosting.SCHEDULES))
        check_choice("kernels", self.kernels, ("auto", *KERNELS))
        check_choice("procedure", self.procedure, defaults.PROCEDURES)
        check_count("views", self.views, 1)
        check_count("width", self.width, 0)
        check_amount("shrinkage", self.shrinkage)
        check_amount("ridge", self.ridge or 0)
        if self.combine == "vote" and self.views > vote.MOST_VIEWS:
            raise UserError(
                f"The vote goes through all subsets of the views and takes {vote.MOST_VIEWS} at most, "
                f"not {self.views}. Use fewer, or combine them by 'sum'."
            )

    def init(self, dim: int) -> RidgeState:
        zero = np.zeros(())
        return RidgeState(
            weights=np.zeros((self.views, self.width or dim, 0), np.float32),
            alphas=np.zeros((0, self.views)),
            ridges=np.zeros(0),
            ridge_evidence=zero,
            counts=np.zeros(0, np.int64),
            class_mass=zero,
            mean_diagonal=zero,
            checksum=np.zeros(self.views, np.float32),
        )

    def update(
        self, state: RidgeState, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"], ledger: Ledger
    ) -> tuple[RidgeState, HeldOut]:
        """Learns one task, and writes each view's new moments to the ledger."""
        features = np.ascontiguousarray(features, np.float32)
        recent = self._recall_errors(state, len(labels))
        state, weights = self._count_task(state, features, labels)
        sizes = schedule.Sizes(len(labels), state.weights.shape[1], self.views)
        order = schedule.resolve(self.schedule, sizes, self.hosts, measure=self.kernels != "blas")
        projections = self._draw_projections(state, features.shape[1])
        kernels = choose_kernels(self.kernels, order == "batched")
        groups = copies.find_groups(features, labels)
        problem = Problem(features, labels, len(state.counts), projections, self.activation, kernels, groups)
        state = state._replace(judge=self._solve_judge(state, problem, weights, ledger))
        ridge, evidence = self._choose_ridge(state, problem, weights, ledger)

        probes = self.probes(labels)
        plan = boosting.Plan(self.views, self.shrinkage, ridge, weights, probes, self.hosts, recent)
        (solved, held_out, fitted), alphas = boosting.learn(order, problem, plan, ledger)
        if not np.isfinite(solved).all():
            raise NumericalError(f"The ridge solve gave NaN at lambda {ridge:.3g}. Try a larger head.ridge.")
        gains = self._choose_gains(state, fitted)[..., None, :]
        solved *= gains
        held_out *= gains

        state = state._replace(
            weights=solved,
            alphas=np.vstack([state.alphas, alphas]),
            ridges=np.append(state.ridges, ridge),
            ridge_evidence=np.asarray(evidence),
            checksum=state.checksum if projections is None else projection.checksum(projections),
        )
        return state, HeldOut(np.average(held_out, axis=0, weights=voting_weights(state)), labels[probes])

    def apply(self, state: RidgeState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: RidgeState) -> Scorer:
        weights, alphas, classes = _place_weights(state), voting_weights(state), len(state.counts)

        def score(features: np.ndarray) -> np.ndarray:
            combined: list[Array] = [np.zeros((0, classes), np.float32)]
            for rows, scores in self._score_blocks(state, weights, features):
                combined.append(vote.combine(scores, alphas, self.combine, self.gamma)[:rows, :classes])
            return np.concatenate(combined)

        return score

    def trace(self, state: RidgeState, features: jax.Array) -> Array:
        projections = self._draw_projections(state, features.shape[1])
        views = zip([None] * self.views if projections is None else projections, state.weights, strict=True)
        scores = jnp.stack([xla.regress(features, matrix, weights, self.activation) for matrix, weights in views])
        return vote.combine(scores, voting_weights(state), self.combine, self.gamma)

    def discount(
        self, state: RidgeState, features: Float[Array, "n dim"], probabilities: Float[Array, "n classes"]
    ) -> Float[Any, "n classes"]:
        width = len(state.judge.centre)
        if not width:
            return probabilities
        rows, projections = pad_rows(features), self._draw_projections(state, features.shape[1])
        z = rows[:, :width]
        if projections is not None:
            z = projection.ACTIVATIONS[self.activation].function(rows @ projections[0, :, :width])
        z = features.__array_namespace__().asarray(z)
        return judge.discount(state.judge, z, pad_rows(probabilities), state.counts)[: len(features)]

    def acquaint(self, state: RidgeState, ledger: Ledger) -> RidgeState:
        gram, cross = cast(Moments, ledger.get(0))
        width = min(self.width, judge.WIDTH) or len(cross)
        corner = unpack(take_corner(gram, width), width), cross[:width]
        found = judge.solve(*corner, state.counts, self._recall_census(state))
        return state._replace(judge=judge.unless_failed(found))

    def view_scores(
        self, state: RidgeState, features: Float[np.ndarray, "n dim"]
    ) -> Iterator[tuple[int, Float[Array, "views rows columns"]]]:
        """Yields each view's scores, block by block, with the number of a block's rows that are not padding.

        Columns beyond the classes are padding too, and hold `vote.OUT`.
        """
        return self._score_blocks(state, _place_weights(state), features)

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " probes"]:
        return choose_probes(labels, self.seed)

    def class_sizes(self, state: RidgeState) -> Int[np.ndarray, " classes"] | None:
        return state.counts if self.procedure == "sums" else None

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        sizes = schedule.Sizes(samples, self.width or dim, self.views)
        weights = 4 * self.views * sizes.width * classes
        order = schedule.resolve(self.schedule, sizes, self.hosts)
        on_devices = choose_kernels(self.kernels, order == "batched") is xla
        return Footprint(
            device=schedule.device_bytes(order, sizes, dim, jax.local_device_count() * self.hosts.count) * on_devices,
            resident=weights + 4 * self.views * dim * self.width,
            memory=schedule.host_bytes(self.schedule, sizes, self.hosts)
            + 3 * weights
            + 8 * self.views * dim * self.width,
            state=weights,
            ledger=weights + 4 * self.views * packed_size(sizes.width),
        )

    def _count_task(self, state: RidgeState, features: np.ndarray, labels: np.ndarray) -> tuple[RidgeState, np.ndarray]:
        """The state with this task in its counts and totals, and the samples' weights in the first view."""
        counts = add_counts(state.counts, labels)
        mass, weights = float(state.class_mass) if self.balance else 0.0, np.ones(len(labels))
        # Weights cannot be taken out of a Gram matrix, so a head that has used them goes on with them.
        if self.balance and (mass or self.procedure == "paper"):
            mass = mass or (state.counts.mean() if len(state.counts) else len(labels) / len(np.unique(labels)))
            weights = class_weights(labels, counts, mass)
        energy = float(weights @ projection.mean_square(features, self.activation if self.width else None))
        if not energy < np.finfo(np.float32).max:
            raise NumericalError("The features are NaN, or too large for a float32 Gram matrix.")
        total = np.asarray(state.mean_diagonal + energy)
        census = self._recall_census(state).add(features, labels, weights)
        return state._replace(counts=counts, class_mass=np.asarray(mass), mean_diagonal=total, memory=census), weights

    def _recall_census(self, state: RidgeState) -> Census:
        """The state's census. An earlier release kept none, and each of its classes is taken to have come at once."""
        if len(state.memory.masses):
            return state.memory
        return Census(np.full(len(state.counts), state.class_mass) if state.class_mass else state.counts.astype(float))

    def _solve_judge(self, state: RidgeState, problem: Problem, weights: np.ndarray, ledger: Ledger) -> Judge:
        """The judge of the ledger's sums and the task's. The leading host owns the first view, and solves."""
        width = min(self.width, judge.WIDTH) or problem.width
        found = judge.blank(width, problem.classes)
        if self.hosts.leads:
            corner = regulariser.accumulate_corner(problem, weights, ledger, width)
            found = judge.solve(*corner, state.counts, state.memory)
        return judge.unless_failed(self.hosts.broadcast(found))

    def _recall_errors(self, state: RidgeState, samples: int) -> boosting.Recent | None:
        if self.procedure == "paper" or not len(state.counts):
            return None
        return boosting.recent(state.alphas[-1], state.counts, samples)

    def _choose_gains(self, state: RidgeState, fitted: Float[np.ndarray, "views classes"]) -> np.ndarray:
        """The factors for each class's scores."""
        if state.class_mass:
            # The full gain of a few one-sample classes would cost all the others many points.
            return class_gains(state.counts if self.procedure == "paper" else np.maximum(state.counts, LEAST_COUNT))
        if self.balance:
            return equalising_gains(fitted, state.counts)
        if self.procedure == "sums" and self.views > 1 and self.shrinkage:
            # Much of boosting's gain is in raising hard classes above easy ones, which it cannot do across tasks.
            return equalising_gains(fitted, state.counts, keep_sizes=True)
        return np.ones(len(state.counts), np.float32)

    def _choose_ridge(
        self, state: RidgeState, problem: Problem, weights: np.ndarray, ledger: Ledger
    ) -> tuple[float, float]:
        """This task's lambda, and the number of samples behind it."""
        least = max(regulariser.floor(float(state.mean_diagonal), problem.width), 1e-8)
        gain = projection.ACTIVATIONS[self.activation].gain if self.width else 1.0
        samples, evidence = len(weights), float(state.ridge_evidence)
        if self.ridge is not None:
            return max(gain**2 * self.ridge, least), evidence
        if self.procedure == "sums":
            seen = int(state.counts.sum())
            total = float(state.class_mass) * problem.classes or seen
            choice = functools.partial(regulariser.maximise_evidence, problem, weights, ledger, seen, total)
            return max(regulariser.choose_on_leader(choice, self.hosts), least), float(seen)
        if not regulariser.can_choose(problem.labels):
            last = state.ridges[-1] if len(state.ridges) else regulariser.guess(state.mean_diagonal, problem)
            return max(last, least), evidence
        choice = functools.partial(regulariser.choose, problem, weights, least=least, gain=gain, seed=self.seed)
        ridge = regulariser.choose_on_leader(choice, self.hosts)
        if self.balance and evidence:  # a small task must not decide for all the classes before it
            ridge = np.exp(np.average(np.log([state.ridges[-1], ridge]), weights=[evidence, samples]))
        return max(ridge, least), evidence + samples

    def _draw_projections(self, state: RidgeState, dim: int) -> np.ndarray | None:
        if not self.width:
            return None
        projections = projection.draw(self.seed, self.views, dim, self.width)
        if len(state.ridges):
            projection.verify(projections, state.checksum)
        return projections

    def _score_blocks(self, state: RidgeState, weights: jax.Array, features: np.ndarray) -> Iterator[tuple[int, Array]]:
        projections = None
        if self._draw_projections(state, features.shape[1]) is not None:
            projections = projection.on_device(self.seed, self.views, features.shape[1], self.width)
        for start in range(0, len(features), ROWS):
            block = np.asarray(features[start : start + ROWS], np.float32)
            sizes = len(block), len(state.counts)
            scores = _score_block(padded(block, ROWS), projections, weights, *sizes, self.activation)
            yield from _split_for_vote(len(block), scores)


def voting_weights(state: RidgeState) -> Float[np.ndarray, " views"]:
    """Returns each view's mean alpha over the tasks, or equal weights if all are zero."""
    alphas = state.alphas.mean(axis=0).astype(np.float32)
    return alphas if alphas.any() else np.ones_like(alphas)


def _place_weights(state: RidgeState) -> Float[jax.Array, "views width columns"]:
    return jax.device_put(padded(state.weights, bucket(len(state.counts), xla.LANES), axis=-1))


def _split_for_vote(samples: int, scores: jax.Array) -> list[tuple[int, Array]]:
    """A CPU votes on a few rows at a time, which stay in its cache, and skips those that are all padding."""
    if not devices.on_cpu():
        return [(samples, scores)]
    whole, step = np.asarray(scores), CPU_ROWS[0]
    return [(min(step, samples - start), whole[:, start : start + step]) for start in range(0, samples, step)]


@functools.partial(jax.jit, static_argnames="activation")
def _score_block(
    features: jax.Array, projections: jax.Array | None, weights: jax.Array, samples: int, classes: int, activation: str
) -> jax.Array:
    """One program for any number of samples up to `ROWS`, and of classes up to the weights' columns."""

    def score_first_rows(rows: int) -> jax.Array:
        scores = jax.lax.map(
            lambda view: xla.regress(features[:rows], view[0], view[1], activation), (projections, weights)
        )
        return jnp.pad(scores, [(0, 0), (0, len(features) - rows), (0, 0)])

    sizes = [*(rows for rows in CPU_ROWS if rows < len(features) and devices.on_cpu()), len(features)]
    scores = jax.lax.switch(
        jnp.sum(samples > np.array(sizes)), [functools.partial(score_first_rows, rows) for rows in sizes]
    )
    # A row of padding keeps one class. If all tied there, it would be the vote's worst case.
    running = jnp.where(jnp.arange(len(features)) < samples, classes, 1)
    return jnp.where(jnp.arange(weights.shape[-1]) < running[:, None], scores, vote.OUT)
