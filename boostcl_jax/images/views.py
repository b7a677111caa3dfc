"""Views: square crops of an image at the backbone's input size. Normalisation happens later, on the device."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from boostcl_jax.errors import UserError
from boostcl_jax.images.reading import AUTO, Reading

Transform: TypeAlias = Callable[[Image.Image, np.random.Generator], np.ndarray]
"""From an RGB image and its own random generator to uint8 [size, size, 3]."""

_Box: TypeAlias = tuple[float, float, float, float]

_MAX_ASPECT = 4 / 3
_CROP_ATTEMPTS = 10
PADDING = (128, 128, 128)


class Framing(NamedTuple):
    """What a `Crop` has drawn for one image."""

    box: _Box  # left, top, right and bottom, in the image's pixels
    mirrored: bool
    brightness: float


@dataclass(frozen=True)
class Crop:
    """A `Transform` that crops, resizes, flips and brightens. By default it keeps the centre, and draws nothing.

    Attributes:
        size: The side of the square view, in pixels.
        crop: The share of the shorter side that a central crop keeps. The papers' 256/224 is 0.875.
        min_area: The smallest share of the image that a random crop covers. At 1, the crop is the central one.
        max_area: The largest such share.
        flip: Mirror half of the views from left to right.
        brightness: Pixels are multiplied by a factor within this distance of 1.
        fit: How a picture that is not square meets the view. "crop" takes a square of it. "squash" and "pad" first
            make all of it a square, by stretching it or by adding grey bars. A square picture is the same in all three.
        reading: How the image is decoded for this view.
    """

    size: int
    crop: float = 1.0
    min_area: float = 1.0
    max_area: float = 1.0
    flip: bool = False
    brightness: float = 0.0
    fit: str = "crop"
    reading: Reading = AUTO

    def __post_init__(self) -> None:
        if self.size < 1:
            raise UserError(f"The image size must be at least 1 pixel, not {self.size}.")
        _check_share("crop", self.crop)
        _check_share("min_area", self.min_area)
        if not 0 <= self.brightness <= 1:
            raise UserError(f"brightness must lie between 0 and 1, not {self.brightness}.")

    @property
    def least_side(self) -> int:
        """How far a large JPEG may shrink as it is decoded.

        At twice the size of a central view, that view hardly changes. The smallest random crop of a 4:3 photo keeps
        as many pixels as the view.
        """
        return max(2 * round(self.size / self.crop), math.ceil(self.size / math.sqrt(self.min_area * 4 / 3)), 512)

    def pad(self, image: Image.Image) -> Image.Image:
        """Returns the image that `draw` chooses from: under "pad" a square that holds all of it, and else itself."""
        if self.fit != "pad" or image.width == image.height:
            return image
        longer, side = max(image.size), round(self.size / self.crop)
        if self.min_area < 1:  # the smallest random crop keeps as many pixels as the view, if the image has them
            side = min(round(self.size / math.sqrt(self.min_area)), longer)
        width, height = (max(round(length * side / longer), 1) for length in image.size)
        square = Image.new("RGB", (side, side), PADDING)
        corner = round((side - width) / 2), round((side - height) / 2)
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC), corner)
        return square

    def draw(self, width: int, height: int, rng: np.random.Generator) -> Framing:
        """Returns the random choices for an image of this size, for the host or a device to carry out."""
        shape = (self.size, self.size) if self.fit == "squash" and width != height else (width, height)
        if self.min_area < 1:
            box = _draw_box(*shape, self.min_area, self.max_area, rng)
        else:
            box = _find_centre_box(*shape, self.size, self.crop)
        if shape != (width, height):  # the box is of the squashed picture
            left, top, right, bottom = (edge / self.size for edge in box)
            box = left * width, top * height, right * width, bottom * height
        mirrored = self.flip and rng.random() < 0.5
        return Framing(box, mirrored, rng.uniform(1 - self.brightness, 1 + self.brightness) if self.brightness else 1.0)

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> UInt8[np.ndarray, "size size 3"]:
        image = self.pad(image)
        box, mirrored, brightness = self.draw(*image.size, rng)
        pixels = resample(image, box, self.size)
        if mirrored:
            pixels = pixels[:, ::-1]
        if self.brightness:
            pixels = np.rint(pixels * np.float32(brightness)).clip(0, 255).astype(np.uint8)
        return pixels


augmentation = functools.partial(Crop, flip=True)
"""A `Crop` for training, which flips unless it is told not to."""


def resample(image: Image.Image, box: _Box, size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Returns a box of an image, resized to a square by Pillow's bicubic filter."""
    # Only the box is resampled: enlarging a whole long, thin image first could take gigabytes.
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box=box))


def _check_share(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise UserError(f"{name} must be above 0 and at most 1, not {value}.")


def _find_centre_box(width: int, height: int, size: int, crop: float) -> _Box:
    """The part of the original that a resize followed by a centre crop would keep."""
    shorter = round(size / crop)

    def span(side: int) -> tuple[float, float]:
        resized = side * shorter // min(width, height)
        start = round((resized - size) / 2)
        return start * side / resized, (start + size) * side / resized

    (left, right), (top, bottom) = span(width), span(height)
    return left, top, right, bottom


def _draw_box(width: int, height: int, min_area: float, max_area: float, rng: np.random.Generator) -> _Box:
    for _ in range(_CROP_ATTEMPTS):
        area = width * height * rng.uniform(min_area, max_area)
        aspect = _MAX_ASPECT ** rng.uniform(-1, 1)
        across, down = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if across <= width and down <= height:
            break
    else:  # The image is too long for such a crop: take the largest one of an allowed aspect.
        across, down = min(width, height * _MAX_ASPECT), min(height, width * _MAX_ASPECT)
    left, top = rng.uniform(0, width - across), rng.uniform(0, height - down)
    return left, top, min(left + across, width), min(top + down, height)
