"""`Kernels` as in-place BLAS and LAPACK calls, for the CPU.

Fortran reads a row-major matrix as its transpose, so our lower triangles are its upper ones and
nothing is copied. Products go through SciPy: NumPy's BLAS has a second pool of threads, and the
two would fight over the cores.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float

from boostcl_jax.heads.projection import ACTIVATIONS
from boostcl_jax.heads.settings import OWN_ROUNDING


def place(array: np.ndarray) -> np.ndarray:
    """Returns the array as row-major float32."""
    return np.ascontiguousarray(array, np.float32)


def matmul(
    left: Float[np.ndarray, "views n k"], right: Float[np.ndarray, "views k m"]
) -> Float[np.ndarray, "views n m"]:
    """Returns each view's matrix product."""
    products = np.empty((len(right), left.shape[-2], right.shape[-1]), np.float32)
    for product, a, b in zip(products, left, right, strict=True):
        (first, flip_first), (second, flip_second) = _column_major(b.T), _column_major(a.T)
        scipy.linalg.blas.sgemm(1.0, first, second, 0.0, product.T, flip_first, flip_second, overwrite_c=True)
    return products


def project(
    features: Float[np.ndarray, "n dim"],
    projections: Float[np.ndarray, "views dim width"] | None,
    activation: str,
    scale: Float[np.ndarray, "views n"],
) -> Float[np.ndarray, "views n width"]:
    """Returns Z = a(features U), each row times its `scale`. Without U, Z is the scaled features."""
    if projections is None:
        return features * scale[..., None]
    if activation == "relu":  # commutes with a positive scale, which is cheaper on the narrow side
        z = matmul(features * scale[..., None], projections)
        return np.maximum(z, 0, out=z)
    z = matmul(np.broadcast_to(features, (len(scale), *features.shape)), projections)
    return np.multiply(np.asarray(ACTIVATIONS[activation].function(jnp.asarray(z))), scale[..., None], out=z)


def add_gram(
    grams: Float[np.ndarray, "views width width"], z: Float[np.ndarray, "views n width"]
) -> Float[np.ndarray, "views width width"]:
    """Returns G + Z'Z in the lower triangles of `grams`."""
    for gram, rows in zip(grams, z, strict=True):
        matrix, flip = _column_major(rows.T)
        scipy.linalg.blas.ssyrk(1.0, matrix, 1.0, gram.T, trans=flip, lower=False, overwrite_c=True)
    return grams


def factorise(
    grams: Float[np.ndarray, "views width width"], diagonal: np.ndarray | float
) -> Float[np.ndarray, "views width width"]:
    """Returns the Cholesky factors of G + diag(diagonal) in the place of `grams`, and NaN where there is none."""
    for gram in grams:
        gram[np.diag_indices_from(gram)] += np.maximum(diagonal, OWN_ROUNDING * gram.diagonal())
        _, failed = scipy.linalg.lapack.spotrf(gram.T, lower=False, clean=False, overwrite_a=True)
        if failed:
            gram.fill(np.nan)
    return grams


def whiten(
    factors: Float[np.ndarray, "views width width"],
    rhs: Float[np.ndarray, "views width columns"],
    transpose: bool = False,
) -> Float[np.ndarray, "views width columns"]:
    """Returns L^-1 rhs, or with `transpose` L'^-1 rhs."""
    return _per_view(
        lambda factor, b: scipy.linalg.blas.strsm(1.0, factor.T, b, lower=False, trans_a=not transpose), factors, rhs
    )


def solve(
    factors: Float[np.ndarray, "views width width"], rhs: Float[np.ndarray, "views width columns"]
) -> Float[np.ndarray, "views width columns"]:
    """Returns (L L')^-1 rhs."""
    return _per_view(lambda factor, b: scipy.linalg.lapack.spotrs(factor.T, b, lower=False)[0], factors, rhs)


def _per_view(function: Callable[..., np.ndarray], *stacks: np.ndarray) -> np.ndarray:
    results = [function(*matrices) for matrices in zip(*stacks, strict=True)]
    return results[0][None] if len(results) == 1 else np.stack(results)


def _column_major(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """The matrix or its transpose, whichever Fortran can read in place, and whether it is the transpose."""
    return (matrix, False) if matrix.flags.f_contiguous else (matrix.T, True)
