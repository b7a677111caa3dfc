"""How much each of a task's samples counts, and which ones are scored as if left out."""

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.runtime.arrays import padded

PROBES = 400  # each costs a ridge view as much as learning one more sample

# Chosen on validation images:
SHORTFALL = 4  # the size at which a class's unseen samples score half of what its learned ones do
LEAST_UNFITTED = 0.4  # bounds what `equalising_gains` gives back to a large class


def add_counts(counts: Int[np.ndarray, " known"], labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " classes"]:
    """Returns the number of samples in each class, once these labels have joined the `counts` so far."""
    added = np.bincount(labels, minlength=len(counts))
    return padded(counts, len(added)) + added


def class_weights(
    labels: Int[np.ndarray, " n"], counts: Int[np.ndarray, " classes"], class_mass: float
) -> Float[np.ndarray, " n"]:
    """Returns sample weights that give each new class the same total.

    What a Gram matrix has absorbed cannot be reweighted. So further samples of a known class get the
    weight that all of its samples would have now, and the class's total grows, but only logarithmically.
    """
    return class_mass / counts[labels]


def class_gains(counts: Int[np.ndarray, " classes"]) -> Float[np.ndarray, " classes"]:
    """Returns factors for the scores of classes that were learned under `class_weights`; 1 for the largest.

    However much they weigh, a few samples are fitted too closely, and unseen ones of their class score low.
    The shortfall is taken to be n / (n + SHORTFALL).
    """
    gains = 1 + SHORTFALL / np.maximum(counts, 1)
    return (gains / gains.min()).astype(np.float32)


def equalising_gains(
    fitted: Float[np.ndarray, "views classes"], counts: Int[np.ndarray, " classes"], keep_sizes: bool = False
) -> Float[np.ndarray, "views classes"]:
    """Returns factors that put the scores of classes of any size on one scale, without any sample weights.

    A class's column of W is (G + lambda I)^-1 c, where c is the sum of its samples. Divided by the root of `fitted`,
    which is c'(G + lambda I)^-1 c, it has unit length in the whitened space. A large class whitens its own direction
    away, by the share fitted / count, and part of that is given back.
    With `keep_sizes` the length is the root of the class's count, so that only hard and easy classes are evened out.
    """
    lengths = np.sqrt(np.maximum(fitted, 0) * np.sqrt(np.maximum(1 - fitted / np.maximum(counts, 1), LEAST_UNFITTED)))
    lengths /= np.sqrt(np.maximum(counts, 1)) if keep_sizes else 1
    longest = lengths.max(axis=1, keepdims=True)
    return np.divide(longest, lengths, out=np.ones_like(lengths), where=lengths > 1e-6 * longest).astype(np.float32)


def choose_probes(labels: Int[np.ndarray, " n"], seed: int) -> Int[np.ndarray, " probes"]:
    """Returns a seeded sample that takes from the classes in turn, so that small ones are heard."""
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    wanted = max(PROBES, np.count_nonzero(turn == 0))
    return np.sort(by_class[np.argsort(turn, kind="stable")[:wanted]])
