"""Open images as people have them, and return what a clean, upright RGB copy would hold."""

import contextlib
import io
import os
import stat
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from boostcl_jax.errors import UserError
from boostcl_jax.images import samples
from boostcl_jax.images.colour import MAX_PIXELS, check_size, to_rgb, turn_upright
from boostcl_jax.images.reading import AUTO, Reading
from boostcl_jax.images.repairs import restore_end_marker, strip_metadata, strip_padding

ImageLike: TypeAlias = str | os.PathLike | bytes | Image.Image | np.ndarray
"""An image as a path, as the bytes of its file, as a PIL image, or as an array of grey, RGB or RGBA."""

_JPEG, _PNG, _TIFF = b"\xff\xd8\xff", b"\x89PNG", (b"II", b"MM")
# `Image.open` applies Pillow's pixel limit, which is below what cameras and scanners write and can be raised only for
# the whole process. So their formats are opened by Pillow's class for each.
_LARGE_FORMATS: dict[bytes | tuple[bytes, ...], Callable[[IO[bytes]], Image.Image]] = {
    _JPEG: JpegImagePlugin.JpegImageFile,
    _PNG: PngImagePlugin.PngImageFile,
    _TIFF: TiffImagePlugin.TiffImageFile,
}
# Pillow knows more formats, but some of them run outside programs or decode while they open.
_OTHER_FORMATS = ("BMP", "GIF", "PPM", "WEBP", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_JPEG_2000_SIZES, _JPEG_2000_DEPTH = b"\xff\x4f\xff\x51", 42  # the header's marker, and its first band's bits less one
_NO_DATA_TAG = 42113  # GDAL's
_USUAL_CHANNELS = (1, 3, 4)
_MALFORMED = (SyntaxError, IndexError, TypeError, struct.error)  # How Pillow's parsers give up.

# A caller's lazily opened image has one file position, and may reach several threads at once.
_CALLERS_IMAGES = threading.Lock()


class UnreadableImage(UserError):
    """An image cannot be decoded. The message names the file and the reason."""


class Decoded(np.ndarray):
    """Pixels that `decode` has given, whose bands must not be chosen a second time."""


def iterate_images(images: Any) -> Iterator[ImageLike]:
    """Returns a program's images one by one, with text as paths and arrays of any library as NumPy's.

    Raises:
        UserError: It is one image, which would be taken apart, or no collection of images.
    """
    if images is None or isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise UserError("Pass a list of images, even for one: [image].")
    if hasattr(images, "__dlpack__"):
        images = np.asarray(images)
        if images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in _USUAL_CHANNELS):
            raise UserError(f"An array of shape {images.shape} is one image. Pass a list of images: [image].")
        if images.ndim == 3 and len(images) == 3:
            raise UserError(
                f"An array of shape {images.shape} may be one image with its channels first, or three grey ones. "
                "Pass [np.moveaxis(array, 0, -1)] for one, or list(array) for three."
            )
    return map(as_image, as_column(images, "images"))


def as_image(image: Any) -> Any:
    """Returns text as a path, an array of any library as NumPy's, and Hugging Face's record of a file as that file."""
    if isinstance(image, Mapping) and "bytes" in image:
        image = image["bytes"] or image.get("path")
    if isinstance(image, str):
        return Path(image)
    return np.asarray(image) if hasattr(image, "__array__") and not isinstance(image, Image.Image | bytes) else image


def as_column(values: Any, what: str) -> Iterable[Any]:
    """Returns values of which there is one for each image. Refuses what would yield headings, keys or letters."""
    if hasattr(values, "columns"):
        if len(values.columns) != 1:
            raise UserError(f"The {what} are a table of {len(values.columns)} columns. Pass one column of it.")
        return values[values.columns[0]]
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise UserError(f"Pass the {what} as a list or one column of a table, not as {type(values).__name__}.")
    return values


def decode(image: ImageLike, least_side: int | None = None, reading: Reading = AUTO) -> Image.Image:
    """Returns a new, upright, 8-bit RGB image without metadata. It is safe to call from any thread.

    Args:
        image: The image.
        least_side: If given, a JPEG file is decoded at a half, a quarter or an eighth of its size, which is several
            times as fast, provided that its sides keep this many pixels.
        reading: How its samples become 8-bit RGB.

    Raises:
        UnreadableImage: The image is missing, damaged, too large, or in no supported format.
    """
    try:
        return _decode(image, reading, least_side)
    except MemoryError:
        raise
    except Exception as error:  # Damaged files make decoders raise nearly anything.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise UnreadableImage(f"Cannot read {_describe(image)}: {reason}") from error


