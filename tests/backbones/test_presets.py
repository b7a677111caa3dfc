"""The presets that are timm's models, against features that timm 1.0.32 gave for one image, and the random ones."""

from pathlib import Path

import numpy as np
import pytest

from boostcl_jax import UserError, embed
from boostcl_jax.backbones.backbone import load_backbone
from tests import synthetic


@pytest.mark.slow
@pytest.mark.real_weights
@pytest.mark.parametrize("preset", ["augreg-21k", "augreg-21k-1k", "dino-1k"])
def test_features_match_timm(preset):
    theirs = np.load(Path(__file__).with_name("timm-features.npz"))[preset]
    ours = embed([synthetic.image(0, 0).repeat(14, axis=0).repeat(14, axis=1)], preset)[0]
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


@pytest.mark.real_weights
@pytest.mark.parametrize("preset", ["dinov2-small", pytest.param("sup-21k", marks=pytest.mark.slow)])
def test_random_weights_have_a_presets_architecture(preset):
    assert load_backbone(f"random:{preset}").vit == load_backbone(preset).vit


def test_random_weights_are_the_same_everywhere_and_tell_images_apart():
    assert load_backbone("random:tiny", 16).sha256[:12] == "b0c23a8544e7"
    first, same, other = embed([synthetic.image(0, 0), synthetic.image(0, 1), synthetic.image(1, 0)], "random:tiny")
    assert np.linalg.norm(first - same) < np.linalg.norm(first - other)
    with pytest.raises(UserError, match="one of dinov2-small"):
        load_backbone("random:vit")
