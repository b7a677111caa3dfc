"""The linear algebra that the ridge and discriminant heads need, and the packed form in which a Gram matrix rests.

`xla` implements it for every device and `blas` for the CPU, where XLA has no symmetric update. Every
array has a leading view axis. Of a symmetric matrix, only the lower triangle is ever read.
"""

from typing import Any, Protocol

import numpy as np
import scipy
from jaxtyping import Float

from boostcl_jax.heads import blas, xla
from boostcl_jax.runtime import devices

Stack = Any
"""An array with a leading view axis, wherever its kernels keep it."""


class Kernels(Protocol):
    """A module that does the heads' float32 linear algebra."""

    def place(self, array: Float[np.ndarray, "views ..."]) -> Stack:
        """Returns the array where, and in the form in which, these kernels work on it."""

    def project(
        self, features: Float[np.ndarray, "n dim"], projections: Stack | None, activation: str, scale: Stack
    ) -> Stack:
        """Returns Z = a(features U), each row times its `scale` [views, n]. Without U, Z is the scaled features."""

    def add_gram(self, grams: Stack, z: Stack) -> Stack:
        """Returns G + Z'Z, and consumes `grams`."""

    def factorise(self, grams: Stack, diagonal: Float[np.ndarray, " width"] | float) -> Stack:
        """Returns the Cholesky factor L of G + diag(diagonal), or NaN where there is none, and consumes `grams`.

        A feature far larger than the rest has larger rounding errors too, so no entry gains less than `OWN_ROUNDING`.
        """

    def solve(self, factors: Stack, rhs: Stack) -> Stack:
        """Returns (L L')^-1 rhs."""

    def whiten(self, factors: Stack, rhs: Stack, transpose: bool = False) -> Stack:
        """Returns L^-1 rhs, or with `transpose` L'^-1 rhs."""

    def matmul(self, left: Stack, right: Stack) -> Stack:
        """Returns each view's matrix product."""


KERNELS: dict[str, Kernels] = {"blas": blas, "xla": xla}


def choose_kernels(name: str, side_by_side: bool = False) -> Kernels:
    """Returns the kernels of this name. "auto" is BLAS on a CPU, unless views are to run `side_by_side`."""
    if name != "auto":
        return KERNELS[name]
    return blas if devices.on_cpu() and not side_by_side else xla


def rounding_floor(width: int) -> float:
    """Returns the share of its diagonal that, added to a float32 Gram matrix, outweighs its rounding errors.

    Each entry is off by about epsilon times itself. Where the samples look alike, the errors line up, and their norm
    comes near epsilon times the trace: a Cholesky factorisation then fails at one times that, and at four times agrees
    with float64. In a narrow matrix the errors' random part, which grows with the root of the width, is the larger.
    """
    return float(np.finfo(np.float32).eps * max(4 * width, 16 * np.sqrt(width)))


def packed_size(width: int) -> int:
    """Returns the number of entries in a triangle of a square matrix, with the diagonal."""
    return width * (width + 1) // 2


def pack(gram: Float[np.ndarray, "width width"]) -> Float[np.ndarray, " packed"]:
    """Returns the lower triangle, row after row. To Fortran, that is the upper one, column after column."""
    return scipy.linalg.get_lapack_funcs("trttp", [gram])(gram.T, uplo="U")[0]


def unpack(triangle: Float[np.ndarray, " packed"], width: int) -> Float[np.ndarray, "{width} {width}"]:
    """Returns the matrix with this packed lower triangle, and zeros above it."""
    return scipy.linalg.get_lapack_funcs("tpttr", [triangle])(width, triangle, uplo="U")[0].T
