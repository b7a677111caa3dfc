"""Bring every Pillow mode to 8-bit RGB, where `Image.convert` would clip or lose transparency."""

import numpy as np
from PIL import ExifTags, Image


def to_rgb(picture: Image.Image, png_depth: int | None = None) -> Image.Image:
    """Returns a new RGB image, with deep samples scaled and transparent parts on white.

    Args:
        picture: An image of any mode.
        png_depth: The bits of a sample in the PNG file that it came from. Pillow rescales the pixels, but not the
            colour that the file declares transparent.
    """
    key = _find_transparent_colour(picture, png_depth)
    picture.load()
    if picture.mode.startswith(("I", "F")):
        rgb = _scale_to_8_bits(picture).convert("RGB")
    elif key is None and picture.has_transparency_data:
        rgba = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
        rgb = Image.new("RGB", picture.size, "white")
        rgb.paste(rgba, mask=rgba)
    else:
        rgb = picture.convert("RGB")
    if key is not None:
        matches = (np.atleast_3d(np.asarray(picture)) == key).all(axis=-1)
        rgb.paste("white", mask=Image.fromarray(matches))
    return rgb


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
    # 32-bit images declare no range, so take the narrowest usual one. The margin keeps an image that
    # overshoots a little, as filtered ones do, from turning black in the next range.
    usual = (1, 255, 65535) if picture.mode == "F" else (255, 65535, 2**31 - 1)
    return max(brightest, next((white for white in usual if brightest <= 2 * white), brightest))
