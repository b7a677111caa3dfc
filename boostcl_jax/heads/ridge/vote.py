"""Ways to combine the scores of several views. Each returns scores whose argmax is its answer."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.runtime.arrays import Array

RULES = ("sum", "vote", "adaboost")
MOST_VIEWS = 24  # the vote's cost doubles with every view
OUT = -1e15  # the score of a column that is padding; finite, and so is the square of a sum of them
_BLOCK = 15  # views whose subset sums are held at once


def combine(
    scores: Float[Array, "views n classes"], alphas: Float[np.ndarray, " views"], rule: str, gamma: float
) -> Float[Array, "n classes"]:
    """Returns the alpha-weighted mean of the views' scores, ranked by a rule. JAX can trace it for one sample.

    Where a vote picks another class than the mean does, the two trade scores, so that the ranking follows the vote and
    stays on the scale of the mean.
    """
    traced = isinstance(scores, jax.core.Tracer)
    mean = _weighted_mean(scores, alphas) if traced else np.asarray(_weighted_mean(scores, alphas))
    if rule == "sum" or len(alphas) == 1:
        return mean
    if rule == "adaboost":
        winners = hard_vote(scores, alphas)
    elif traced:
        winners = _vote_exhaustively(scores, alphas, gamma)
    else:
        winners = subset_vote(scores, alphas, gamma)
    return _promote(mean, winners)


@jax.jit
def hard_vote(scores: Float[Array, "views n classes"], alphas: Float[Array, " views"]) -> Int[Array, " n"]:
    """Returns the winners of AdaBoost's vote: each view gives its alpha to its best class."""
    return _weighted_mean(jax.nn.one_hot(scores.argmax(-1), scores.shape[-1]), alphas).argmax(-1)


def subset_vote(
    scores: Float[Array, "views n classes"], alphas: Float[np.ndarray, " views"], gamma: float
) -> Int[np.ndarray, " n"]:
    """Returns the winners of BoostCL's vote, exactly.

    Views with some weight and a score of at least gamma take part, or all with weight if none has such
    a score. Every non-empty subset of them votes for the argmax of its weighted sum. The class with most
    votes wins, and the full sum breaks a tie.
    """
    leaders, settled, voters, rivals = map(np.array, _screen(scores, alphas, gamma))
    if not settled.all():
        scores = np.asarray(scores)
        for row in np.flatnonzero(~settled):
            views, classes = np.flatnonzero(voters[:, row]), np.flatnonzero(rivals[row])
            leaders[row] = classes[_count_votes(alphas[views, None] * scores[views, row][:, classes])]
    return leaders


@jax.jit
def _weighted_mean(scores: Array, alphas: Array) -> jax.Array:
    return jnp.sum(scores * (alphas / alphas.sum())[:, None, None], axis=0)


def _promote(mean: Float[Array, "n classes"], winners: Int[Array, " n"]) -> Array:
    """Swaps each row's best score with its winner's, and raises the winner clear of a tie."""
    xp, classes = mean.__array_namespace__(), np.arange(mean.shape[1])
    won, led = classes == xp.asarray(winners)[:, None], classes == mean.argmax(axis=1)[:, None]
    best, winning = mean.max(axis=1, keepdims=True), xp.where(won, mean, 0).sum(axis=1, keepdims=True)
    return xp.where(led, winning, xp.where(won, best + 1e-6 * (1 + abs(best)), mean))


def _find_voters(scores: Array, alphas: Array, gamma: float | Array) -> Bool[jax.Array, "views n"]:
    able = (alphas > 0)[:, None]
    confident = able & (scores.max(-1) >= gamma)
    return jnp.logical_or(confident, able & ~confident.any(0))


def _vote_exhaustively(scores: Float[Array, "views 1 classes"], alphas: np.ndarray, gamma: float) -> jax.Array:
    """`subset_vote` in shapes that do not depend on the scores: unless all voters agree, it tries every subset."""
    voting, scores = _find_voters(scores, alphas, gamma)[:, 0].astype(jnp.float32), scores[:, 0]
    weighted = scores * (voting * alphas)[:, None]
    total = weighted.sum(axis=0)

    def count_votes() -> jax.Array:
        subsets = np.float32(np.arange(1, 2 ** len(alphas))[:, None] >> np.arange(len(alphas)) & 1)
        only_voters = (subsets @ (1 - voting) < 0.5).astype(jnp.float32)
        votes = only_voters @ jax.nn.one_hot((subsets @ weighted).argmax(axis=1), len(total))
        return jnp.where(votes == votes.max(), total, -jnp.inf).argmax()

    dissent = voting @ (scores.argmax(axis=1) != total.argmax()).astype(jnp.float32)
    return jax.lax.cond(dissent > 0, count_votes, total.argmax)[None]


@jax.jit
def _screen(
    scores: Float[Array, "views n classes"], alphas: Float[Array, " views"], gamma: float
) -> tuple[Int[Array, " n"], Bool[Array, " n"], Bool[Array, "views n"], Bool[Array, "n classes"]]:
    """The full sum's leader, whether it provably wins, the views that vote and the classes that can win.

    A class that trails the leader in every view wins no subset. Against any other, with margins m, the
    leader loses at most exp(-(sum m)^2 / (2 sum m^2)) of the subsets (Hoeffding). If those shares add
    up to less than half, the leader has a majority. So it has against a single rival, since of each
    subset and its complement it wins at least one.
    """
    voters = _find_voters(scores, alphas, gamma)
    weighted = scores * (voters * alphas[:, None])[..., None]
    leaders = weighted.sum(0).argmax(-1)
    margins = jnp.take_along_axis(weighted, leaders[None, :, None], axis=-1) - weighted
    leading = jnp.arange(scores.shape[-1]) == leaders[:, None]
    rivals = ((margins <= 0) & voters[..., None]).any(0) & ~leading
    lead = margins.sum(0)
    losses = jnp.exp(-jnp.square(lead) / jnp.maximum(2 * jnp.square(margins).sum(0), 1e-30))
    unopposed = (rivals.sum(-1) <= 1) & ~(rivals & (lead <= 0)).any(-1)
    return leaders, unopposed | (jnp.sum(losses * rivals, -1) < 0.499), voters, rivals | leading


def _count_votes(weighted: Float[np.ndarray, "views classes"]) -> int:
    """The winner of one sample's vote, by going through the subsets."""
    beaten = (weighted[:, :, None] > weighted[:, None, :]).all(axis=0).any(axis=0)
    classes = np.flatnonzero(~beaten)
    weighted = weighted[:, classes]
    inner, outer = _subset_sums(weighted[:_BLOCK]), _subset_sums(weighted[_BLOCK:])
    votes = np.zeros(len(classes), np.int64)
    for offset in outer.T:
        sums = inner + offset[:, None]
        best, taken = sums.max(axis=0), np.zeros(inner.shape[1], bool)
        for index, row in enumerate(sums):  # argmax over a short first axis is slow in NumPy
            wins = (row == best) & ~taken
            votes[index] += np.count_nonzero(wins)
            taken |= wins
    votes[0] -= 1  # the empty subset
    return classes[np.argmax(np.where(votes == votes.max(), weighted.sum(axis=0), -np.inf))]


def _subset_sums(weighted: Float[np.ndarray, "views classes"]) -> Float[np.ndarray, "classes subsets"]:
    sums = np.zeros((weighted.shape[1], 2 ** len(weighted)), weighted.dtype)
    for view, scores in enumerate(weighted):
        np.add(sums[:, : 2**view], scores[:, None], out=sums[:, 2**view : 2 ** (view + 1)])
    return sums
