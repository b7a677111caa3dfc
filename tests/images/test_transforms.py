import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from boostcl_jax.defaults import FITS
from boostcl_jax.errors import UserError
from boostcl_jax.images.views import PADDING, Crop, augmentation

rng = np.random.default_rng


def noise(width, height):
    return Image.fromarray(rng(0).integers(40, 216, (height, width, 3), np.uint8))


@pytest.mark.parametrize("side", [8, 28, 75])
def test_a_square_is_resized_straight_to_the_size(side):
    image = noise(side, side)
    expected = image.resize((28, 28), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(Crop(28)(image, rng(0)), expected)


@pytest.mark.parametrize(
    ("shape", "resized", "corner"), [((500, 375), (341, 256), (58, 16)), ((100, 200), (256, 512), (16, 144))]
)
def test_the_papers_view_is_a_resize_to_256_and_a_centre_crop(shape, resized, corner):
    image, (left, top) = noise(*shape), corner
    expected = np.asarray(image.resize(resized, Image.Resampling.BICUBIC), int)
    view = Crop(224, 0.875)(image, rng(0))
    assert np.abs(view - expected[top : top + 224, left : left + 224]).max() <= 2


def test_a_long_thin_image_is_not_enlarged_whole():
    image = Image.new("RGB", (500_000, 1), (1, 2, 3))  # 100 GB at a height of 224.
    for transform in (Crop(224), augmentation(224, min_area=0.1)):
        assert (transform(image, rng(0)) == (1, 2, 3)).all()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 20), st.floats(0.01, 1), st.floats(0.1, 1))
def test_any_image_gives_a_repeatable_square(width, height, size, min_area, crop):
    transform = augmentation(size, min_area=min_area, brightness=0.3, crop=crop)
    first, second = (transform(noise(width, height), rng(1)) for _ in range(2))
    assert (first.shape, first.dtype) == ((size, size, 3), np.uint8)
    np.testing.assert_array_equal(first, second)


def test_the_default_augmentation_mirrors_half_of_the_evaluation_views():
    image = noise(30, 20)
    plain = Crop(8, 0.8)(image, rng(0))
    views = [augmentation(8, crop=0.8)(image, rng(seed)) for seed in range(100)]
    mirrored = sum(np.array_equal(view, plain[:, ::-1]) for view in views)
    assert 35 < mirrored < 65
    assert sum(np.array_equal(view, plain) for view in views) == 100 - mirrored


def test_random_crops_cover_the_stated_areas_and_aspects():
    coordinates = Image.fromarray(np.dstack([*np.mgrid[:200, :200], np.zeros((200, 200))]).astype(np.uint8))
    transform = augmentation(50, min_area=0.3, flip=False)
    spans = [np.ptp(transform(coordinates, rng(seed)), axis=(0, 1))[:2] for seed in range(100)]
    down, across = np.transpose(spans) / 200 * 50 / 49
    area, aspect = down * across, across / down
    assert 0.29 < area.min() < 0.35 < 0.85 < area.max() < 1.02
    assert 0.73 < aspect.min() < 0.8 < 1.25 < aspect.max() < 1.36


def test_brightness_scales_and_saturates():
    image, transform = Image.new("RGB", (4, 4), (100, 250, 0)), augmentation(4, brightness=0.25)
    red, green, _ = np.transpose([transform(image, rng(seed))[0, 0] for seed in range(100)])
    assert 75 <= red.min() < 80 < 120 < red.max() <= 125
    assert (green[red > 102] == 255).all()


@pytest.mark.parametrize("setting", [{"min_area": 0}, {"crop": 1.5}, {"brightness": -0.1}])
def test_bad_settings_are_named(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        augmentation(8, **setting)


@given(st.integers(1, 60), st.sampled_from([1, 0.875]), st.sampled_from([1, 0.3]))
def test_a_square_picture_is_the_same_under_every_fit(side, crop, min_area):
    image = Image.fromarray(rng(side).integers(0, 256, (side, side, 3), np.uint8))
    views = [augmentation(16, crop=crop, min_area=min_area, fit=fit)(image, rng(0)) for fit in FITS]
    np.testing.assert_array_equal(views[1:], [views[0]] * 2)


@pytest.mark.parametrize("size", [(90, 30), (7, 300)])
def test_squash_and_pad_show_all_of_a_picture(size):
    image = Image.fromarray(rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))
    np.testing.assert_array_equal(Crop(28, fit="squash")(image, rng(0)), image.resize((28, 28)))
    np.testing.assert_array_equal(Crop(28, fit="pad")(image, rng(0)), ImageOps.pad(image, (28, 28), color=PADDING))
    assert Crop(28, fit="pad")(Image.new("RGB", (100_000, 1)), rng(0)).shape == (28, 28, 3)


@pytest.mark.parametrize("fit", ["squash", "pad"])
def test_a_large_training_crop_spans_a_wide_picture(fit):
    ends = np.zeros((20, 100, 3), np.uint8)
    ends[:, :15, 0] = ends[:, -15:, 1] = 255
    views = [augmentation(32, min_area=0.9, fit=fit)(Image.fromarray(ends), rng(seed)) for seed in range(20)]
    assert np.max(views, axis=(1, 2))[:, :2].min() > 250
