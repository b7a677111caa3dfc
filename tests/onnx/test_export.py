"""An ONNX file answers as the model does."""

import functools
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from boostcl_jax import config, model
from boostcl_jax.errors import UserError
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.onnx.sessions import open_session
from boostcl_jax.onnx.translation import translate_by_row
from boostcl_jax.runtime.context import Context
from boostcl_jax.workflows.export import write_onnx
from tests import synthetic

PROBES = np.stack([synthetic.image(number % 6, 900 + number, noise=150) for number in range(60)])
NAMES = ["rose", "żółw", 'a "b"', "007", "x,y", "tulip"]


def blank(backbone, method, **more):
    return model.create(config.resolved(config.defaults(method), synthetic.settings(backbone, **more)))


@pytest.fixture(scope="module")
def learned(backbone):
    """Three tasks of two classes. Adapters are random instead of trained, which would take long to compile."""

    @functools.cache
    def learn(method, **more):
        start, rng, context = blank(backbone, method, train__epochs=0, **more), np.random.default_rng(0), Context()
        shake = lambda x: x + rng.normal(0, 0.1, x.shape).astype(x.dtype) if x.dtype == np.float32 else x  # noqa: E731
        main = start.state.stages["main"]
        stages = start.state.stages | {"main": main._replace(adapter=jax.tree.map(shake, main.adapter))}
        state = start.state._replace(stages=stages)
        for task in range(3):
            labels = 2 * task + np.arange(24) % 2
            images = [synthetic.image(label, number, noise=110) for number, label in enumerate(labels)]
            state = learner.learn_task(start.method, state, ImageSet(images, labels), context)[0]
        return model.Model(start.method, state, replace(start.record, classes=NAMES))

    return learn


def answers(file, images):
    return open_session(str(file), threads=1).run(["probabilities"], {"images": images})[0]


@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("lda", {}),
        ("one-pass", {}),
        ("ncm", {}),
        ("ridge", {}),
        ("adam", {"adapter__kind": "ssf"}),
        ("ranpac", {}),
        ("layup", {}),
        ("anacp", {}),
        ("boostcl-s", {}),
        ("boostcl", {"head__views": 4}),
        ("boostcl", {"head__views": 4, "routing__steps": 3, "routing__filter": "train"}),
    ],
    ids=str,
)
def test_probabilities_are_those_of_predict(learned, tmp_path, method, more):
    ours = learned(method, **more)
    write_onnx(ours, tmp_path / "model.onnx", int8=False)
    expected = ours.predict_proba(PROBES)
    assert (expected.max(axis=1) < 0.9).any(), "saturated answers would hide a difference"
    np.testing.assert_allclose(answers(tmp_path / "model.onnx", PROBES), expected, atol=1e-3)


def test_the_probes_take_both_ways_of_routing(learned):
    predictor = learned("boostcl", head__views=4)._predictor
    assert 2 < predictor(list(PROBES)).passes < 3
    filtered = learned("boostcl", head__views=4, routing__steps=3, routing__filter="train")._predictor
    assert 0 < filtered(list(PROBES)).decision.early.mean() < 1


def test_int8_is_smaller_and_close_and_takes_any_batch(learned, tmp_path):
    ours, files = learned("boostcl", head__views=4), [tmp_path / "float32.onnx", tmp_path / "int8.onnx"]
    for int8, file in enumerate(files):
        write_onnx(ours, file, bool(int8))
    exact, rounded = (answers(file, PROBES) for file in files)
    assert files[1].stat().st_size < files[0].stat().st_size
    assert 1e-5 < np.median(np.abs(rounded - exact).max(axis=1)) < 0.03
    np.testing.assert_array_equal(answers(files[1], PROBES[7:8]), rounded[7:8])
    np.testing.assert_array_equal(answers(files[1], PROBES[::-3]), rounded[::-3])
    metadata = open_session(str(files[1])).get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), metadata["image_size"]) == (NAMES, "16")


@pytest.mark.parametrize(
    "settings",
    [
        {"combine": "vote", "gamma": 0.4},
        {"combine": "adaboost", "activation": "softplus"},
        {"combine": "sum", "activation": "leaky_relu"},
        {"combine": "sum", "width": 0},
    ],
    ids=str,
)
def test_every_ridge_head_scores_as_it_does_itself(settings):
    head = Ridge(**{"views": 5, "width": 8, "ridge": 1.0} | settings)
    state, _ = head.update(head.init(12), *synthetic.blobs(200, 7, spread=2), {})
    features, _ = synthetic.blobs(300, 7, spread=2, seed=1)
    file = translate_by_row(lambda _, x: head.trace(state, x[None])[0], None, features[0], ("x", "y"), {}, False)
    expected = head.apply(state, features)
    np.testing.assert_allclose(open_session(file, 1).run(None, {"x": features})[0], expected, atol=2e-4)
    overruled = expected.argmax(axis=1) != replace(head, combine="sum").apply(state, features).argmax(axis=1)
    assert overruled.any() == (head.combine != "sum")


