"""Gram matrices that stay on an accelerator from one task to the next, as many as it has room for.

The next task then reads no disk, and the matrix is fetched and packed only by the thread that writes the checkpoint.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from boostcl_jax.heads.kernels import pack, packed_size, unpack
from boostcl_jax.runtime.context import Ledger, Moments


@dataclass(frozen=True)
class DeviceGram:
    """A Gram matrix on one device. As a `Moments.gram` it stands for the packed triangle, which `np.asarray` gives."""

    square: Float[jax.Array, "width width"]

    @property
    def nbytes(self) -> int:
        """The size of the triangle."""
        return self.square.dtype.itemsize * packed_size(len(self.square))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        square = self.square  # which would keep its fetched copy for as long as it lives, so a second handle fetches
        return pack(np.asarray(jax.make_array_from_single_device_arrays(square.shape, square.sharding, [square])))


def as_square(gram: Any, width: int) -> Any:
    """Returns a `Moments.gram` as a square matrix, where it lies."""
    return gram.square if isinstance(gram, DeviceGram) else unpack(gram, width)


def take_corner(gram: Any, width: int) -> Float[np.ndarray, " packed"]:
    """Returns the packed Gram matrix of the first `width` features of a `Moments.gram`."""
    return pack(np.asarray(gram.square[:width, :width])) if isinstance(gram, DeviceGram) else gram[: packed_size(width)]


@dataclass
class Residence:
    """What a run keeps on its devices. It serves one model, whose tasks must all succeed.

    Attributes:
        room: The bytes that are still free for that. They are counted as if all views lay on one device.
        kept: The moments, by stage and view.
    """

    room: float
    kept: dict[tuple[str, int], Moments] = field(default_factory=dict)


@dataclass(frozen=True)
class ResidentLedger:
    """A stage's `Ledger` that writes all moments to `stored`, and reads from there only those that it has not kept."""

    stored: Ledger
    residence: Residence
    stage: str

    def reserve(self, view: int, size: int) -> bool:
        """Returns whether the view's Gram matrix may stay on its device, and if so sets aside its `size` in bytes."""
        if (self.stage, view) in self.residence.kept:
            return True
        fits = size <= self.residence.room
        self.residence.room -= size * fits
        return fits

    def get(self, view: int, /) -> Moments | None:
        return self.residence.kept.get((self.stage, view)) or self.stored.get(view)

    def __setitem__(self, view: int, moments: Moments, /) -> None:
        self.stored[view] = moments
        if isinstance(moments.gram, DeviceGram):
            self.residence.kept[self.stage, view] = moments
        else:
            self.residence.kept.pop((self.stage, view), None)
