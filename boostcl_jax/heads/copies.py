"""Near copies: video frames, bursts and shifted crops, which look like many samples and say little more than one.

Two samples of a class are near copies if they are far closer than its samples usually are. A class that is mostly one
burst has no "usually", and so cannot be told from a class whose samples are all alike.

Distances are taken between signatures, which are short random projections of the features.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from boostcl_jax.heads import projection

LENGTH = 64  # of a signature
FEWEST_FEATURES = 96  # among fewer, distinct samples are often close, and a signature would give a sample away
USUAL = 0.6  # the quantile of a class's squared distances that two bursts reach, and a few outliers do not
NEAR = 0.16  # the share of that within which samples are copies
FEW_GROUPS = 3.5  # so few may as well be the looks of a varied class. Their samples are copies only within
VERY_NEAR = 0.06  # this share of the mean squared distance between samples of any classes
SURPLUS = 1.25  # a class with fewer samples than this for each distinct one is taken as it is
PROBES = 64  # the samples of a class whose distances stand for all
ROWS = 512  # whose distances to the rest of their class exist at once


class Signatures(NamedTuple):
    """The signatures of learned samples. One that was learned without a signature counts as distinct."""

    values: Float[np.ndarray, "n length"] = np.zeros((0, LENGTH), np.float32)
    labels: Int[np.ndarray, " n"] = np.zeros(0, np.int32)

    def add(self, other: "Signatures") -> "Signatures":
        """Returns those of both."""
        return Signatures(np.vstack([self.values, other.values]), np.append(self.labels, other.labels))

    def subtract(self, other: "Signatures") -> "Signatures":
        """Returns these without the nearest one of its class to each of the other's."""
        kept = np.ones(len(self.labels), bool)
        for rows in _split_by_label(self.labels):
            leaving = other.values[other.labels == self.labels[rows[0]]]
            for start in range(0, len(leaving), ROWS):
                for distances in _squared_distances(leaving[start : start + ROWS], self.values[rows]):
                    kept[rows[np.where(kept[rows], distances, np.inf).argmin()]] = False
        return Signatures(self.values[kept], self.labels[kept])

    def relabel(self, labels: Int[np.ndarray, " classes"]) -> "Signatures":
        """Returns them with class c under `labels[c]`, and without a class whose label is -1."""
        relabelled = labels[self.labels].astype(np.int32)
        return Signatures(self.values[relabelled >= 0], relabelled[relabelled >= 0])


def sign(features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Signatures:
    """Returns the samples' signatures, or none if they have too few features."""
    if features.shape[1] < FEWEST_FEATURES:
        return Signatures()
    matrix = projection.draw(0, 1, features.shape[1], LENGTH)[0]
    return Signatures(np.matmul(features, matrix, dtype=np.float32), labels.astype(np.int32))


def count_surplus(signatures: Signatures, classes: int) -> Int[np.ndarray, " classes"]:
    """Returns by how many each class's samples outnumber the distinct ones that they are worth.

    If a share p of all pairs are copies, each sample with itself included, they are worth 1 / p: their mean is then as
    precise as that of so many independent samples. It does not depend on their order.
    """
    surplus, spread = np.zeros(classes, np.int64), _measure_spread(signatures.values)
    for rows in _split_by_label(signatures.labels):
        radius, share = _probe_class(signatures.values[rows], spread)
        if radius is not None and share * len(rows) >= SURPLUS:
            surplus[signatures.labels[rows[0]]] = len(rows) - max(round(1 / share), 1)
    return surplus


def find_groups(features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Returns each sample's group, counted from 0: the samples of its class that a chain of near copies leads to."""
    signatures, first_rows = sign(features, labels), np.arange(len(labels))
    spread = _measure_spread(signatures.values)
    for rows in _split_by_label(signatures.labels):
        values = signatures.values[rows]
        radius, _ = _probe_class(values, spread)
        if radius is not None:
            first_rows[rows] = rows[_link_within(values, radius)]
    return np.unique(first_rows, return_inverse=True)[1]


def _split_by_label(labels: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return (rows for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(rows))


def _measure_spread(values: np.ndarray) -> float:
    """The mean squared distance between two samples."""
    return 2 * float(values.var(axis=0, dtype=np.float64).sum()) if len(values) else 0.0


def _probe_class(values: np.ndarray, spread: float) -> tuple[float | None, float]:
    """The squared distance up to which a class's samples are copies, if any are, and the share of pairs within it."""
    places = np.unique(np.linspace(0, len(values) - 1, PROBES).round().astype(int))
    probes = values[np.argsort(values[:, 0])[places]]
    distances = _squared_distances(probes, values)
    radius = NEAR * float(np.quantile(distances, USUAL))
    if len(values) > 2 * FEW_GROUPS and np.mean(distances <= 2 * radius) > 1 / FEW_GROUPS:
        radius = min(radius, VERY_NEAR * spread)
    near, beyond = np.count_nonzero(distances <= radius), np.count_nonzero(distances <= 2 * radius)
    # Among many distinct samples some are close by chance, but then many more are almost as close.
    stands_out = near - len(probes) > (beyond - near) / 2
    return radius if stands_out else None, near / distances.size


def _link_within(values: np.ndarray, radius: float) -> Int[np.ndarray, " n"]:
    """The first row of each row's connected component."""
    everyone = first_rows = np.arange(len(values))
    for start in range(0, len(values), ROWS):
        left, right = np.nonzero(_squared_distances(values[start : start + ROWS], values) <= radius)
        links = np.append(start + left, everyone), np.append(right, first_rows)
        graph = scipy.sparse.coo_array((np.ones(len(links[0]), bool), links), shape=(len(values),) * 2)
        _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
        first_rows = np.unique(components, return_index=True)[1][components]
    return first_rows


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    centre = others.mean(axis=0, dtype=np.float64)
    some, others = some - centre, others - centre
    squares = np.square(some).sum(axis=1)[:, None] + np.square(others).sum(axis=1)
    distances = squares - 2 * some @ others.T
    return np.where(distances > 1e-12 * squares, distances, 0)  # so that equal samples are at exactly 0
