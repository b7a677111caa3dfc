"""DINO's changes of colour and sharpness, on top of any view."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from boostcl_jax.images.views import Transform

MOST_BLUR = 2.0  # the Gaussian's deviation in pixels, at 224 pixels and above

_JITTER = [(ImageEnhance.Brightness, 0.4), (ImageEnhance.Contrast, 0.4), (ImageEnhance.Color, 0.2)]
_MOST_HUE_SHIFT = 0.1  # as a share of the circle
_JITTER_CHANCE, _GREY_CHANCE = 0.8, 0.2


class Distortion(NamedTuple):
    """What a `Distorted` view has drawn for one image. These are applied in order."""

    jittered: bool  # whether the next three apply
    kinds: tuple[int, ...]  # the order of brightness (0), contrast (1) and saturation (2)
    factors: tuple[float, ...]  # in that order
    hue_shift: int  # in 256ths of the circle
    grey: bool
    blur: float  # the Gaussian's deviation in pixels, or 0
    solarised: bool


@dataclass(frozen=True)
class Distorted:
    """A `Transform` that follows a view with the distortions of DINO (Caron et al., 2021).

    Attributes:
        view: The transform that crops and resizes.
        blur: The chance of a Gaussian blur.
        solarise: The chance of solarisation.
    """

    view: Transform
    blur: float
    solarise: float = 0.0

    def draw(self, size: int, rng: np.random.Generator) -> Distortion:
        """Returns the random choices for a view of this size, for the host or a device to carry out."""
        kinds, factors, shift = [0, 1, 2], [1.0, 1.0, 1.0], 0
        jittered = rng.random() < _JITTER_CHANCE
        if jittered:
            kinds = rng.permutation(len(_JITTER)).tolist()
            factors = [rng.uniform(1 - _JITTER[kind][1], 1 + _JITTER[kind][1]) for kind in kinds]
            shift = round(255 * rng.uniform(-_MOST_HUE_SHIFT, _MOST_HUE_SHIFT))
        grey = rng.random() < _GREY_CHANCE
        blur = rng.uniform(0.1, MOST_BLUR) * min(size / 224, 1) if rng.random() < self.blur else 0.0
        return Distortion(jittered, tuple(kinds), tuple(factors), shift, grey, blur, rng.random() < self.solarise)

    def __call__(self, original: Image.Image, rng: np.random.Generator) -> np.ndarray:
        image = Image.fromarray(self.view(original, rng))
        drawn = self.draw(image.width, rng)
        if drawn.jittered:
            image = _jitter_colours(image, drawn)
        if drawn.grey:
            image = image.convert("L").convert("RGB")
        if drawn.blur:
            image = image.filter(ImageFilter.GaussianBlur(drawn.blur))
        return np.asarray(ImageOps.solarize(image) if drawn.solarised else image)


def _jitter_colours(image: Image.Image, drawn: Distortion) -> Image.Image:
    for kind, factor in zip(drawn.kinds, drawn.factors, strict=True):
        image = _JITTER[kind][0](image).enhance(factor)
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda value: (value + drawn.hue_shift) % 256), *rest]).convert("RGB")
