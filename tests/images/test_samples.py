"""Images of more than 8 bits or three bands look like their 8-bit twins."""

import contextlib
import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import UnreadableImage, decode
from boostcl_jax.images.reading import Reading

RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
RGB[0, :2] = [[0], [255]]
PLANES, GREY, DEEP = np.moveaxis(RGB, -1, 0), RGB[..., 0], RGB.astype(np.uint16) * 16
SHAPE = np.pad(np.full((8, 8), 255, np.uint8), [(8, 8), (12, 12)])


def tiff(*pages, **options):
    file = io.BytesIO()
    writing = {key: options.pop(key) for key in ("imagej", "ome", "byteorder", "bigtiff") if key in options}
    with tifffile.TiffWriter(file, **writing) as writer:
        for page in pages:
            writer.write(page, **options)
    return file.getvalue()


def png(pixels):
    return bytes(imagecodecs.png_encode(pixels))


def jpeg_2000(pixels):
    return bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="jp2"))


def read(image, range="auto", bands="auto"):
    return np.asarray(decode(image, reading=Reading.parse(range, bands)), int)


def assert_shows(found, expected, atol=0):
    np.testing.assert_allclose(found, np.broadcast_to(np.atleast_3d(expected), found.shape), atol=atol)


def stack(*others):
    return np.stack([PLANES, *others])


TWINS = {
    "12 bits": lambda: tiff(DEEP, photometric="rgb", compression="lzw", byteorder=">"),
    "12 bits in a PNG": lambda: png(DEEP),
    "12 bits in a JPEG 2000": lambda: jpeg_2000(DEEP),
    "infrared in a JPEG 2000": lambda: jpeg_2000(np.dstack([RGB, GREY])),
    "deep infrared in a JPEG 2000": lambda: jpeg_2000(np.dstack([DEEP, DEEP[..., 0]])),
    "a compression that Pillow lacks": lambda: tiff(RGB, compression="lerc"),
    "a big-endian BigTIFF": lambda: tiff(RGB, bigtiff=True, byteorder=">"),
    "floats": lambda: tiff(RGB / 255, photometric="rgb", bigtiff=True),
    "planes": lambda: tiff(PLANES.astype(np.uint16) * 257, photometric="rgb", planarconfig="separate", tile=(16, 16)),
    "grey bands": lambda: tiff(DEEP, photometric="minisblack", planarconfig="contig"),
    "plain pages": lambda: tiff(*PLANES),
    "ImageJ's times": lambda: tiff(stack(0 * PLANES), imagej=True, metadata={"axes": "TCYX"}),
    "OME's depths": lambda: tiff(stack(0 * PLANES).swapaxes(0, 1), ome=True, metadata={"axes": "CZYX"}),
    "infrared": lambda: tiff(np.dstack([RGB, GREY]), photometric="rgb", extrasamples=["unassalpha"]),
    "infrared, opened": lambda: Image.open(io.BytesIO(TWINS["infrared"]())),
    "deep infrared": lambda: tiff(np.dstack([DEEP, 3 * DEEP[..., 0]]), photometric="rgb", extrasamples=["unspecified"]),
    "turned": lambda: tiff(np.rot90(DEEP), photometric="rgb", extratags=[(274, "H", 1, 6)]),
    "a deep array": lambda: DEEP,
    "a tensor": lambda: (PLANES / 255).astype(np.float32),
}


@pytest.mark.parametrize("kind", TWINS)
def test_colour_in_any_form_is_its_twin(kind):
    assert_shows(read(TWINS[kind]()), RGB)


@given(st.sampled_from(["u2", "i2", "i4", "f4", "f8"]), st.integers(2, 20), st.integers(1000, 25_000), st.booleans())
def test_gain_and_offset_do_not_matter(dtype, gain, offset, has_hot_pixel):
    values, expected = (GREY.astype(int) * gain + offset).astype(dtype), GREY.copy()
    if has_hot_pixel and offset < 10_000:
        values[5, 5], expected[5, 5] = 32_000, 255
    for image in (tiff(values), values):
        assert_shows(read(image), expected)


@pytest.mark.parametrize(
    ("value", "tags"), [(290, [(42113, "s", 0, "290")]), (-9999, []), (0, []), (np.nan, []), (-3.4e38, [])]
)
def test_no_data_is_black_and_leaves_the_rest_alone(value, tags):
    values, expected = (GREY / 10 + 300).astype(np.float32), GREY.copy()
    values[12:], expected[12:] = value, 0
    assert_shows(read(tiff(values, extratags=tags)), expected)


