"""Bring every Pillow mode to upright 8-bit RGB, where `Image.convert` would clip or lose transparency."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boostcl_jax.images.reading import Reading

MAX_PIXELS = 250_000_000
"""Larger images are refused before they are decoded. A 200-megapixel camera stays below this."""

_FAINT = 224  # a shape whose every colour is this light, on average, is lost on white


def to_rgb(picture: Image.Image, reading: Reading, png_depth: int | None = None) -> Image.Image:
    """Returns a new RGB image, with transparent parts on a ground. Deep samples get their type's whole range.

    Args:
        picture: An image of any mode.
        reading: It decides the ground.
        png_depth: The bits of a sample in the PNG file that it came from. Pillow rescales the pixels, but not the
            colour that the file declares transparent.
    """
    key = _find_transparent_colour(picture, png_depth)
    picture.load()
    if picture.mode.startswith(("I", "F")):
        rgb = _scale_to_8_bits(picture).convert("RGB")
    elif key is None and picture.has_transparency_data:
        rgba = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
        return lay_on_ground(rgba, rgba.getchannel("A"), reading)
    else:
        rgb = picture.convert("RGB")
    if key is None:
        return rgb
    is_seen = (np.atleast_3d(np.asarray(picture)) != key).any(axis=-1)
    return lay_on_ground(rgb, Image.fromarray(is_seen).convert("L"), reading)


def lay_on_ground(colours: Image.Image, opacity: Image.Image, reading: Reading) -> Image.Image:
    """Returns an RGB image of the colours on white or, if they are themselves nearly white, on black."""
    if opacity.getextrema()[0] == 255:
        return colours.convert("RGB")
    counts = np.reshape(colours.histogram(opacity), (-1, 256))[:3]
    is_faint = (counts @ np.arange(256)).min() > _FAINT * counts[0].sum()
    rgb = Image.new("RGB", colours.size, "black" if is_faint and not reading.legacy else "white")
    rgb.paste(colours, mask=opacity)
    return rgb


def turn_upright(rgb: Image.Image, orientation: int) -> Image.Image:
    """Turns an image in place as its EXIF orientation says, and returns it without metadata."""
    # Only the orientation is handed on: `exif_transpose` writes all tags again, and fails on damaged ones.
    rgb.info = {}
    if orientation != 1:
        rgb.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(rgb, in_place=True)
    return rgb


def check_size(width: int, height: int) -> None:
    """Raises a ValueError for an image of no pixels, or of more than `MAX_PIXELS`."""
    if width * height == 0:
        raise ValueError("it has no pixels")
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels is above the limit of {MAX_PIXELS:,}; scale it down")


def find_usual_white(brightest: float, is_float: bool) -> float:
    """Returns the white of a type that declares none: the narrowest usual one.

    The margin keeps an image that overshoots a little, as filtered ones do, from turning black in the next range.
    """
    usual = (1, 255, 65535) if is_float else (255, 65535, 2**31 - 1)
    return max(brightest, next((white for white in usual if brightest <= 2 * white), brightest))


def _find_transparent_colour(picture: Image.Image, depth: int | None) -> np.ndarray | None:
    """The one colour that a PNG declares transparent, at the depth of Pillow's pixels, not the file's."""
    if "transparency" not in picture.info or picture.mode not in ("L", "RGB", "I", "I;16"):
        return None
    key = np.asarray(picture.info["transparency"])
    if picture.mode == "RGB" and (depth == 16 or key.max() > 255):
        return key >> 8
    widened = key * (255 // (2**depth - 1) if depth in (2, 4) else 1)
    return widened if widened.max() <= 255 else key


def _scale_to_8_bits(picture: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(picture).astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = min(float(values.min()), 0), _find_white_level(picture, float(values.max()))
    grey = np.rint((values - black) * (255 / (white - black))).astype(np.uint8)
    white_is_zero = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(255 - grey if white_is_zero else grey)


def _find_white_level(picture: Image.Image, brightest: float) -> float:
    if picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM")):
        packed = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
        return 4095 if packed else 65535
    return find_usual_white(brightest, picture.mode == "F")
