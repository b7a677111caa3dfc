"""Samples and classes, cut into tiles of one shape, so that XLA compiles a head's kernels once for all tasks.

A tile is filled up with zeros, which add nothing to a sum and are cut off a result. BLAS compiles nothing, so for it
arrays stay whole.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from boostcl_jax.heads import xla
from boostcl_jax.heads.kernels import Kernels, Stack
from boostcl_jax.runtime.arrays import padded

ROWS = 512  # enough for a Gram update to be bound by arithmetic, and not by reading and writing the matrix
COLUMNS = xla.LANES


class Columns(NamedTuple):
    """A matrix for each view with `size` columns, as tiles that lie where the kernels work on them."""

    tiles: list[Stack]
    size: int

    def map(self, function: Callable[..., Stack], *first: Stack) -> "Columns":
        """Returns `function(*first, tile)` of each tile. The function must treat each column by itself."""
        return Columns([function(*first, tile) for tile in self.tiles], self.size)

    def add(self, other: "Columns") -> "Columns":
        """Returns the sum of both."""
        return Columns([mine + theirs for mine, theirs in zip(self.tiles, other.tiles, strict=True)], self.size)

    def gather(self) -> Float[np.ndarray, "views rows size"]:
        """Returns the whole matrices, on the host."""
        tiles = [np.asarray(tile) for tile in self.tiles]
        return (tiles[0] if len(tiles) == 1 else np.concatenate(tiles, axis=-1))[..., : self.size]


@dataclass(frozen=True)
class Tiling:
    """How arrays are cut for some kernels.

    Attributes:
        kernels: What works on the tiles.
        rows: The samples in a tile. With 0, nothing is cut or filled up.
    """

    kernels: Kernels
    rows: int = 0

    @classmethod
    def of(cls, kernels: Kernels) -> "Tiling":
        """Returns the tiling that suits these kernels."""
        return cls(kernels, ROWS if kernels is xla else 0)

    def slices(self, samples: int, most: int = sys.maxsize) -> list[slice]:
        """Returns the rows of each tile, of which there are `most` at the most."""
        step = min(self.rows or most, most)
        return [slice(start, min(start + step, samples)) for start in range(0, samples, step)]

    def pad(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Returns one tile's samples, which lie along `axis`, filled up with zeros."""
        return padded(array, self.rows, axis) if self.rows else array

    def columns(self, matrices: Float[np.ndarray, "views rows size"]) -> Columns:
        """Returns matrices with a column for each class as `Columns`."""
        size, matrices = matrices.shape[-1], np.asarray(matrices, np.float32)
        if not self.rows:
            return Columns([self.kernels.place(matrices)], size)
        tiles = (matrices[..., start : start + COLUMNS] for start in range(0, max(size, 1), COLUMNS))
        return Columns([self.kernels.place(padded(tile, COLUMNS, axis=-1)) for tile in tiles], size)

    def add_gram(self, gram: Stack, z: Float[np.ndarray, "n width"]) -> Stack:
        """Returns G + Z'Z for a single view, and consumes `gram`."""
        return functools.reduce(self.kernels.add_gram, (tile for _, tile in self._place_rows(z)), gram)

    def map_rows(
        self, function: Callable[[Stack], np.ndarray], z: Float[np.ndarray, "n width"]
    ) -> Float[np.ndarray, "n ..."]:
        """Returns `function` of a single view's samples. It gets [1, rows, width], and gives a result for each row."""
        results = [function(tile)[0, :count] for count, tile in self._place_rows(z)]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def product(self, z: Float[np.ndarray, "n width"], right: Columns) -> Float[np.ndarray, "n size"]:
        """Returns Z times the matrix of a single view."""
        return self.map_rows(lambda tile: right.map(self.kernels.matmul, tile).gather(), z)

    def _place_rows(self, z: np.ndarray) -> Iterator[tuple[int, Stack]]:
        for rows in self.slices(len(z)):
            yield len(z[rows]), self.kernels.place(self.pad(np.asarray(z[rows], np.float32), 0)[None])