def test_what_uses_most_of_its_range_or_was_8_bit_is_not_stretched():
    bright, dim = GREY // 4 * 3 + 50, RGB // 8 + 20
    deep = tiff(bright.astype(np.uint16) * 257)
    assert_shows(read(deep), bright)
    assert_shows(read(deep, "legacy"), bright)
    for wider in (dim / 255, dim.astype(np.float32), dim.astype(int)):
        assert_shows(read(wider), dim)


def test_small_values_are_not_taken_for_a_dark_8_bit_photo():
    assert_shows(read(tiff(GREY * np.float32(1e-9))), GREY)
    assert_shows(read(tiff((GREY // 17 + 20).astype(np.int16))), GREY // 17 * 17)
    assert_shows(read(SHAPE > 0), SHAPE)


def test_a_fixed_range_keeps_levels_and_leaves_8_bits_alone():
    warm = GREY.astype(np.uint16) + 1100
    assert_shows(read(tiff(warm), "1000,1255"), np.minimum(GREY + 100.0, 255))
    assert_shows(read(RGB, "1000,1255"), RGB)


def test_many_bands_are_counted_and_can_be_chosen():
    cube = np.dstack([DEEP] * 4 + [DEEP[..., 0]])
    pages = np.moveaxis(cube, -1, 0)
    shallow = np.dstack([RGB] * 4 + [GREY])
    as_arrays = tiff(cube), tiff(shallow), tiff(np.moveaxis(shallow, -1, 0))
    for image in (tiff(cube, photometric="minisblack", planarconfig="contig"), tiff(*pages), *as_arrays, cube, pages):
        with pytest.raises(UnreadableImage, match=r"13 bands.*--config\.data\.bands="):
            read(image)
        assert_shows(read(image, bands="6,5,4"), RGB[..., ::-1])
        assert_shows(read(image, bands="13"), GREY)
    assert_shows(read(np.tile(RGB[:, :24], 40), bands="1,2,3"), RGB[:, :24])  # more bands than rows
    assert_shows(read(png(RGB), bands="3,2,1"), RGB[..., ::-1])
    with pytest.raises(UnreadableImage, match=r"3 band\(s\), but data\.bands asks for band 4"):
        read(RGB, bands="4,3,2")


def test_two_channels_are_red_and_green_and_other_pages_are_left():
    assert_shows(read(tiff(PLANES[:2], imagej=True)), RGB * [1, 1, 0])
    assert_shows(read(tiff(PLANES[:2])), RGB * [1, 1, 0])
    assert_shows(read(tiff(*PLANES[:2])), GREY)
    assert_shows(read(tiff(PLANES.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})), GREY)


@pytest.mark.parametrize("level", [0, 200, 240, 255])
def test_a_shape_on_a_transparent_ground_shows(level):
    icon = np.dstack([np.full_like(RGB, level), SHAPE])
    expected = np.where(SHAPE, level, 0 if level > 200 else 255)
    deep = icon.astype(np.uint16) * 257
    for image in (icon, png(icon), tiff(icon), png(deep), tiff(deep)):
        assert_shows(read(image), expected)
    for image in (icon, png(icon)):
        assert_shows(read(image, "legacy"), np.where(SHAPE, level, 255))


def test_a_normalised_tensor_is_refused():
    with pytest.raises(UnreadableImage, match="normalised"):
        read((PLANES / 255 - 0.45) / 0.22)


@given(st.sampled_from(["12 bits", "12 bits in a PNG", "floats", "planes"]), st.floats(0, 1))
def test_a_deep_file_cut_anywhere_is_whole_or_refused(kind, share):
    data = TWINS[kind]()
    with contextlib.suppress(UnreadableImage):
        assert_shows(read(data[: int(share * len(data))]), RGB)


@pytest.mark.parametrize("text", [("5", "auto"), ("9,1", "auto"), ("0,inf", "auto"), ("auto", "0,1"), ("auto", "r")])
def test_a_wrong_setting_is_explained(text):
    with pytest.raises(UserError, match=r"data\.(range|bands) is .*; use auto"):
        Reading.parse(*text)
