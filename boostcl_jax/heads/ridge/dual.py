"""Systems with an equation for each sample: (Z Z' + D) X = R for a diagonal D.

They are held and solved tile by tile. So no compiled shape depends on the number of samples, and a task of a new size
does not compile a new Cholesky factorisation.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boostcl_jax.heads.kernels import Kernels, Stack
from boostcl_jax.heads.tiling import Columns, Tiling

Triangle = list[list[Stack]]
"""The tiles of a symmetric matrix, row by row, up to the diagonal."""


def inner_products(kernels: Kernels, tiles: Sequence[Stack]) -> Triangle:
    """Returns Z Z', from the tiles [views, width, rows] of Z'."""
    triangle = []
    for number, tile in enumerate(tiles):
        views, _, rows = tile.shape
        own = kernels.add_gram(kernels.place(np.zeros((views, rows, rows), np.float32)), tile)
        triangle.append([*(kernels.matmul(tile.mT, earlier) for earlier in tiles[:number]), own])
    return triangle


def solve(
    tiling: Tiling,
    triangle: Triangle,
    slices: Sequence[slice],
    diagonal: Float[np.ndarray, " n"],
    rhs: Float[np.ndarray, "n classes"],
) -> list[Columns]:
    """Returns the tiles of X for a single view, or NaN where the system has no Cholesky factor.

    Args:
        tiling: How the samples are cut.
        triangle: Z Z'. It is left as it is.
        slices: The samples of each tile.
        diagonal: D.
        rhs: R.
    """
    kernels, matrix = tiling.kernels, [list(row) for row in triangle]
    for pivot, rows in enumerate(slices):  # Cholesky's steps: the pivot's tile becomes a factor, and those below stay
        own = tiling.pad(diagonal[rows].astype(np.float32), 0)
        own[rows.stop - rows.start :] = 1  # a row of padding gets the equation x = 0
        factor = matrix[pivot][pivot] = kernels.factorise(matrix[pivot][pivot].copy(), own)
        whitened = {i: kernels.whiten(factor, matrix[i][pivot].mT) for i in range(pivot + 1, len(matrix))}
        for i, left in whitened.items():
            for j in range(pivot + 1, i + 1):
                matrix[i][j] = matrix[i][j] - kernels.matmul(left.mT, whitened[j])

    sides = [tiling.columns(tiling.pad(rhs[rows], 0)[None]).tiles for rows in slices]
    solved = [_substitute(kernels, matrix, list(column)) for column in zip(*sides, strict=True)]
    return [Columns(list(tiles), rhs.shape[1]) for tiles in zip(*solved, strict=True)]


def _substitute(kernels: Kernels, matrix: Triangle, sides: list[Stack]) -> list[Stack]:
    """Eliminates downwards, and then solves upwards."""
    last = len(matrix) - 1
    for pivot in range(last):
        partial = kernels.solve(matrix[pivot][pivot], sides[pivot])
        for i in range(pivot + 1, last + 1):
            sides[i] = sides[i] - kernels.matmul(matrix[i][pivot], partial)
    for pivot in range(last, -1, -1):
        for i in range(pivot + 1, last + 1):
            sides[pivot] = sides[pivot] - kernels.matmul(matrix[i][pivot].mT, sides[i])
        sides[pivot] = kernels.solve(matrix[pivot][pivot], sides[pivot])
    return sides