def _decode(image: ImageLike, reading: Reading, least_side: int | None) -> Image.Image:
    if isinstance(image, np.ndarray):
        return _show_array(np.asarray(image), AUTO if isinstance(image, Decoded) else reading)
    if isinstance(image, Image.Image):
        with _CALLERS_IMAGES:
            return _to_upright_rgb(image, reading)
    with _open_stream(image) as whole:
        stream = strip_padding(whole) if whole.read(3) == _JPEG else whole
        stream.seek(0)
        try:
            return _read(stream, reading, least_side)
        except (OSError, ValueError):
            mended = _repair_and_read(stream, reading, least_side)
            if mended is None:
                raise
            return mended


def _describe(image: ImageLike) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    if isinstance(image, np.ndarray):
        return f"an array of shape {image.shape}"
    if isinstance(image, bytes):
        return f"an encoded image of {len(image)} bytes"
    return getattr(image, "filename", "") or f"an object of type {type(image).__name__}"


def _show_array(array: np.ndarray, reading: Reading) -> Image.Image:
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
        raise ValueError("pass numbers, as height x width or height x width x channels")
    bands = np.atleast_3d(array)
    may_come_first = len(bands) in _USUAL_CHANNELS or 0 < len(bands) < min(bands.shape[1:])
    if bands.shape[2] not in _USUAL_CHANNELS and may_come_first:
        bands = np.moveaxis(bands, 0, -1)
    height, width, count = bands.shape
    check_size(width, height)
    if count == 3 and bands.dtype == np.uint8 and not reading.bands:
        return Image.fromarray(bands)
    if count == 3 and bands.dtype.kind == "f" and not reading.range and _is_normalised(bands):
        raise ValueError("it seems to be normalised; leave that transform out, as the backbone applies its own")
    if count == 4 and not reading.bands and (bands.dtype == np.uint8 or samples.is_opacity(bands[..., 3])):
        return samples.show(bands[..., :3], reading, bands[..., 3])
    return samples.show(bands[..., samples.choose_bands(count, reading)], reading)


def _is_normalised(colours: np.ndarray) -> bool:
    """Whether a mean seems to have been taken from a photo, as `torchvision.transforms.Normalize` does."""
    return bool(-3 < colours.min() < -0.25 and colours.max() < 3)


