"""A model's choices of how an image's samples become 8-bit RGB."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """The choices that `data.range` and `data.bands` make. None changes an opaque 8-bit image but `bands`.

    Attributes:
        range: The sample values that are black and white in images of more than 8 bits. None takes each image's own.
        bands: The three bands that are shown as red, green and blue, or the one that is shown as grey, counted from 1.
        legacy: Whether images are read as release 0.2 read them, which the models that it made depend on.
    """

    range: tuple[float, float] | None = None
    bands: tuple[int, ...] = ()
    legacy: bool = False


AUTO = Reading()
