"""Fits a linear head's column for a class that was alone in its task, where cross-entropy had no gradient."""

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.optimisation import layers

MARGIN = 5.0  # in logits


def fit_untrained_columns(
    out: layers.Dense, means: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]
) -> layers.Dense:
    """Returns `out`, with each column that is still zero fitted to the class means by least squares.

    It is to beat the best trained column by a margin at its own class's mean, and to lose by as much at the others.
    """
    kernel, bias = np.array(out["kernel"]), np.array(out["bias"])
    lone = np.flatnonzero(~kernel.any(axis=0))
    if not len(lone):
        return out
    trained = np.delete(means @ kernel + bias, lone, axis=1)
    best = trained.max(axis=1, keepdims=True) if trained.size else 0.0
    targets, centre = best + np.where(labels[:, None] == lone, MARGIN, -MARGIN), means.mean(axis=0)
    kernel[:, lone] = np.linalg.lstsq(means - centre, targets - targets.mean(axis=0), rcond=1e-2)[0]
    bias[lone] = targets.mean(axis=0) - centre @ kernel[:, lone]
    return {"kernel": kernel, "bias": bias}
