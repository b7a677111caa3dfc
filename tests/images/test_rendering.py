"""The devices' views against Pillow's, for the same random choices."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

from boostcl_jax.defaults import FITS
from boostcl_jax.images.crop_plans import CropPlanner
from boostcl_jax.images.distortions import Distorted
from boostcl_jax.images.rendering import render
from boostcl_jax.images.views import augmentation

rng, rendered = np.random.default_rng, jax.jit(render)


def both(view, images, canvas, seed=0):
    planner = CropPlanner.of(view)
    plans = [planner.plan(image, rng([seed, row])) for row, image in enumerate(images)]
    ours = np.asarray(rendered(*planner.batch(plans, len(images) + 1, canvas)), int)
    assert not ours[-1].any()
    return ours[:-1], np.stack([view(image, rng([seed, row])) for row, image in enumerate(images)])


def noise(width, height):
    """Of every level, and often black or white, so that the filter overshoots."""
    return Image.fromarray(rng(width).integers(-100, 355, (height, width, 3)).clip(0, 255).astype(np.uint8))


@given(
    st.lists(st.tuples(st.integers(1, 50), st.integers(1, 50)), min_size=3, max_size=3),
    st.sampled_from([0.01, 0.5, 1]),
    st.floats(0.1, 1),
    st.sampled_from([0, 0.9]),
    st.integers(0, 1000),
    st.sampled_from(FITS),
)
def test_crops_flips_and_brightness_are_pillows_bit_for_bit(sizes, min_area, crop, brightness, seed, fit):
    view = augmentation(37, min_area=min_area, crop=crop, brightness=brightness, fit=fit)
    np.testing.assert_array_equal(*both(view, [noise(*size) for size in sizes], 37, seed))


@pytest.mark.parametrize("canvas", [32, 64])
def test_the_papers_size_is_exact_on_any_canvas_even_with_a_tpus_products(canvas, monkeypatch):
    einsum, short = jax.numpy.einsum, lambda x: jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    monkeypatch.setattr(jax.numpy, "einsum", lambda axes, *factors: einsum(axes, *map(short, factors)))
    np.testing.assert_array_equal(*both(augmentation(224, min_area=0.05), [noise(32, 32), noise(28, 31)], canvas))


def test_distortions_are_pillows_but_for_a_rare_rounding():
    photo = Image.fromarray(load_sample_image("flower.jpg")).resize((32, 32))
    view = Distorted(augmentation(224, min_area=0.2), blur=0.5, solarise=0.3)
    ours, pillows = both(view, [photo, noise(32, 32)] * 8, 32)
    errors = np.abs(ours - pillows)
    assert errors.mean(axis=(1, 2, 3)).max() < 0.05
    assert errors.max() <= 8  # one step of an 8-bit hue is six levels
