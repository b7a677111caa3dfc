"""Chooses the images to label, by kernel herding that is weighted towards those that the model doubts.

An image x is covered to the degree max k(x, p) over the labelled and the picked images p, where k is a Gaussian kernel
on class tokens of length 1. Each pick is the image that adds most to the sum of doubt(x) * coverage(x). With equal
doubts that is MaxHerding (Bae, Noh and Sutherland, 2024). scripts/compare_labelling.py measures it.
"""

import heapq

import numpy as np
from jaxtyping import Float, Int

POOL = 4096  # images that stand for a larger pile, so that time grows only linearly with it
PICKS_A_POOL = 1024
LEAST_DOUBT = 1e-3  # so that a pile of which the model is sure is still covered
# Two images are near copies below this share of the pile's median squared distance. On eight datasets, that is about
# the least distance between images of two classes.
NEAR = 0.06
PROBES = 256  # images whose distances stand for all
ROUNDING = 1e-5  # of a squared distance in float32


def measure_doubt(probabilities: Float[np.ndarray, "n classes"]) -> Float[np.ndarray, " n"]:
    """Returns 1 less the margin between the two likeliest classes. It is about 1 for an image of no known class."""
    if probabilities.shape[1] < 2:
        return np.ones(len(probabilities))
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def choose(
    tokens: Float[np.ndarray, "n dim"],
    doubts: Float[np.ndarray, " n"],
    labelled: Float[np.ndarray, "labelled dim"],
    count: int,
) -> list[int]:
    """Returns the rows to label, the most useful first. They are fewer than `count` if only near copies are left.

    Args:
        tokens: The class token of each image in the pile.
        doubts: How much each matters, from 0 to 1.
        labelled: The class tokens of the images that have labels already.
        count: How many to choose.
    """
    if not len(tokens):
        return []
    tokens, weights, rng = _normalise(tokens), np.maximum(doubts, LEAST_DOUBT), np.random.RandomState(0)
    probes = tokens[rng.permutation(len(tokens))[:PROBES]]
    radius = max(NEAR * float(np.median(_squared_distances(probes, probes))), ROUNDING)
    gaps, picks = _measure_gaps(tokens, _normalise(labelled)), list[int]()
    while len(picks) < count and (gaps > radius).any():
        pool, pool_weights = _draw_pool(weights * (gaps > radius), rng)
        wanted = min(count - len(picks), PICKS_A_POOL)
        found = pool[_herd(tokens[pool], pool_weights, gaps[pool], radius, wanted)]
        picks += found.tolist()
        gaps = np.minimum(gaps, _measure_gaps(tokens, tokens[found]))
    return picks


def _draw_pool(
    weights: Float[np.ndarray, " n"], rng: np.random.RandomState
) -> tuple[Int[np.ndarray, " pool"], Float[np.ndarray, " pool"]]:
    """At most about `POOL` rows, drawn by weight, and the weights with which they stand for all rows."""
    chances = np.minimum(POOL * weights / weights.sum(), 1) if np.count_nonzero(weights) > POOL else np.sign(weights)
    rows = np.flatnonzero(rng.random_sample(len(weights)) < chances)
    return rows, (weights[rows] / chances[rows]).astype(np.float32)


def _herd(tokens: np.ndarray, weights: np.ndarray, gaps: np.ndarray, radius: float, count: int) -> list[int]:
    """Greedy picks. A row's gain only ever falls, so it is computed anew only when the row is first in the queue."""
    kernel, coverage = np.exp(-_squared_distances(tokens, tokens)), np.exp(-gaps)
    queue, picks = [(-np.inf, row) for row in range(len(tokens))], list[int]()
    while queue and len(picks) < count:
        _, row = heapq.heappop(queue)
        if picks and coverage[row] > np.exp(-radius):  # a near copy of a pick
            continue
        entry = (-float(np.maximum(kernel[row] - coverage, 0) @ weights), row)
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            picks.append(row)
            coverage = np.maximum(coverage, kernel[row])
    return picks


def _measure_gaps(tokens: np.ndarray, others: np.ndarray) -> Float[np.ndarray, " n"]:
    """The squared distance from each token to the nearest of the others, which is infinite if there is none."""
    gaps = np.empty(len(tokens), np.float32)
    for start in range(0, len(tokens), PROBES):
        rows = slice(start, start + PROBES)
        gaps[rows] = _squared_distances(tokens[rows], others).min(axis=1, initial=np.inf)
    return gaps


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return 2 - 2 * (some @ others.T)


def _normalise(tokens: np.ndarray) -> np.ndarray:
    return (tokens / np.linalg.norm(tokens, axis=1, keepdims=True)).astype(np.float32)
