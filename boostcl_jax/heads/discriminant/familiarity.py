"""Tells a sample of no known class, and makes the answer on it unsure.

A sample of a class scores about what `confidence.expect` says for it, and lies at about the expected distance from
it. One from elsewhere may score high too, but then lies far off. With u and v for a sample's score and distance over
the expected ones, the chance f that it is of any class, and its probabilities, are

    f / (1 - f) = the largest over the classes of  odds * u ** score_power * v ** distance_power
    p = f * softmax(logits * v ** flattening_power) + (1 - f) / classes

The order of the classes stays, and so does the label.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from boostcl_jax.heads.discriminant.confidence import Constants, Curve, Expectation, calibrate, expect
from boostcl_jax.heads.discriminant.solution import Solution
from boostcl_jax.heads.kernels import Kernels
from boostcl_jax.runtime.arrays import Array

SKETCH = 128  # random directions of the whitened space, which give a distance to about 6%
LEAST_FAMILIAR = 0.01  # so that float32 keeps the order of the classes
MOST_SCORE = 2.0  # the largest u that counts, so that no score makes up for any distance
FLATTENED = (0.5, 3.0)  # the range of v within which it bends the logits
TINY = 1e-30


class Familiarity(NamedTuple):
    """What tells an unfamiliar sample. It is empty in a model of an earlier release, which then doubts nothing."""

    sketch: Float[np.ndarray, "width sketch"] = np.zeros((0, 0), np.float32)  # whitens, in expected distances
    places: Float[np.ndarray, "classes sketch"] = np.zeros((0, 0), np.float32)  # of the classes, in the sketch
    own_scores: Float[np.ndarray, " classes"] = np.zeros(0, np.float32)


def blank(width: int, classes: int) -> Familiarity:
    """Returns zeros in the shapes that `describe` gives."""
    return Familiarity(*(np.zeros(shape, np.float32) for shape in [(width, SKETCH), (classes, SKETCH), classes]))


def describe(
    solution: Solution, expected: Expectation, weights: Float[np.ndarray, "width classes"], kernels: Kernels
) -> Familiarity:
    """Returns the familiarity of a head whose scores are (z - centre) `weights`."""
    signs = np.random.RandomState(0).choice([-1, 1], (len(weights), SKETCH)) / SKETCH**0.5
    signs = kernels.place(signs.astype(np.float32)[None])
    sketch = np.asarray(kernels.whiten(solution.factor, signs, transpose=True))[0]  # x' sketch = (L^-1 x)' signs
    sketch = (sketch / expected.distance).astype(np.float32)
    places = (expected.signal[:, None] * solution.offsets).astype(np.float32)
    return Familiarity(sketch, places @ sketch, np.maximum(np.einsum("cw,wc->c", places, weights), TINY))


def prepare_prediction(
    solution: Solution, kernels: Kernels
) -> tuple[Float[np.ndarray, "width classes"], Curve, Familiarity]:
    """Returns a solution's weights, which give scores in units of the knee, its curve and its familiarity.

    They hold NaN if the solution does, which is the caller's to report.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        expected = expect(solution)
        curve = calibrate(expected)
        weights = (solution.directions / (solution.lengths * curve.knee)).astype(np.float32)
        return weights, curve, describe(solution, expected, weights, kernels)


def compare(
    familiarity: Familiarity, centred: Float[Array, "n width"], weights: Float[np.ndarray, "width classes"]
) -> tuple[Float[Any, "n classes"], Float[Any, "n classes"]]:
    """Returns log u and log v of each sample and class, in NumPy or in JAX as the samples are."""
    xp, (sketch, places, own_scores) = centred.__array_namespace__(), familiarity
    sketched = centred.astype(float) @ sketch  # in float32, its rounding would depend on its place among the rows
    squares = (
        xp.square(sketched).sum(axis=1, keepdims=True)
        - 2 * sketched @ places.T
        + np.square(places).sum(axis=1, dtype=float)
    )
    scores = xp.log(xp.maximum(centred @ weights, TINY)) - np.log(own_scores)
    return xp.minimum(scores, float(np.log(MOST_SCORE))), xp.log(xp.clip(squares, 1e-4, 1 / TINY)) / 2


def scale_logits(probabilities: Float[Array, "n classes"], factor: Array | float) -> Float[Any, "n classes"]:
    """Returns the probabilities that their logits give when multiplied by a factor."""
    xp = probabilities.__array_namespace__()
    powers = xp.exp(xp.log(xp.maximum(probabilities, TINY)) * factor)
    return powers / powers.sum(axis=1, keepdims=True)


def discount(
    probabilities: Float[Array, "n classes"],
    log_scores: Float[Array, "n classes"],
    log_distances: Float[Array, "n classes"],
    constants: Constants,
) -> Float[Any, "n classes"]:
    """Returns p, from the softmax of the logits and from what `compare` gives."""
    xp = probabilities.__array_namespace__()
    nearest = xp.clip(log_distances.min(axis=1, keepdims=True), *np.log(FLATTENED).tolist())
    flattened = scale_logits(probabilities, xp.exp(constants.flattening_power * nearest))
    log_odds = constants.familiar_odds + constants.score_power * log_scores + constants.distance_power * log_distances
    unknown = (1 - LEAST_FAMILIAR) * (1 - xp.tanh(log_odds.max(axis=1, keepdims=True).astype(float) / 2)) / 2
    return (1 - unknown) * flattened + unknown / probabilities.shape[1]
