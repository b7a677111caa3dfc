import contextlib
import io
import os
import re
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from boostcl_jax.images.colour import MAX_PIXELS
from boostcl_jax.images.decoding import UnreadableImage, decode
from boostcl_jax.images.reading import AUTO, Reading

ROWS, COLUMNS = np.mgrid[:24, :32]
RGB = np.stack([ROWS * 10, COLUMNS * 8, 255 - ROWS * 4 - COLUMNS * 4], axis=-1).astype(np.uint8)
GREY = RGB[..., 1]
GREY_AS_RGB = np.dstack([GREY] * 3)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def encode(image, file_format, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, file_format, **options)
    return buffer.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, colour_type, row, transparent=None):
    """A PNG of one row, for the depths and sizes that Pillow does not write."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", transparent)] if transparent else []
    chunks += [(b"IDAT", zlib.compress(b"\0" + row)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(kind, body) for kind, body in chunks)


def distance(image, expected, reading=AUTO):
    pixels = np.asarray(decode(image, reading=reading), float)
    assert pixels.shape == np.shape(expected)
    return np.abs(pixels - expected).mean()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "WEBP", "JPEG"])
def test_exif_rotation_is_applied_exactly_once(file_format, orientation):
    data = encode(STORED[orientation], file_format, exif=oriented(orientation), lossless=True, quality=98)
    tolerance = 3 if file_format == "JPEG" else 0
    for image in (data, Image.open(io.BytesIO(data)), decode(data)):
        assert distance(image, RGB) <= tolerance


def test_a_callers_image_is_left_alone_and_may_be_shared_between_threads():
    image = Image.open(io.BytesIO(encode(STORED[6], "PNG", exif=oriented(6))))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(distance, [image] * 16, [RGB] * 16)) == {0}
    assert image.getexif()[0x0112] == 6
    np.testing.assert_array_equal(image, STORED[6])


def test_damaged_exif_does_not_lose_the_picture():
    assert distance(encode(RGB, "PNG", exif=b"Exif\0\0not a directory of tags"), RGB) == 0


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "JPEG2000"])
def test_formats_are_told_by_content(tmp_path, file_format):
    path = tmp_path / "picture.JPG"
    path.write_bytes(encode(RGB, file_format, quality=98))
    assert distance(path, RGB) < 5
    assert distance(str(path), RGB) < 5


@pytest.mark.parametrize("file_format", ["MPO", "GIF", "TIFF"])
def test_the_first_frame_is_used(file_format):
    data = encode(RGB, file_format, save_all=True, append_images=[Image.new("RGB", (32, 24))])
    assert distance(data, RGB) < 5


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(orientation):
    pillow_heif = pytest.importorskip("pillow_heif")
    buffer = io.BytesIO()
    heif = pillow_heif.from_pillow(Image.fromarray(STORED[orientation]))
    heif.save(buffer, quality=95, exif=oriented(orientation))
    assert distance(buffer.getvalue(), RGB) < 5


def test_heic_without_the_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match=r'pip install "\.\[heic\]"'):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize("file_format", ["JPEG", "TIFF"])
def test_cmyk(file_format):
    inks = Image.frombytes("CMYK", (32, 24), np.dstack([255 - RGB, 0 * GREY]).tobytes())
    assert distance(encode(inks, file_format, quality=98), RGB) < 2


@pytest.mark.parametrize(
    ("dtype", "white", "file_format"),
    [
        ("u1", 255, "PNG"),
        ("<u2", 65535, "PNG"),
        ("<u2", 65535, "TIFF"),
        (">u2", 65535, "TIFF"),
        ("i4", 65535, "PPM"),
        ("i4", 255, "TIFF"),
        ("i4", 65535, "TIFF"),
        ("i4", 2**31 - 1, "TIFF"),
        ("f4", 1, "TIFF"),
        ("f4", 255, "TIFF"),
        ("f4", 65535, "TIFF"),
    ],
)
def test_grey_of_any_depth_is_scaled(dtype, white, file_format):
    image = Image.fromarray((GREY * (white / 255)).astype(dtype))
    assert distance(image, GREY_AS_RGB) == 0
    assert distance(encode(image, file_format), GREY_AS_RGB) == 0


@pytest.mark.parametrize("mode", ["I;16", "I;16L", "I;16B", "I;16N"])
def test_a_blank_16_bit_image_keeps_its_level(mode):
    assert decode(Image.frombytes(mode, (1, 1), b"\1\1")).getpixel((0, 0)) == (1, 1, 1)


def test_floats_outside_their_range_are_not_clipped():
    image = Image.fromarray(np.array([[-0.5, np.nan, 1.0, 1.2]], np.float32))
    assert np.asarray(decode(image))[0, :, 0].tolist() == [0, 0, 225, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "RGBa", "La"])
def test_alpha_is_laid_on_white(mode):
    black = Image.fromarray(np.array([[[0, 0], [0, 55], [0, 255]]], np.uint8))
    image = black.convert(mode.upper()).convert(mode)
    assert distance(image, [[[255] * 3, [200] * 3, [0] * 3]]) == 0


@pytest.mark.parametrize("file_format", ["PNG", "GIF"])
def test_a_transparent_palette_entry_is_white(file_format):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 40, 50, 60])
    assert distance(encode(image, file_format, transparency=0), [[[255] * 3, [40, 50, 60]]]) == 0


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "second"),
    [
        (2, 0, b"\x60", b"\0\1", 170),
        (4, 0, b"\x35", b"\0\3", 85),
        (8, 0, b"\3\5", b"\0\3", 5),
        (16, 0, b"\3\4\5\5", b"\3\4", 5),
        (8, 2, b"\1\2\3\3\3\3", b"\0\1\0\2\0\3", 3),
        (16, 2, b"\1\7\2\7\3\7" + b"\7" * 6, b"\1\7\2\7\3\7", 7),
    ],
)
def test_a_transparent_colour_is_white_at_every_depth(depth, colour_type, row, key, second):
    for reading in (Reading(legacy=True), Reading(range=(0, 65535))):
        assert distance(png(2, 1, depth, colour_type, row, key), [[[255] * 3, [second] * 3]], reading) == 0


def test_arrays():
    assert distance(RGB, RGB) == distance(np.dstack([RGB, 0 * GREY + 255]), RGB) == 0
    assert distance(GREY, GREY_AS_RGB) == distance(GREY[..., None], GREY_AS_RGB) == 0


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (RGB.astype(str), "pass numbers"),
        (RGB[None], "height x width"),
        (GREY[0], "height x width"),
        (RGB[:0], "no pixels"),
        (None, "pass a path"),
    ],
)
def test_other_objects_are_refused(image, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(image)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("<html>Not found</html>"), "not an image"),
        (lambda path: path.write_bytes(encode(RGB, "JPEG")[:-60]), "truncated"),
        (lambda path: path.write_bytes(encode(RGB, "PNG")[:-40]), "truncated"),
        (lambda path: path.symlink_to("gone.jpg"), "broken link to gone.jpg"),
        (lambda path: path.mkdir(), "directory"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_an_unreadable_file_is_named_with_its_reason(tmp_path, make, reason):
    make(tmp_path / "bad.jpg")
    with pytest.raises(UnreadableImage, match=f"bad.jpg: .*{reason}"):
        decode(tmp_path / "bad.jpg")


def test_too_many_pixels_are_refused_from_the_header():
    assert MAX_PIXELS > 16384 * 12288  # The largest phone sensors.
    with pytest.raises(UnreadableImage, match="20000 x 20000 pixels is above the limit"):
        decode(png(20000, 20000, 8, 0, b""))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("file_format", "options"),
    [("JPEG", {}), ("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"})],
)
def test_pillows_lower_limit_is_neither_applied_nor_changed(monkeypatch, file_format, options):
    data = encode(STORED[6], file_format, exif=oriented(6), **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert distance(data, RGB) < 5
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]), st.floats(0, 1))
def test_a_file_cut_anywhere_is_whole_or_refused(file_format, share):
    data = encode(RGB, file_format)
    try:
        image = decode(data[: int(share * len(data))])
    except UnreadableImage:
        return
    assert distance(data, np.asarray(image)) == 0


@pytest.mark.parametrize("kind", ["profile", "text", "xmp", "after the pixels"])
def test_a_png_with_much_metadata_is_read_upright(kind):
    much, text = "x" * 2_000_000, PngImagePlugin.PngInfo()
    if kind == "xmp":
        text.add_itxt("XML:com.adobe.xmp", much, zip=True)
        options = {"exif": oriented(6)}
    else:
        text.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>', zip=True)
        options = {"icc_profile": much.encode()} if kind == "profile" else {}
    if kind == "text":
        text.add_text("workflow", much, zip=True)
    data = encode(STORED[6], "PNG", pnginfo=text, **options)
    if kind == "after the pixels":
        data = data[:-12] + chunk(b"zTXt", b"notes\0\0" + zlib.compress(much.encode())) + data[-12:]
    with pytest.raises(ValueError, match="too large"):
        Image.open(io.BytesIO(data)).load()
    assert distance(data, RGB) == 0
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: data.index(b"IDAT") + 20])


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"progressive": True, "restart_marker_blocks": 1}],
)
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["colour", "grey"])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_else(pixels, options):
    thumbnail = encode(RGB[:8, :8], "JPEG")  # Its markers are not the picture's.
    data = encode(pixels, "JPEG", exif=oriented(6) + thumbnail, **options)
    whole = decode(data)
    assert decode(data[:-1]) == decode(data[:-2]) == whole
    markers = [match.start() for match in re.finditer(rb"\xff[^\0]", data)][:-1]
    for end in {*markers, *range(len(data) - 12, len(data) - 2)}:
        with contextlib.suppress(UnreadableImage):
            assert decode(data[:end]) == whole
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: markers[-1] + 16] if not options else data[: markers[-1]])


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}, {"quality": 100}])
def test_zeros_may_follow_a_jpeg_but_not_stand_for_its_pixels(options):
    data = encode(RGB, "JPEG", **options)
    assert decode(data + bytes(999)) == decode(data + b"trailer" + bytes(999)) == decode(data)
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: (data.rindex(b"\xff\xda") + len(data)) // 2] + bytes(9999))


def test_every_real_sample_decodes(format_samples):
    paths = [path for path in format_samples.glob("*/*") if path.name != "LICENSE"]
    assert len(paths) > 190
    assert {decode(path).mode for path in paths} == {"RGB"}


@pytest.mark.parametrize(
    ("sample", "clean", "tolerance"),
    [
        *((f"exif/Landscape_{n}.jpg", "exif/Landscape_1.jpg", 5) for n in range(2, 9)),
        *((f"pillow/hopper_orientation_{n}.webp", "pillow/hopper.png", 8) for n in range(2, 9)),
        ("pillow/hopper.gif", "pillow/hopper.png", 12),
        ("pillow/tiff_16bit_RGB.tiff", "pillow/tiff_16bit_RGB_target.png", 1),
        ("pngsuite/tbbn2c16.png", "pngsuite/tbbn3p08.png", 1),
        ("pngsuite/tbrn2c08.png", "pngsuite/tbbn3p08.png", 1),
        ("pngsuite/tbbn0g04.png", "pngsuite/tbwn0g16.png", 8),
    ],
)
def test_real_samples_match_their_clean_copies(format_samples, sample, clean, tolerance):
    assert distance(format_samples / sample, np.asarray(decode(format_samples / clean))) <= tolerance
