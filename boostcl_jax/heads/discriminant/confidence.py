"""Calibrates the discriminant from its sums alone: logit = scale * asinh(score / knee).

Evidence that was gathered as the samples arrived would depend on their order, and would outlive them. But the sums
say how an unseen sample will score. Its scores' noise is that of the learned samples, enlarged for the share of the
scatter that the whitening has fitted. Its own class's score is that class's length, less what the error of the class's
mean has added to it. The logits are a steady multiple of score / noise, and flatten towards one's own class's score.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from boostcl_jax.heads.discriminant.solution import Solution
from boostcl_jax.heads.discriminant.sums import Sums


class Constants(NamedTuple):
    """What `calibrate` does not derive. The defaults were fitted on validation images: 2 to 102 classes of 1 to 450."""

    slope: float = 2.55  # logits for a score of one deviation of the noise
    classes_power: float = -0.1  # the slope goes with this power of the number of classes,
    evenness_power: float = 0.28  # with this power of their sizes' geometric over their arithmetic mean,
    concentration_rate: float = 2.8  # and falls at this rate where a few classes have made the scatter
    knee: float = 0.45  # as a share of the score that a sample gets for its own class
    crowding_power: float = 0.4  # the knee goes with this power of how many classes share a direction
    least_signal: float = 0.1  # the least share of a class's squared length that is not put down to error
    prior_dimension: float = 2.0  # the effective dimension at which the sums count as much as the two priors
    prior_noise: float = 0.125  # as a share of the classes' mean length
    prior_signal: float = 0.5


FITTED = Constants()


class Curve(NamedTuple):
    """The function from a score to its logit."""

    scale: float
    knee: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Returns the logits of some scores."""
        return (self.scale * np.arcsinh(scores / self.knee)).astype(np.float32)


def calibrate(solution: Solution, sums: Sums, constants: Constants = FITTED) -> Curve:
    """Returns the curve for a solution of these sums."""
    lengths, classes, freedom = solution.lengths, len(sums.counts), max(sums.freedom, 1)
    fitted_share = solution.effective_dimension / freedom
    penalised = solution.penalty @ np.square(solution.directions / lengths).mean(axis=1)
    variance = max(1 - penalised, 0) / freedom / (1 - fitted_share) ** 2
    error = fitted_share / (1 - fitted_share) * (1 - 1 / classes) / (sums.counts * lengths**2)
    signal = np.clip(1 - error, constants.least_signal, 1)

    # Where the scatter says little, as with one sample in every class, cautious priors take over.
    trust = solution.effective_dimension / (solution.effective_dimension + constants.prior_dimension)
    noise = np.sqrt(trust * variance + (1 - trust) * (constants.prior_noise * lengths.mean()) ** 2)
    signal = trust * signal + (1 - trust) * constants.prior_signal

    # Classes in clusters are told apart at high scores, so there the curve must stay straight for longer.
    crowding = max(np.square(solution.products / np.outer(lengths, lengths)).sum() / classes, 1)
    knee = constants.knee * (signal * lengths).mean() * crowding**constants.crowding_power
    discount = _discount_imbalance(sums.counts, trust, constants)
    slope = constants.slope * classes**constants.classes_power * discount / noise
    return Curve(float(slope * knee), float(knee))


def _discount_imbalance(counts: Int[np.ndarray, " classes"], trust: float, constants: Constants) -> float:
    """A factor on the logits, which is near 1 for many classes of one size, and lower for small beside large ones."""
    sizes, freedoms = np.maximum(counts, 1), np.maximum(counts - 1, 0)
    # The samples of small classes are mistaken for those of large ones, with scores that look sure.
    evenness = np.exp(np.log(sizes).mean()) / sizes.mean()
    # A scatter that a few classes have made understates the others' noise, and so the errors of their means.
    concentration = np.square(freedoms / max(freedoms.sum(), 1)).sum()
    exponent = -constants.concentration_rate * trust**2 * concentration * (1 / sizes).mean()
    return float(evenness**constants.evenness_power * np.exp(exponent))