@pytest.mark.parametrize(
    ("method", "more", "message"),
    [
        ("l2p", {}, "l2p has no ONNX export.*lda"),
        ("ease", {}, "ease has no ONNX export"),
        ("boostcl-plus", {}, "boostcl-plus has no ONNX export"),
        ("boostcl", {"head__views": 17}, "vote of 16 views"),
        ("boostcl", {"first_backbone__image_size": 8}, "8 and 16 pixels"),
    ],
)
def test_what_has_no_export_is_refused_by_name(backbone, tmp_path, method, more, message):
    with pytest.raises(UserError, match=message):
        write_onnx(blank(backbone, method, **more), tmp_path / "new" / "model.onnx", int8=False)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_or_left_half_written(learned, tmp_path, monkeypatch):
    (file := tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        write_onnx(learned("ncm"), file, int8=False)
    with pytest.raises(UserError, match="Cannot write"):
        write_onnx(learned("ncm"), file / "below.onnx", int8=False)
    monkeypatch.setattr("boostcl_jax.onnx.graph.LARGEST", 1000)
    with pytest.raises(UserError, match="an ONNX file holds 2"):
        write_onnx(learned("ncm"), tmp_path / "large.onnx", int8=False)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "mine")


MANUAL = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text()


def crop_as_release_2_did(file, image):
    """The client in the manual of release 0.2."""
    session = open_session(str(file))
    size, crop = (json.loads(session.get_modelmeta().custom_metadata_map[key]) for key in ("image_size", "crop"))
    image = image.resize([side * round(size / crop) // min(image.size) for side in image.size], Image.BICUBIC)
    left, top = (round((side - size) / 2) for side in image.size)
    return session.run(None, {"images": np.asarray(image)[None, top : top + size, left : left + size]})[0]


@pytest.mark.parametrize("crop", [1.0, 0.875])
def test_a_client_that_crops_is_right_on_squares_and_refused_otherwise(learned, tmp_path, crop):
    ours, file = learned("ncm", data__fit="squash", data__crop=crop), tmp_path / "model.onnx"
    write_onnx(ours, file, int8=False)
    image = Image.fromarray(PROBES[0])
    square = image.resize((40, 40))
    np.testing.assert_allclose(crop_as_release_2_did(file, square), ours.predict_proba([square]), atol=1e-4)
    for size in [(60, 40), (40, 43), (400, 40)]:
        with pytest.raises(Exception, match="sees the whole picture"):
            crop_as_release_2_did(file, image.resize(size))
    found = open_session(str(file)).run(None, {"images": np.asarray(square)[None]})[0]
    np.testing.assert_allclose(found, ours.predict_proba([square]), atol=2e-2)
    assert json.loads((tmp_path / "model.onnx.json").read_text())["classes"] == NAMES


@pytest.mark.processes
@pytest.mark.parametrize(
    "more", [{"data__crop": 0.875}, {"data__fit": "squash", "data__crop": 1.0}, {"data__fit": "pad"}]
)
def test_the_manuals_client_needs_nothing_of_ours(learned, tmp_path, more):
    ours = learned("ncm", **more)
    write_onnx(ours, tmp_path / "model.onnx", int8=False)
    photos, turned = [], Image.Exif()
    turned[0x0112] = 6
    for label, (size, mode, exif) in enumerate([((61, 40), "RGB", turned), ((33, 50), "L", b""), ((16, 16), "P", b"")]):
        photos.append(str(tmp_path / f"{label}.png"))
        Image.fromarray(synthetic.image(label, 0, noise=110)).resize(size).convert(mode).save(photos[-1], exif=exif)
    client = re.search(r"```python\n(.*?InferenceSession.*?)```", MANUAL, re.DOTALL)[1]
    assert len([line for line in client.splitlines() if line]) <= 15
    barred = "import sys; sys.modules.update(dict.fromkeys(['boostcl_jax', 'jax', 'onnx']))\n"
    command = [sys.executable, "-c", barred + client, "model.onnx", *photos]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    _, labels, confidences = zip(*(line.split("\t") for line in lines), strict=True)
    assert list(labels) == ours.predict(photos)
    np.testing.assert_allclose(np.float64(confidences), ours.predict_proba(photos).max(axis=1), atol=1e-3)
