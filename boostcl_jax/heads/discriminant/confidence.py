"""Calibrates the discriminant from its sums alone: logit = scale * asinh(score / knee).

Evidence that was gathered as the samples arrived would depend on their order, and would outlive them. But the sums
say how an unseen sample will score. Its scores' noise is that of the learned samples, enlarged for the share of the
scatter that the whitening has fitted. Its own class's score is that class's length, less what the error of the class's
mean has added to it. The logits are a steady multiple of score / noise, and flatten towards one's own class's score.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.discriminant.solution import Solution

# Where the scatter says little, as with one sample in every class, cautious guesses take over.
PRIOR_DIMENSION = 2.0  # the effective dimension at which the sums count as much as the guesses
PRIOR_NOISE = 0.125  # as a share of the classes' mean length
PRIOR_DISTANCE = 0.8  # likewise
PRIOR_SIGNAL = 0.5
LEAST_SIGNAL = 0.1
SOME_CLASSES = 512  # whose crowding stands for that of all


class Constants(NamedTuple):
    """What the sums do not tell. scripts/fit_confidence.py fits them."""

    slope: float = 1.56  # logits for a score of one deviation of the noise
    classes_power: float = -0.03  # the slope goes with this power of the number of classes,
    crowding_power: float = 0.45  # with this power of how many classes share a direction,
    size_power: float = -0.08  # with this power of their mean size,
    evenness_power: float = 0.08  # with this power of the evenness of their sizes,
    concentration_rate: float = 2.64  # and falls at this rate where a few classes have made the scatter,
    fewness_rate: float = 1.67  # and at this rate with the mean of 1 / size ** 2
    knee: float = 0.68  # as a share of the score that a sample gets for its own class, among 100 classes,
    knee_power: float = -0.72  # and it goes with this power of their number
    familiar_odds: float = 9.06  # the log odds that a sample is of a class, if it scores and lies as expected
    score_power: float = 5.46  # those odds go with this power of its score over the expected one,
    distance_power: float = -6.19  # and with this power of its distance over the expected one
    flattening_power: float = -1.82  # the logits go with this power of that ratio


FITTED = Constants()


class Expectation(NamedTuple):
    """What the sums say of an unseen sample of a known class. Scores and distances are those of the whitened space."""

    signal: Float[np.ndarray, " classes"]  # the share of each class's length that its samples score
    own_score: float  # the mean of those scores
    noise: float  # the deviation of a score
    distance: float  # from the class
    crowding: float  # how many classes share a class's direction, itself included
    trust: float  # the weight of the sums against the guesses
    counts: Int[np.ndarray, " classes"]


class Curve(NamedTuple):
    """The function from a score to its logit."""

    scale: float
    knee: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Returns the logits of some scores."""
        return (self.scale * np.arcsinh(scores / self.knee)).astype(np.float32)


def expect(solution: Solution) -> Expectation:
    """Returns what a solution's sums say of unseen samples."""
    lengths, classes, freedom = solution.lengths, len(solution.counts), max(solution.freedom, 1)
    fitted_share = solution.effective_dimension / freedom
    leverage = fitted_share / (1 - fitted_share)  # an unseen sample's squared distance from its class's true mean
    penalised = solution.penalty @ np.square(solution.directions / lengths).mean(axis=1)
    variance = max(1 - penalised, 0) / freedom / (1 - fitted_share) ** 2
    signal = np.clip(1 - leverage * (1 - 1 / classes) / (solution.counts * lengths**2), LEAST_SIGNAL, 1)

    trust = solution.effective_dimension / (solution.effective_dimension + PRIOR_DIMENSION)
    noise = np.sqrt(trust * variance + (1 - trust) * (PRIOR_NOISE * lengths.mean()) ** 2)
    distance = np.sqrt(leverage + ((1 - trust) ** 2 * PRIOR_DISTANCE * lengths.mean()) ** 2)
    signal = trust * signal + (1 - trust) * PRIOR_SIGNAL

    some = np.argsort(lengths)[:: -(-classes // SOME_CLASSES)]
    cosines = solution.products(some) / np.outer(lengths[some], lengths)
    crowding = max(np.square(cosines).sum() / len(some), 1)
    return Expectation(signal, (signal * lengths).mean(), noise, distance, crowding, trust, solution.counts)


def calibrate(expected: Expectation, constants: Constants = FITTED) -> Curve:
    """Returns the curve under which the scores' softmax is about as sure as it is right."""
    classes = len(expected.counts)
    knee = constants.knee * (classes / 100) ** constants.knee_power * expected.own_score
    # Crowded classes share much of their scores' noise, which then cancels between them.
    slope = constants.slope * classes**constants.classes_power * expected.crowding**constants.crowding_power
    slope /= expected.noise
    return Curve(float(slope * _discount_sizes(expected.counts, expected.trust, constants) * knee), float(knee))


def measure_evenness(counts: Int[np.ndarray, " classes"]) -> float:
    """Returns the geometric over the arithmetic mean of the classes' sizes, which is 1 if they are equal."""
    sizes = np.maximum(counts, 1)
    return float(np.exp(np.log(sizes).mean()) / sizes.mean())


def _discount_sizes(counts: Int[np.ndarray, " classes"], trust: float, constants: Constants) -> float:
    """A factor on the logits, for the sizes of the classes."""
    sizes, freedoms = np.maximum(counts, 1), np.maximum(counts - 1, 0)
    # The samples of small classes are mistaken for those of large ones, with scores that look sure.
    evenness = measure_evenness(counts)
    # A scatter that a few classes have made understates the others' noise, and so the errors of their means.
    concentration = trust**2 * np.square(freedoms / max(freedoms.sum(), 1)).sum() * (1 / sizes).mean()
    # Two or three samples may be far from typical of their class, and the sums cannot tell.
    fewness = trust**2 * np.square(1 / sizes).mean()
    exponent = constants.concentration_rate * concentration + constants.fewness_rate * fewness
    size = evenness * sizes.mean()
    return float(size**constants.size_power * evenness**constants.evenness_power * np.exp(-exponent))
