"""Show samples of any depth, in any number of bands, as 8-bit RGB: microscopes, thermal cameras, satellites, arrays."""

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from boostcl_jax.images.colour import find_usual_white, lay_on_ground
from boostcl_jax.images.reading import Reading

_USUAL_NO_DATA = (-9999, -32768)  # what maps hold where nothing was measured, whether or not they declare it
_LARGEST_SAMPLE = 1e30  # beyond it lies another such value, float32's limit
_TAIL = 0.5  # the percent of the samples at either end that may be outliers, such as hot pixels
_OUTLIER_SPANS = 2  # how far from the others an outlier lies, in their spans
_MOST_MEASURED = 2**20  # samples that the tails are found from


def choose_bands(count: int, reading: Reading) -> list[int]:
    """Returns the positions of the bands that are shown, among `count`."""
    if max(reading.bands, default=0) > count:
        raise ValueError(f"it has {count} band(s), but data.bands asks for band {max(reading.bands)}")
    if count > 3 and not reading.bands:
        raise ValueError(
            f"it has {count} bands; choose three, or one, for a new model with --config.data.bands=3,2,1 "
            '(in Python, overrides={"data.bands": "3,2,1"})'
        )
    return [band - 1 for band in reading.bands] or list(range(count))


def is_opacity(band: Shaped[np.ndarray, "height width"]) -> bool:
    """Tells transparency from an infrared band that is marked as such: of what can be seen, most is equally opaque."""
    return bool(2 * np.count_nonzero(band == band.max()) >= np.count_nonzero(band))


def show(
    samples: Shaped[np.ndarray, "height width bands"],
    reading: Reading,
    opacity: Shaped[np.ndarray, "height width"] | None = None,
    *,
    bits: int = 16,
    no_data: float | None = None,
    inverted: bool = False,
) -> Image.Image:
    """Returns an RGB image of one band as grey, or of two or three as red, green and blue.

    Args:
        samples: The bands to show. All share one range, which keeps their colours.
        reading: It may fix that range.
        opacity: How much of each pixel is seen, if not all.
        bits: How many bits of an unsigned 16-bit sample the file declares.
        no_data: A value that stands for no measurement, and is black.
        inverted: Whether low values are white.
    """
    levels = samples if samples.dtype == np.uint8 else _to_levels(samples, reading, bits, no_data)
    bands = [Image.fromarray(255 - band if inverted else band) for band in np.moveaxis(levels, -1, 0)]
    if len(bands) == 2:
        bands.append(Image.new("L", bands[0].size))
    rgb = Image.merge("RGB", bands * 3 if len(bands) == 1 else bands)
    if opacity is None:
        return rgb
    opaque = 255 if opacity.dtype == np.uint8 else max(float(opacity.max()), 1)
    return lay_on_ground(rgb, Image.fromarray(np.rint(opacity * np.float32(255 / opaque)).astype(np.uint8)), reading)


def _to_levels(samples: np.ndarray, reading: Reading, bits: int, no_data: float | None) -> np.ndarray:
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    missing = ~(np.abs(values) < _LARGEST_SAMPLE) | np.isin(values, _USUAL_NO_DATA) | (values == no_data)
    if missing.all():
        return np.zeros(values.shape, np.uint8)
    black, white = reading.range or _find_range(values[~missing], samples.dtype, bits)
    values[missing] = black
    values -= black  # in place, as these images may be very large
    values *= 255 / (white - black)
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)


def _find_range(values: np.ndarray, dtype: np.dtype, bits: int) -> tuple[float, float]:
    """The usual range of this type if the image uses most of it, and otherwise from its darkest to its brightest."""
    # A border that is filled with one value, such as 0, may be too large to count as a tail.
    inner = values[(values > values.min()) & (values < values.max())]
    if inner.size:
        values = _keep_near(values, inner.min(), inner.max())
    measured = values[:: len(values) // _MOST_MEASURED + 1]
    values = _keep_near(values, *np.percentile(measured, [_TAIL, 100 - _TAIL]))
    darkest, brightest = float(values.min()), float(values.max())
    is_16_bit = dtype.kind == "u" and dtype.itemsize == 2
    black, white = min(darkest, 0), 2**bits - 1 if is_16_bit else find_usual_white(brightest, dtype.kind == "f")
    # An 8-bit photo in a wider type, such as torchvision's ToTensor gives, must stay that photo even if it is dim.
    levels = measured * (255 / white)
    may_be_8_bit = black == 0 and white in (1, 255) and dtype != np.int16 and np.rint(levels.max()) > 1
    was_8_bit = may_be_8_bit and np.allclose(levels, np.rint(levels), rtol=0, atol=1e-3)
    if was_8_bit or darkest == brightest or 2 * (brightest - darkest) > white - black:
        return black, white
    return darkest, brightest


def _keep_near(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """The values that are no outliers to those from `low` to `high`."""
    margin = _OUTLIER_SPANS * (high - low)
    return values[(values >= low - margin) & (values <= high + margin)] if margin else values
