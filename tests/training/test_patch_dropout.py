"""A step with patch dropout reads the kept patches, each at its own place, and no others."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boostcl_jax import learn, load
from boostcl_jax.backbones.vit import Tap
from boostcl_jax.training.patch_dropout import choose_patches
from tests import synthetic
from tests.onnx.test_int8 import FAMILIES, PIXELS, PLAIN, random_backbone


@settings(max_examples=8)
@given(st.integers(1, 256), st.floats(0, 0.95), st.integers(0, 2**31))
def test_each_image_keeps_its_share_of_distinct_patches_by_its_own_seed(patches, dropout, seed):
    seeds = np.arange(seed, seed + 400, dtype=np.uint32)
    kept = np.asarray(choose_patches(seeds, patches, dropout))
    assert abs(kept.shape[1] - patches * (1 - dropout)) < 1
    assert (np.diff(kept) > 0).all()
    assert set(kept.ravel()) == set(range(patches))
    np.testing.assert_array_equal(choose_patches(seeds[::-1], patches, dropout), kept[::-1])


@pytest.mark.parametrize("architecture", [PLAIN, *FAMILIES.values()], ids=["plain", *FAMILIES])
def test_kept_patches_keep_their_places_and_the_others_are_not_read(architecture):
    backbone, rng = random_backbone(architecture), np.random.default_rng(0)
    vit, tokens = backbone.vit.clone(taps=(Tap(1, patches=True),)), [np.ones((len(PIXELS), 2, 32), np.float32)]
    features = jax.jit(lambda pixels, kept: vit.clone(kept=kept).features(backbone.params, pixels, tokens=tokens))
    shuffled = rng.permuted(np.tile(np.arange(16), (len(PIXELS), 1)), axis=1)
    np.testing.assert_allclose(features(PIXELS, shuffled), features(PIXELS, None), atol=1e-4)

    kept = shuffled[:, :7]
    is_kept = (kept[:, :, None] == np.arange(16)).any(axis=1).reshape(-1, 4, 4, 1).repeat(4, 1).repeat(4, 2)
    np.testing.assert_array_equal(features(PIXELS * is_kept, kept), features(PIXELS, kept))
    assert np.abs(features(PIXELS, kept) - features(PIXELS, None)).max() > 0.01


def test_it_changes_training_and_the_model_still_reads_whole_images(backbone, tmp_path):
    images, losses = synthetic.write_classes(tmp_path / "images", range(3), 10), []
    for share in (0.0, 0.5):
        overrides, heard = synthetic.settings(backbone, train__patch_dropout=share), []
        learn(tmp_path / str(share), images, method="one-pass", overrides=overrides, callback=heard.append)
        losses.append(heard[0]["main stage/loss"])
    assert losses[0] != losses[1]
    model = load(tmp_path / "0.5")
    assert model.method.main.encoder.backbone.vit.kept is None
    assert model.predict([synthetic.image(label, 99) for label in range(3)]) == model.classes
