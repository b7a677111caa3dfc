"""Which of several solutions will tell unseen samples apart best, by the sums alone.

Held-back samples would show only the latest task's classes. The sums show every class, and say how an unseen sample
will score, with the two corrections that `confidence` describes.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from boostcl_jax.heads.discriminant.solution import Solution
from boostcl_jax.heads.discriminant.sums import Sums

TAILS = 1.3  # widens the scores' noise, whose tails are heavier than a normal's
CLEARLY = 0.9  # of the first solution's mistakes. On validation images, a nearer rival could be the worse one


def best(solutions: Iterator[Solution], sums: Sums) -> Solution:
    """Returns the solution with the fewest expected mistakes, but the first unless another is clearly better."""
    chosen, bar = next(solutions), None
    if len(sums.counts) < 2 or sums.freedom < len(sums.counts) or chosen.fitted < 1:  # the last: mere copies
        return chosen
    for other in solutions:
        if bar is None:  # a lone solution needs no estimate
            bar = log_mistakes(chosen, sums) + np.log(CLEARLY)
        if (mistakes := log_mistakes(other, sums)) < bar:
            chosen, bar = other, mistakes
    return chosen


def log_mistakes(solution: Solution, sums: Sums) -> float:
    """Returns the log of the number of wrong classes that outscore an unseen sample's own, in the mean over classes."""
    lengths, classes, share = solution.lengths, len(sums.counts), solution.fitted / sums.freedom
    directions, same = solution.directions / lengths, np.eye(classes, dtype=bool)
    errors = share / (1 - share) * (same - 1 / classes) / np.maximum(sums.counts, 1)[:, None]
    means = (solution.products - errors) / lengths  # of each class's samples, in each class's score
    scatter = solution.products / np.outer(lengths, lengths) - directions.T @ (solution.penalty[:, None] * directions)
    covariance = scatter / sums.freedom / (1 - share) ** 2
    margins = means.diagonal()[:, None] - means
    variances = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    chances = scipy.special.log_ndtr(-margins / (TAILS * np.sqrt(np.maximum(variances, 1e-30))))
    return float(scipy.special.logsumexp(chances[~same]) - np.log(classes))