def _open_stream(source: str | os.PathLike | bytes) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError("pass a path, encoded bytes, a PIL image or an array")
    if os.path.islink(source) and not os.path.exists(source):
        raise ValueError(f"it is a broken link to {os.readlink(os.fsdecode(source))}")
    if stat.S_IFMT(os.stat(source).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ValueError("it is not a regular file")  # Opening a pipe would wait for ever.
    return open(source, "rb")


def _read(stream: IO[bytes], reading: Reading, least_side: int | None = None) -> Image.Image:
    header = stream.read(32)
    stream.seek(0)
    if header.startswith(_TIFF) and not reading.legacy:
        from boostcl_jax.images.tiff import read_tiff  # whose library other files need not wait for

        rgb = read_tiff(stream, reading)
        if rgb is not None:
            return rgb
        stream.seek(0)
    picture = _open_picture(stream, header)
    check_size(*picture.size)
    if least_side:
        picture.draft(None, (least_side, least_side))
    png_depth = header[24] if header.startswith(_PNG) and header[24:] else None
    if picture.mode in ("RGB", "RGBA") and not reading.legacy:
        depth = _read_jpeg_2000_depth(stream) if picture.format == "JPEG2000" else png_depth or 8
        if depth > 8:
            return _read_deep_colour(stream, picture, reading, depth)
    return _to_upright_rgb(picture, reading, png_depth)


def _read_jpeg_2000_depth(stream: IO[bytes]) -> int:
    stream.seek(0)
    content = stream.read()
    return content[content.index(_JPEG_2000_SIZES) + _JPEG_2000_DEPTH] % 128 + 1  # the top bit is the sign's


def _read_deep_colour(stream: IO[bytes], picture: Image.Image, reading: Reading, depth: int) -> Image.Image:
    """Of a PNG or a JPEG 2000, Pillow keeps only the upper 8 bits of colour, which a 12-bit camera hardly reaches."""
    import imagecodecs

    picture.load()  # which refuses a damaged file, and finds an orientation that follows the pixels
    stream.seek(0)
    is_png, opacity = picture.format == "PNG", None
    bands = imagecodecs.png_decode(stream.read()) if is_png else imagecodecs.jpeg2k_decode(stream.read())
    if bands.shape[2] in (2, 4) and not reading.bands:
        opacity = bands[..., -1] if is_png or samples.is_opacity(bands[..., -1]) else None
        bands = bands[..., :-1]
    rgb = samples.show(bands[..., samples.choose_bands(bands.shape[2], reading)], reading, opacity, bits=depth)
    return turn_upright(rgb, _read_orientation(picture))


def _repair_and_read(stream: IO[bytes], reading: Reading, least_side: int | None) -> Image.Image | None:
    """The picture of a file that Pillow refused, if only a JPEG's end marker or a PNG's metadata was at fault."""
    stream.seek(0)
    start = stream.read(4)
    if start.startswith(_JPEG):
        with contextlib.suppress(OSError, ValueError):  # The first error is the one to report.
            whole = restore_end_marker(start + stream.read(), lambda data: _read(io.BytesIO(data), AUTO))
            return None if whole is None else _read(io.BytesIO(whole), reading, least_side)
    return _read(io.BytesIO(strip_metadata(start + stream.read())), reading) if start == _PNG else None


def _open_picture(stream: IO[bytes], header: bytes) -> Image.Image:
    if not header:
        raise ValueError("the file is empty")
    try:
        for signature, image_class in _LARGE_FORMATS.items():
            if header.startswith(signature):
                return image_class(stream)
        return Image.open(stream, formats=_OTHER_FORMATS)
    except (UnidentifiedImageError, *_MALFORMED):
        if header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS:
            return _open_heif(stream)
        raise ValueError("it is damaged, or not an image in a supported format") from None


def _open_heif(stream: IO[bytes]) -> Image.Image:
    try:
        import pillow_heif
    except ImportError:
        raise ValueError('HEIC needs an extra; run pip install ".[heic]"') from None
    stream.seek(0)
    return pillow_heif.HeifImageFile(stream)


def _to_upright_rgb(picture: Image.Image, reading: Reading, png_depth: int | None = None) -> Image.Image:
    check_size(*picture.size)
    _reserve_large_tiff(picture)
    tags = getattr(picture, "tag_v2", {})
    may_be_infrared = picture.mode == "RGBA" and picture.format in ("TIFF", "JPEG2000") and not reading.legacy
    if picture.mode.startswith(("I", "F")) and not reading.legacy:
        grey, key = np.asarray(picture), picture.info.get("transparency")
        rgb = samples.show(
            grey[..., None][..., samples.choose_bands(1, reading)],
            reading,
            None if key is None else grey != key,
            no_data=float(tags.get(_NO_DATA_TAG, "nan")),
            inverted=tags.get(ExifTags.Base.PhotometricInterpretation) == 0,
        )
    elif reading.bands:
        bands = np.atleast_3d(np.asarray(picture if picture.mode in ("L", "LA", "RGBA") else picture.convert("RGB")))
        rgb = samples.show(bands[..., samples.choose_bands(bands.shape[2], reading)], reading)
    elif may_be_infrared and not samples.is_opacity(np.asarray(picture)[..., 3]):
        rgb = picture.convert("RGB")
    else:
        rgb = to_rgb(picture, reading, png_depth)
    # The orientation is asked for last, because TIFF and HEIC turn themselves as they load.
    return turn_upright(rgb, _read_orientation(picture))


def _reserve_large_tiff(picture: Image.Image) -> None:
    """The TIFF plugin applies Pillow's limit once more when it allocates, unless the memory is there."""
    limit = Image.MAX_IMAGE_PIXELS or MAX_PIXELS
    unloaded = isinstance(picture, TiffImagePlugin.TiffImageFile) and picture.tile
    if unloaded and picture.width * picture.height > limit:
        tags = picture.getexif()
        stored_size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        picture.im = Image.new(picture.mode, stored_size).im


def _read_orientation(picture: Image.Image) -> int:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (*_MALFORMED, ValueError):
        return 1  # Viewers show a picture whose metadata is damaged, and so do we.
