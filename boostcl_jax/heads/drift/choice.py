"""Chooses among solutions of the same sums, by the mistakes that each is expected to make on unseen samples.

Held-back samples would show only the latest task's classes. The sums show every class, and say how an unseen sample
will score, with the two corrections that `discriminant.confidence` describes.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from boostcl_jax.heads.discriminant.confidence import SOME_CLASSES
from boostcl_jax.heads.discriminant.solution import Solution

TAILS = 1.3  # widens the scores' noise, whose tails are heavier than a normal's
MARGIN = 0.9  # a rival must expect under this share of the first's mistakes; a closer one could be the worse in truth


def choose_solution(solutions: Iterator[Solution]) -> Solution:
    """Returns the solution with the fewest expected mistakes, but the first unless another is clearly better."""
    chosen, to_beat = next(solutions), None
    only_copies = chosen.effective_dimension < 1
    if len(chosen.counts) < 2 or chosen.freedom < len(chosen.counts) or only_copies:
        return chosen
    for rival in solutions:
        if to_beat is None:  # a lone solution needs no estimate
            to_beat = log_mistakes(chosen) + np.log(MARGIN)
        mistakes = log_mistakes(rival)
        if mistakes < to_beat:
            chosen, to_beat = rival, mistakes
    return chosen


def log_mistakes(solution: Solution) -> float:
    """Returns the log of the number of wrong classes that outscore an unseen sample's own, in the mean over classes."""
    classes = min(len(solution.counts), SOME_CLASSES)
    lengths, counts = solution.lengths[:classes], solution.counts[:classes]
    products = solution.products(np.arange(classes))[:, :classes]
    fitted_share = solution.effective_dimension / solution.freedom
    directions, same = solution.directions[:, :classes] / lengths, np.eye(classes, dtype=bool)
    errors = fitted_share / (1 - fitted_share) * (same - 1 / classes) / np.maximum(counts, 1)[:, None]
    means = (products - errors) / lengths  # of each class's samples, in each class's score
    scatter = products / np.outer(lengths, lengths) - directions.T @ (solution.penalty[:, None] * directions)
    covariance = scatter / solution.freedom / (1 - fitted_share) ** 2  # of the scores
    margins = means.diagonal()[:, None] - means
    variances = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    chances = scipy.special.log_ndtr(-margins / (TAILS * np.sqrt(np.maximum(variances, 1e-30))))
    return float(scipy.special.logsumexp(chances[~same]) - np.log(classes))
