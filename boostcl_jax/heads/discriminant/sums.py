"""The sums of a linear discriminant, and how those of two sets of samples combine.

The within-class scatter S is the pooled covariance times its degrees of freedom. It is kept in place of the Gram matrix
G, since S = G - sum of n m m' would cancel in float32. When two groups become one class, S gains n1 n2 / (n1 + n2)
times the outer product of the gap between their means (Chan, Golub and LeVeque, 1979): a Gram update of one row.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.copies import Signatures
from boostcl_jax.heads.kernels import Kernels, pack, packed_size
from boostcl_jax.heads.tiling import Tiling
from boostcl_jax.runtime.arrays import padded


class Sums(NamedTuple):
    """All that the head keeps of its samples' vectors."""

    scatter: Float[np.ndarray, " packed"]  # S, the sum of (z - m)(z - m)' around each sample's class mean m
    totals: Float[np.ndarray, "classes width"]  # the sum of each class's vectors, in float64
    counts: Int[np.ndarray, " classes"]
    dropped: int = 0  # the degrees of freedom that dropped classes have left in S
    signatures: Signatures = Signatures()  # which tell near copies

    @property
    def means(self) -> Float[np.ndarray, "classes width"]:
        """Each class's mean, and zero for an empty one."""
        return self.totals / np.maximum(self.counts, 1)[:, None]

    @property
    def freedom(self) -> int:
        """The degrees of freedom of S: every sample but one of each class."""
        return int(np.maximum(self.counts - 1, 0).sum()) + self.dropped


def empty(width: int) -> Sums:
    """Returns the sums of no samples."""
    return Sums(np.zeros(packed_size(width), np.float32), np.zeros((0, width)), np.zeros(0, np.int64))


def accumulate(chunks: Iterable[tuple[np.ndarray, np.ndarray]], width: int, kernels: Kernels) -> Sums:
    """Returns the sums of some vectors, which come in chunks with their labels."""
    sums, scatter = empty(width), kernels.place(np.zeros((1, width, width), np.float32))
    for z, labels in chunks:
        counts, order = np.bincount(labels), np.argsort(labels, kind="stable")
        totals = np.zeros((len(counts), width))
        totals[counts > 0] = np.add.reduceat(z[order], (counts.cumsum() - counts)[counts > 0], dtype=np.float64)
        sums, chunk = _pad_classes(sums, Sums(sums.scatter, totals, counts))
        rows = np.vstack([z - chunk.means.astype(np.float32)[labels], _merge_rows(sums, chunk)], dtype=np.float32)
        scatter = Tiling.of(kernels).add_gram(scatter, rows)
        sums = sums._replace(totals=sums.totals + chunk.totals, counts=sums.counts + chunk.counts)
    return sums._replace(scatter=pack(np.asarray(scatter)[0]))


def add(one: Sums, other: Sums, kernels: Kernels) -> Sums:
    """Returns the sums of both sets of samples."""
    one, other = _pad_classes(one, other)
    scatter = one.scatter + other.scatter + _sum_outer_products(_merge_rows(one, other), kernels)
    signatures = one.signatures.add(other.signatures)
    return Sums(scatter, one.totals + other.totals, one.counts + other.counts, one.dropped + other.dropped, signatures)


def subtract(whole: Sums, part: Sums, kernels: Kernels) -> Sums:
    """Returns the sums that give `whole` when `part` is added."""
    whole, part = _pad_classes(whole, part)
    counts = whole.counts - part.counts
    if (counts < 0).any():
        raise ValueError("A class would have fewer than no samples.")
    totals = (whole.totals - part.totals) * (counts > 0)[:, None]
    rest = Sums(whole.scatter, totals, counts, whole.dropped - part.dropped, whole.signatures.subtract(part.signatures))
    if not rest.freedom:  # what is left is rounding
        return rest._replace(scatter=np.zeros_like(whole.scatter))
    return rest._replace(scatter=whole.scatter - part.scatter - _sum_outer_products(_merge_rows(rest, part), kernels))


def relabel(sums: Sums, labels: Int[np.ndarray, " classes"], kernels: Kernels) -> Sums:
    """Returns the sums with class c under `labels[c]`. A class of label -1 leaves only its share of S behind."""
    kept, classes = labels >= 0, int(labels.max(initial=-1)) + 1
    totals, counts = np.zeros((classes, sums.totals.shape[1])), np.zeros(classes, np.int64)
    np.add.at(totals, labels[kept], sums.totals[kept])
    np.add.at(counts, labels[kept], sums.counts[kept])
    dropped = sums.dropped + int(np.maximum(sums.counts[~kept] - 1, 0).sum())
    result = Sums(sums.scatter, totals, counts, dropped, sums.signatures.relabel(labels))
    joining = np.flatnonzero(kept)[sums.counts[kept] < counts[labels[kept]]]
    shifts = np.sqrt(sums.counts[joining, None]) * (sums.means[joining] - result.means[labels[joining]])
    return result._replace(scatter=sums.scatter + _sum_outer_products(shifts, kernels))


def subtract_dropped(
    sums: Sums,
    totals: Float[np.ndarray, "dropped width"],
    counts: Int[np.ndarray, " dropped"],
    part: Sums,
    kernels: Kernels,
) -> Sums:
    """Returns the sums without a `part` of the samples of dropped classes, which had these totals and counts."""
    whole = Sums(sums.scatter, totals, counts)
    whole = whole._replace(dropped=sums.freedom - whole.freedom)  # the kept classes are the dropped ones here
    rest = subtract(whole, part, kernels)
    return sums._replace(scatter=rest.scatter, dropped=sums.dropped + rest.freedom - whole.freedom)


def _pad_classes(*both: Sums) -> list[Sums]:
    classes = max(len(sums.counts) for sums in both)
    return [sums._replace(totals=padded(sums.totals, classes), counts=padded(sums.counts, classes)) for sums in both]


def _merge_rows(one: Sums, other: Sums) -> Float[np.ndarray, "shared width"]:
    """The rows whose outer products S gains when the classes of two sets become one."""
    shared = (one.counts > 0) & (other.counts > 0)
    first, second = one.counts[shared, None], other.counts[shared, None]
    return np.sqrt(first * second / (first + second)) * (one.totals[shared] / first - other.totals[shared] / second)


def _sum_outer_products(rows: Float[np.ndarray, "n width"], kernels: Kernels) -> Float[np.ndarray, " packed"]:
    width = rows.shape[1]
    if not len(rows):
        return np.zeros(packed_size(width), np.float32)
    zeros = kernels.place(np.zeros((1, width, width), np.float32))
    return pack(np.asarray(Tiling.of(kernels).add_gram(zeros, rows))[0])
