"""What release 0.2 (commit 3bf788a) stored opens and answers as it did there, and can forget and learn on.

That release wrote the fixtures and their answers, through `scenes`. They must never be rewritten. The models learned
`photos(0, 1, 2)` and then `photos(3, 4)`. The workdir was stopped in its second task, after an epoch had been saved.
The model `formats` learned one file of each kind in `images`, and then `photos(0, 1)`.
"""

import json
import logging
import pickle
from pathlib import Path

import numpy as np
import pytest

from boostcl_jax import export, forget, info, learn, load, rename, rollback
from tests import synthetic
from tests.release import scenes

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.2"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())


def assert_as_released(probabilities, scene, atol=1e-3):
    np.testing.assert_allclose(probabilities, ANSWERS[scene], atol=atol, err_msg=scene)


def assert_ranked_as_released(probabilities, scene):
    """After a change the confidence is today's, and every two classes that the release told apart keep their order."""
    released = np.array(ANSWERS[scene])
    above = released[:, :, None] > 1.05 * released[:, None] + 1e-4
    assert (probabilities[:, :, None] > probabilities[:, None])[above].all(), scene


@pytest.mark.parametrize("name", ["lda", "one-pass", "boostcl", "workdir", "exported"])
def test_it_opens_and_exports_with_its_answers(unpacked, name):
    path = unpacked(name, RELEASE.name)
    assert info(path)["format_version"] == 3
    assert_as_released(scenes.answers(path), name)
    export(path, "again")
    assert_ranked_as_released(scenes.answers("again"), name)


@pytest.mark.parametrize("name", ["lda", "one-pass", "boostcl"])
@pytest.mark.parametrize("change", ["export", "rename"])
def test_a_model_learns_to_doubt_unknown_images_at_its_next_change_or_export(unpacked, name, change):
    path = unpacked(name, RELEASE.name)
    foreign = [np.kron(np.random.RandomState(n).randint(0, 2, (4, 4, 3)), np.full((4, 4, 1), 255)) for n in range(20)]
    foreign = np.uint8(foreign)
    before = load(path).predict_proba(foreign)
    export(path, "again") if change == "export" else rename(path, "class-0", "rose")
    after = load("again" if change == "export" else path).predict_proba(foreign)
    assert (before.argmax(axis=1) == after.argmax(axis=1)).all()
    assert after.max(axis=1).mean() < before.max(axis=1).mean() - 0.1


@pytest.mark.parametrize("name", ["lda", "one-pass", "boostcl"])
def test_a_model_learns_on_and_rolls_back(unpacked, name):
    model = unpacked(name, RELEASE.name)
    assert_ranked_as_released(scenes.learn_on(model), f"{name}, learned on")
    rollback(model)
    assert_as_released(scenes.answers(model), name)


def test_lda_forgets(unpacked):
    assert_ranked_as_released(scenes.forget_some(unpacked("lda", RELEASE.name)), "lda, forgot")


def test_an_unfinished_run_resumes_from_its_saved_epoch(unpacked, caplog, undoubting):
    caplog.set_level(logging.INFO, "boostcl_jax")
    assert_as_released(scenes.finish(unpacked("workdir", RELEASE.name)), "workdir, finished", atol=5e-3)
    assert "training after epoch 1" in caplog.text


@pytest.mark.parametrize("name", ["discriminant", "ridge"])
def test_a_pickled_estimator_answers_learns_on_and_forgets(name):
    estimator = pickle.loads((RELEASE / f"{name}.pickle").read_bytes())
    for copy in (pickle.loads(pickle.dumps(estimator)), estimator):
        for scene, probabilities in scenes.estimator_answers(copy).items():
            (assert_as_released if scene == "stored" else assert_ranked_as_released)(probabilities, f"{name}, {scene}")


def test_a_file_of_each_kind_has_its_digest_and_can_be_forgotten(unpacked):
    model, folder = unpacked("formats", RELEASE.name), unpacked("images", RELEASE.name) / "any"
    digests = json.loads((RELEASE / "digests.json").read_text())
    assert sorted(file.name for file in folder.iterdir()) == sorted(digests)
    forgotten = forget(model, [folder / name for name in digests])  # which names any file that it does not know
    assert (forgotten["images"], forgotten["removed"]) == (len(digests), ["any"])
    assert load(model).classes == ["class-0", "class-1"]


def test_it_is_renamed_and_exported_without_its_backbone_too(unpacked, caplog):
    model = unpacked("lda", RELEASE.name)
    Path("backbone").rename("moved")
    rename(model, "class-0", "rose")
    export(model, "again")
    assert "cannot yet tell images of no known class" in caplog.text
    assert_as_released(load("again", backbone="moved").predict_proba(scenes.PROBES), "lda")


def test_a_model_lists_only_the_files_that_it_has_learned_since(unpacked, tmp_path):
    model = unpacked("lda", RELEASE.name)
    before = sum(step["images"] for step in info(model)["history"])
    learn(model, synthetic.write_classes(tmp_path / "new", [9], 1))
    listed = [{"path": str(tmp_path / "new/class-9/0000.png"), "label": "class-9"}]
    assert info(model, files=True) == {"files": listed, "unlisted": before}
