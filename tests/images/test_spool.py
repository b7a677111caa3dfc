import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from boostcl_jax.defaults import FITS
from boostcl_jax.images.decoding import decode
from boostcl_jax.images.reading import Reading
from boostcl_jax.images.spool import Spool
from boostcl_jax.images.views import Crop


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40), st.booleans()), min_size=1, max_size=5),
    st.sampled_from(FITS),
    st.sampled_from([(), (3, 1, 2)]),
)
def test_a_spooled_image_has_the_view_that_it_had(shapes, fit, bands):
    rng, reading = np.random.default_rng(0), Reading(bands=bands)
    images = [rng.integers(0, 256, (height, width, 3), np.uint8) for height, width, _ in shapes]
    view = Crop(16, fit=fit, reading=reading)
    spool = Spool(images, view)
    for row in reversed([row for row, (*_, kept) in enumerate(shapes) if kept]):
        spool.keep(row, decode(images[row], reading=reading))
        assert spool[row] is not images[row]
        assert spool[row].size <= 16 * 16 * 3
    for pair in zip(spool[:], images, strict=True):
        np.testing.assert_array_equal(*(view(decode(image, reading=reading), rng) for image in pair))


def test_a_large_jpeg_is_decoded_smaller_upright_and_with_nearly_the_same_view():
    rng, exif = np.random.default_rng(0), Image.Exif()
    photo = Image.fromarray(rng.integers(0, 256, (30, 45, 3), np.uint8)).resize((900, 600), Image.Resampling.BICUBIC)
    exif[0x0112] = 6  # turned by a quarter
    photo.save(file := io.BytesIO(), "JPEG", exif=exif)
    jpeg = file.getvalue()
    assert [decode(jpeg, side).size for side in (None, 301, 300, 128)] == [
        (600, 900),
        (600, 900),
        (300, 450),
        (150, 225),
    ]
    full, quick = (Crop(64)(decode(jpeg, side), rng).astype(int) for side in (None, 128))
    assert np.abs(full - quick).mean() < 2
    assert decode(jpeg[:-2], 128) == decode(jpeg, 128)  # without its end marker
