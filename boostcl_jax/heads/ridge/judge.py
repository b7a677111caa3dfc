"""A small discriminant that tells a ridge head when to be unsure. It needs only the sums that the head keeps anyway.

The first view's G and C hold the scatter and the class means of its features, and a corner of them holds those of a
narrower view. Unlike the ridge head's own calibration, the discriminant knows every class, not just the latest task's.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.defaults import DISCRIMINANT_SHRINKAGE
from boostcl_jax.heads import blas, calibration, copies
from boostcl_jax.heads.discriminant import confidence, familiarity, solution
from boostcl_jax.heads.discriminant.familiarity import Familiarity
from boostcl_jax.heads.discriminant.sums import Sums
from boostcl_jax.heads.kernels import pack, rounding_floor
from boostcl_jax.runtime.arrays import Array, padded

WIDTH = 1024  # the most random features that it reads

# Chosen on validation images, as two points to interpolate between.
SHARPENING = (10, 100), (1.3, 1.0)  # of the logits, by classes, as doubt makes known samples too unsure
SAY = (0.7, 0.95), (0.9, 0.3)  # the judge's share in the confidence, by the evenness of the classes' sizes


class Judge(NamedTuple):
    """The discriminant. It is empty in a model of an earlier release."""

    weights: Float[np.ndarray, "width classes"] = np.zeros((0, 0), np.float32)
    centre: Float[np.ndarray, " width"] = np.zeros(0, np.float32)
    scale: Float[np.ndarray, ""] = np.zeros((), np.float32)
    familiarity: Familiarity = Familiarity()


class Census(NamedTuple):
    """What the judge must know of the samples behind G and C."""

    masses: Float[np.ndarray, " classes"] = np.zeros(0)  # each class's total sample weight
    signatures: copies.Signatures = copies.Signatures()

    def add(
        self, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"], weights: Float[np.ndarray, " n"]
    ) -> "Census":
        """Returns the census with a task's samples."""
        added = np.bincount(labels, weights, len(self.masses))
        return Census(padded(self.masses, len(added)) + added, self.signatures.add(copies.sign(features, labels)))


def blank(width: int, classes: int) -> Judge:
    """Returns a judge of zeros, which has the shapes of a solved one."""
    weights, centre, scale = (np.zeros(shape, np.float32) for shape in [(width, classes), width, ()])
    return Judge(weights, centre, scale, familiarity.blank(width, classes))


def solve(
    gram: Float[np.ndarray, "width width"],
    cross: Float[np.ndarray, "width classes"],
    counts: Int[np.ndarray, " classes"],
    census: Census,
) -> Judge:
    """Returns the judge of a corner of G, whose lower triangle is read, and of C. It holds NaN if there is none."""
    masses, surplus = census.masses, copies.count_surplus(census.signatures, len(counts))
    means = cross.T.astype(np.float64) / masses[:, None]
    scatter = gram - (masses * means.T) @ means
    scatter[np.diag_indices_from(scatter)] += rounding_floor(len(gram)) * gram.diagonal()  # as the difference cancels
    sums = Sums(pack(scatter * counts.sum() / masses.sum()).astype(np.float32), counts[:, None] * means, counts)
    with np.errstate(invalid="ignore", over="ignore"):
        found = solution.solve(sums, surplus, [solution.Part(len(gram), 1)], DISCRIMINANT_SHRINKAGE, blas)
    weights, curve, described = familiarity.prepare_prediction(found, blas)
    return Judge(weights, found.centre.astype(np.float32), np.asarray(curve.scale, np.float32), described)


def unless_failed(judge: Judge) -> Judge:
    """Returns the judge, or an empty one if it has no solution.

    That can happen if an earlier release weighed the samples by class, as it did not keep the total weights.
    """
    return judge if all(np.isfinite(array).all() for array in jax.tree.leaves(judge)) else Judge()


def discount(
    judge: Judge,
    z: Float[Array, "n width"],
    probabilities: Float[Array, "n classes"],
    counts: Int[np.ndarray, " classes"],
) -> Float[Any, "n classes"]:
    """Returns the ridge head's probabilities, with a confidence between its own and the judge's in the same label."""
    xp, centred = z.__array_namespace__(), z - judge.centre
    ratios = familiarity.compare(judge.familiarity, centred, judge.weights)
    sharpened = familiarity.scale_logits(probabilities, float(np.interp(len(counts), *SHARPENING)))
    own = familiarity.discount(sharpened, *ratios, confidence.FITTED)
    second = calibration.probabilities(None, judge.scale * xp.arcsinh(centred @ judge.weights))
    second = familiarity.discount(second, *ratios, confidence.FITTED)

    top, even = own.max(axis=1, keepdims=True), 1 / len(counts)
    is_top, say = own == top, float(np.interp(confidence.measure_evenness(counts), *SAY))
    opinion = xp.maximum(xp.where(is_top, second, 0).max(axis=1, keepdims=True), even)
    change = say * (opinion - top)
    # A step towards the label alone, or towards even probabilities, keeps the order of the classes.
    surer = (is_top / is_top.sum(axis=1, keepdims=True) - own) / xp.maximum(1 - top, familiarity.TINY)
    less_sure = (own - even) / xp.maximum(top - even, familiarity.TINY)
    return own + change * xp.where(change > 0, surer, less_sure)
