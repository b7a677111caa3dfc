import json

import numpy as np
import safetensors.numpy

from boostcl_jax.backbones import bundles, positions
from boostcl_jax.backbones.configs import Pretrained

SETTINGS = {"heads": 2, "depth": 3, "layer_scale": True, "epsilon": 1e-5, "tanh_gelu": True}
PRETRAINED = Pretrained(
    {"class_token": np.ones(4, np.float32)}, SETTINGS | {"registers": 4}, ((0.1,), (0.2,)), positions.linear, "abc"
)


def test_a_bundle_holds_what_it_was_given(tmp_path):
    bundles.write(tmp_path / "bundle", PRETRAINED)
    np.testing.assert_equal(bundles.read(tmp_path / "bundle"), PRETRAINED)


def test_a_bundle_of_release_2_is_read_whole(tmp_path):
    stored = SETTINGS | {"params": None, "normalisation": [[0.1], [0.2]], "interpolation": "linear"}
    stored |= {"variant": {"registers": 4}, "revision": "abc"}
    safetensors.numpy.save_file(PRETRAINED.params, tmp_path / "bundle", {"settings": json.dumps(stored)})
    np.testing.assert_equal(bundles.read(tmp_path / "bundle"), PRETRAINED)
