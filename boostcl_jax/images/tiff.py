"""The TIFF files that Pillow misreads or refuses: those of deep samples, further bands, or a page for each channel."""

import math
from typing import IO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from boostcl_jax.images import samples
from boostcl_jax.images.colour import check_size, turn_upright
from boostcl_jax.images.reading import Reading

_COLOUR_BANDS: dict[int, int] = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3}
_PILLOWS_COMPRESSIONS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "JPEG", "OJPEG")
}
_UNNAMED_AXES = {"I", "Q"}  # tifffile's, for pages of which the file does not say what they are


def read_tiff(stream: IO[bytes], reading: Reading) -> Image.Image | None:
    """Returns a TIFF's first picture as upright RGB, or None for an ordinary one, which is Pillow's to read."""
    with tifffile.TiffFile(stream) as tiff:
        if not tiff.pages:
            raise ValueError("it is damaged: it has no picture")
        series, first = tiff.series[0], tiff.series[0].keyframe
        colours = _COLOUR_BANDS.get(first.photometric)
        if colours is None or first.bitspersample < 8:
            return None
        if series.axes == "QYX" and series.shape[2] < min(series.shape[:2]):
            # An array of height x width x bands, which `tifffile.imwrite` stores with a page for each row.
            check_size(series.shape[1], series.shape[0])
            return samples.show(series.asarray()[..., samples.choose_bands(series.shape[2], reading)], reading)
        pages = _find_channel_pages(tiff, reading) if first.samplesperpixel == 1 else [first]
        count = len(pages) * first.samplesperpixel
        is_known = first.compression in _PILLOWS_COMPRESSIONS and not (tiff.is_bigtiff and tiff.byteorder == ">")
        is_ordinary = is_known and first.dtype == np.uint8
        if is_ordinary and count == colours:
            return None
        check_size(first.imagewidth, first.imagelength)
        opacity = None
        if len(pages) > 1:
            shown = np.dstack([pages[band].asarray() for band in samples.choose_bands(count, reading)])
        else:
            planes, _, height, width, _ = first.shaped
            bands = np.moveaxis(first.asarray(squeeze=False)[:, 0], 0, -2).reshape(height, width, count)
            is_marked = count == colours + 1 and any(first.extrasamples)
            if is_marked and not reading.bands and samples.is_opacity(bands[..., -1]):
                if is_ordinary and planes == 1:
                    return None
                opacity = bands[..., -1]
                if first.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # the colours have been multiplied by it
                    bands = (bands * (opacity.max() / opacity.clip(min=1e-6))[..., None]).astype(bands.dtype)
            if not reading.bands and (opacity is not None or (colours, count) == (3, 4)):
                count = colours
            shown = bands[..., samples.choose_bands(count, reading)]
        no_data = first.nodata if "GDAL_NODATA" in first.tags else None
        inverted = first.photometric == PHOTOMETRIC.MINISWHITE
        rgb = samples.show(shown, reading, opacity, bits=first.bitspersample, no_data=no_data, inverted=inverted)
        return turn_upright(rgb, first.tags.valueof(ExifTags.Base.Orientation, 1))


def _find_channel_pages(tiff: tifffile.TiffFile, reading: Reading) -> list:
    """The pages of a grey file that are the channels of its first picture, and not later times, depths or sheets."""
    series, first = tiff.series[0], tiff.series[0].keyframe
    axes = series.axes[: series.ndim - first.ndim]
    if "C" in axes:
        at = axes.index("C")
        stride = math.prod(series.shape[at + 1 : len(axes)])
        return [series[channel * stride] for channel in range(series.shape[at])]
    alike = [page for page in tiff.pages if page.shape == first.shape] if set(axes) <= _UNNAMED_AXES else [first]
    # Sheets from a scanner have 8 bits, come in any number, and are not declared to be one array.
    may_be_sheets = first.dtype == np.uint8 and len(alike) != 3 and "Q" not in axes
    return [first] if may_be_sheets and not reading.bands else alike
