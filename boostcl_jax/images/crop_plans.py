"""The host's half of a view that the devices finish: the pixels to send, and what to do with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from boostcl_jax.images import bicubic
from boostcl_jax.images.distortions import Distorted
from boostcl_jax.images.rendering import Edits
from boostcl_jax.images.views import Crop, Framing, Transform, resample
from boostcl_jax.runtime.arrays import bucket, padded

_SMALLEST_CANVAS = 32


class Sketch(NamedTuple):
    """One image on its way to a view."""

    pixels: UInt8[np.ndarray, "height width 3"]  # no larger than the view
    framing: Framing
    distortion: tuple[float, ...]  # the numbers of a `Distortion`, if the view has one


class Sketcher(NamedTuple):
    """One of our transforms, taken apart. It draws the choices that the transform itself would draw."""

    crop: Crop
    distorted: Distorted | None = None

    @classmethod
    def of(cls, view: Transform) -> "Sketcher | None":
        """Returns a transform's parts, or None for any other function, which only the host can run."""
        if isinstance(view, Distorted) and isinstance(view.view, Crop):
            return cls(view.view, view)
        return cls(view) if isinstance(view, Crop) else None

    def __call__(self, image: Image.Image | np.ndarray, rng: np.random.Generator) -> Sketch:
        """Returns an image's sketch. One that is larger than the view is resized here, and cannot be an array."""
        size, (width, height) = self.crop.size, sides(image)
        framing, numbers = self.crop.draw(width, height, rng), tuple[float, ...]()
        if isinstance(image, Image.Image) and max(width, height) > size:
            image, framing = resample(image, framing.box, size), framing._replace(box=(0, 0, size, size))
        if self.distorted:
            jittered, kinds, factors, *rest = self.distorted.draw(size, rng)
            numbers = (jittered, *kinds, *factors, *rest)
        return Sketch(np.asarray(image), framing, numbers)

    def canvas(self, longest: int) -> int:
        """Returns the side of the canvas for images with no longer side. Few sides mean few compilations."""
        return min(bucket(longest, _SMALLEST_CANVAS), self.crop.size)

    def batch(
        self, sketches: Sequence[Sketch], rows: int, side: int
    ) -> tuple[UInt8[np.ndarray, "rows side side 3"], Edits]:
        """Returns what `render` takes, for these images and then black ones up to `rows`."""
        canvas, count = np.zeros((rows, side, side, 3), np.uint8), len(sketches)
        for row, (pixels, _, _) in enumerate(sketches):
            canvas[row, : pixels.shape[0], : pixels.shape[1]] = pixels
        framings = [sketch.framing for sketch in sketches]
        spans = np.array([framing.box for framing in framings], float).reshape(count, 2, 2).swapaxes(1, 2)
        lengths = np.array([sides(sketch.pixels) for sketch in sketches], np.int32).reshape(count, 2)
        filters = bicubic.filters(spans, lengths, self.crop.size)
        mirrored = np.array([framing.mirrored for framing in framings], bool)
        filters[mirrored, 0] = filters[mirrored, 0, :, ::-1]
        brightness = np.array([framing.brightness for framing in framings], np.float32)
        distortions = None
        if self.distorted:
            distortions = padded(np.array([sketch.distortion for sketch in sketches], np.float32).reshape(-1, 11), rows)
        return canvas, Edits(padded(filters, rows), padded(brightness, rows), distortions)


def sides(image: Image.Image | np.ndarray) -> tuple[int, int]:
    """Returns an image's width and height."""
    return image.size if isinstance(image, Image.Image) else (image.shape[1], image.shape[0])
