"""Makes up for the part of an old class's drift that the images of other classes cannot show.

Each step turns a class in some direction that nothing shows, so its samples score less along its mapped mean than those
of a new class do along theirs. Its squared drift is the sum of the squared sizes of those steps. There is one for each
class that was known after the last step, and a class without one counts as zero.
"""

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.runtime.arrays import padded


def dilute_drift(
    squared_drift: Float[np.ndarray, " rows"], before: Int[np.ndarray, " known"], after: Int[np.ndarray, " classes"]
) -> Float[np.ndarray, " rows"]:
    """Returns the squared drift once new samples have taken the classes' counts from `before` to `after`."""
    old_share = padded(before, len(after)) / np.maximum(after, 1)
    return squared_drift * np.square(old_share[: len(squared_drift)], dtype=np.float32)


def score_gains(squared_drift: Float[np.ndarray, " rows"], classes: int) -> Float[np.ndarray, " classes"]:
    """Returns the factor on each class's scores: about 1 / cosine between its mapped and its true direction."""
    return np.sqrt(1 + padded(squared_drift, classes))
