"""A model reads images as its settings say, whatever they come in."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile

from boostcl_jax import UserError, evaluate, forget, learn, load, merge
from tests import synthetic

LABELS = [0, 1] * 4
IMAGES = [synthetic.image(label, number, noise=60) for number, label in enumerate(LABELS)]
NAMES = [["rose", "tulip"][label] for label in LABELS]


class Tensors:
    """A dataset as PyTorch has them."""

    def __init__(self, labels, classes):
        self.labels, self.classes = labels, classes

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return np.moveaxis(IMAGES[row], -1, 0) / 255, self.labels[row]


def test_a_frame_and_a_dataset_are_learned_evaluated_and_forgotten_alike(backbone, assert_same, tmp_path):
    frame, dataset = pd.DataFrame({"image": IMAGES, "label": NAMES}), Tensors(LABELS, ["rose", "tulip"])
    for name, source in {"frame": frame, "dataset": dataset}.items():
        assert learn(tmp_path / name, source, overrides=synthetic.settings(backbone))["added"] == ["rose", "tulip"]
        assert evaluate(tmp_path / name, source)["accuracy"] == 100
        assert load(tmp_path / name).predict(source) == NAMES
    assert_same(tmp_path / "frame", tmp_path / "dataset")
    with pytest.raises(UserError, match="learned under another class"):
        forget(tmp_path / "frame", Tensors([1], ["rose", "tulip"]))
    assert forget(tmp_path / "frame", Tensors(LABELS[:2], ["rose", "tulip"]))["images"] == 2
    assert forget(tmp_path / "dataset", frame[["image"]][:2])["images"] == 2
    assert_same(tmp_path / "frame", tmp_path / "dataset")


def test_a_new_model_sees_the_ends_of_a_wide_picture(backbone, tmp_path):
    wide = [np.pad(image, [(0, 0), (0, 2 * len(image)), (0, 0)]) for image in IMAGES]
    for fit, more in {"whole": {}, "crop": {"data__fit": "crop"}}.items():
        learn(tmp_path / fit, wide, NAMES, overrides=synthetic.settings(backbone, **more))
    assert load(tmp_path / "whole").predict(wide) == NAMES
    assert len(set(load(tmp_path / "crop").predict(wide))) == 1
    with pytest.raises(UserError, match=r"second anew with --config\.data\.fit=crop, or the first with .*=squash"):
        merge(tmp_path / "both", tmp_path / "crop", tmp_path / "whole")


def test_bands_and_range_stay_with_a_model(boostcl, backbone, tmp_path):
    for number, (image, name) in enumerate(zip(IMAGES, NAMES, strict=True)):
        (tmp_path / "scans" / name).mkdir(parents=True, exist_ok=True)
        cube = np.dstack([image[..., ::-1], 0 * image]).astype(np.uint16) + 1000
        tifffile.imwrite(tmp_path / "scans" / name / f"{number}.tif", cube, photometric=1, planarconfig="contig")
    model, scans, flags = tmp_path / "model", tmp_path / "scans", synthetic.flags(synthetic.settings(backbone))
    assert "6 bands" in boostcl("learn", model, scans, *flags, status=2).err
    boostcl("learn", model, scans, *flags, "--config.data.bands=3,2,1", "--config.data.range=1000,1255")
    learn(tmp_path / "twin", IMAGES, NAMES, overrides=synthetic.settings(backbone))
    expected = load(tmp_path / "twin").predict_proba(IMAGES[::2] + IMAGES[1::2])
    np.testing.assert_allclose(load(model).predict_proba(scans), expected, atol=1e-4)
    assert json.loads(boostcl("evaluate", model, scans, "--json").out)["accuracy"] == 100
    assert forget(model, [scans / "rose" / "0.tif"])["images"] == 1
    assert "fixed once" in boostcl("learn", model, scans, "--config.data.range=auto", status=2).err
