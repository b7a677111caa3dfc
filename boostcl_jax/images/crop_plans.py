"""Crop boxes, flips and distortions, chosen on the host and applied on the device by `rendering`."""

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


class CropPlan(NamedTuple):
    """One image, and the choices that will make its view."""

    pixels: UInt8[np.ndarray, "height width 3"]  # no larger than the view
    framing: Framing
    distortion: tuple[float, ...]  # the numbers of a `Distortion`, if the view has one


class CropPlanner(NamedTuple):
    """Draws the `CropPlan`s of a `Crop`, distorted or not: the choices that the transform itself would draw."""

    crop: Crop
    distorted: Distorted | None = None

    @classmethod
    def of(cls, view: Transform) -> "CropPlanner | None":
        """Returns a transform's planner, or None for a function of the user's, which only the host can run."""
        if isinstance(view, Distorted) and isinstance(view.view, Crop):
            return cls(view.view, view)
        return cls(view) if isinstance(view, Crop) else None

    def plan(self, image: Image.Image | np.ndarray, rng: np.random.Generator) -> CropPlan:
        """Returns an image's plan. A device only enlarges, so a larger image is resized here, and must be Pillow's."""
        if self.crop.fit == "pad":
            image = self.crop.pad(image if isinstance(image, Image.Image) else Image.fromarray(image))
        size, (width, height) = self.crop.size, measure(image)
        framing, numbers = self.crop.draw(width, height, rng), tuple[float, ...]()
        if isinstance(image, Image.Image) and max(width, height) > size:
            image, framing = resample(image, framing.box, size), framing._replace(box=(0, 0, size, size))
        if self.distorted:
            jittered, kinds, factors, *rest = self.distorted.draw(size, rng)
            numbers = (jittered, *kinds, *factors, *rest)
        return CropPlan(np.asarray(image), framing, numbers)

    def canvas_side(self, longest: int) -> int:
        """Returns the side of the square that images up to `longest` are sent in. Few sides mean few compilations."""
        if self.crop.fit == "pad":  # which resizes them
            return self.crop.size
        return min(bucket(longest, _SMALLEST_CANVAS), self.crop.size)

    def batch(
        self, plans: Sequence[CropPlan], rows: int, side: int
    ) -> tuple[UInt8[np.ndarray, "rows side side 3"], Edits]:
        """Returns what `render` takes, for these images and then black ones up to `rows`."""
        canvas, count = np.zeros((rows, side, side, 3), np.uint8), len(plans)
        for row, (pixels, _, _) in enumerate(plans):
            canvas[row, : pixels.shape[0], : pixels.shape[1]] = pixels
        framings = [plan.framing for plan in plans]
        spans = np.array([framing.box for framing in framings], float).reshape(count, 2, 2).swapaxes(1, 2)
        lengths = np.array([measure(plan.pixels) for plan in plans], np.int32).reshape(count, 2)
        filters = bicubic.compute_filters(spans, lengths, self.crop.size)
        mirrored = np.array([framing.mirrored for framing in framings], bool)
        filters[mirrored, 0] = filters[mirrored, 0, :, ::-1]
        brightness = np.array([framing.brightness for framing in framings], np.float32)
        distortions = None
        if self.distorted:
            distortions = padded(np.array([plan.distortion for plan in plans], np.float32).reshape(-1, 11), rows)
        return canvas, Edits(padded(filters, rows), padded(brightness, rows), distortions)


def measure(image: Image.Image | np.ndarray) -> tuple[int, int]:
    """Returns an image's width and height."""
    return image.size if isinstance(image, Image.Image) else (image.shape[1], image.shape[0])
