"""A model's choices of how an image's samples become 8-bit RGB."""

import math
from dataclasses import dataclass

from boostcl_jax.errors import UserError


@dataclass(frozen=True)
class Reading:
    """What `data.range` and `data.bands` choose.

    Attributes:
        range: The sample values that are black and white in images of more than 8 bits. None takes each image's own.
        bands: The bands that are shown, counted from 1: one as grey, or two or three as red, green and blue.
        legacy: Whether images are read as release 0.2 read them, so that its models still know them by their digests.
    """

    range: tuple[float, float] | None = None
    bands: tuple[int, ...] = ()
    legacy: bool = False

    @classmethod
    def parse(cls, range: str, bands: str) -> "Reading":
        """Returns the reading that the text of the two config keys asks for."""
        levels, numbers = _parse_numbers(range), _parse_numbers(bands)
        if range not in ("auto", "legacy") and not (len(levels) == 2 and -math.inf < levels[0] < levels[1] < math.inf):
            raise UserError(f"data.range is {range!r}; use auto, legacy, or the values of black and white: 0,4095.")
        if bands != "auto" and not (1 <= len(numbers) <= 3 and all(one.is_integer() and one > 0 for one in numbers)):
            raise UserError(f"data.bands is {bands!r}; use auto, or up to three bands, counted from 1: 4,3,2.")
        # No model of release 0.2 has chosen bands.
        legacy = range == "legacy" and not numbers
        return cls((levels[0], levels[1]) if levels else None, tuple(map(int, numbers)), legacy)


AUTO = Reading()
ANY_BANDS = Reading(bands=(1,))
"""For a check that a file is whole, which must not depend on how many bands it has."""


def _parse_numbers(text: str) -> list[float]:
    """The numbers between commas, or none if anything else is there. A tuple's or a list's text will do."""
    try:
        return [float(part) for part in str(text).strip("()[]").split(",")]
    except ValueError:
        return []
