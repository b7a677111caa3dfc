"""Images that have been decoded once, kept small in a temporary file so that memory does not grow with their number."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from boostcl_jax.images.decoding import Decoded, ImageLike
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.images.views import Crop


class Spool(Sequence[ImageLike]):
    """Stands in for some images, wherever only one uncropped `view` looks at them. That view of them is unchanged.

    An image that has not been kept is given as it came. The file has no name, and goes with the spool or the process.
    """

    def __init__(self, images: Sequence[ImageLike], view: Crop) -> None:
        self._images, self._view, self._lock = images, view, threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        weakref.finalize(self, self._file.close)

    def keep(self, index: int, image: Image.Image) -> None:
        """Keeps a decoded image, or its view if that is smaller. A full disk only costs a second decoding."""
        small = image.width * image.height <= self._view.size**2
        pixels = np.asarray(image) if small else self._view(image, np.random.default_rng(0))
        with self._lock, contextlib.suppress(OSError):
            start = self._file.seek(0, os.SEEK_END)
            if self._file.write(pixels.tobytes()) == pixels.size:
                self._places[index] = start, pixels.shape

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyImages(self.__getitem__, np.arange(len(self))[index])
        if index not in self._places:
            return self._images[index]
        start, shape = self._places[index]
        pixels = np.empty(shape, np.uint8)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(pixels.data)
        return pixels.view(Decoded)
