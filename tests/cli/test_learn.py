import json
import shutil
import unicodedata

import numpy as np
import pytest

from boostcl_jax import load
from boostcl_jax.storage.store import Store
from tests import synthetic

IMAGES = [synthetic.image(label, 500) for label in range(6)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_classes_are_appended_and_old_ones_remembered(boostcl, model, tmp_path):
    folder = synthetic.write_classes(tmp_path / "more", {"zebra": 4, "007": 3, "class-1": 1}, count=2, first=100)
    said = boostcl("learn", model, folder).out
    assert "Added 2 classes from 6 images" in said
    assert [line.split()[:3] for line in said.splitlines()[2:5]] == [
        ["class-1", "known", "2"],
        ["007", "new", "2"],
        ["zebra", "new", "2"],
    ]
    info = json.loads(boostcl("info", model, "--json").out)
    assert (info["classes"], info["tasks"], info["format_version"]) == (
        ["class-0", "class-1", "class-2", "007", "zebra"],
        2,
        4,
    )
    assert load(model).predict(IMAGES[:5]) == info["classes"]
    assert "007, zebra" in boostcl("info", model).out


def test_it_says_which_known_class_a_new_one_is_confused_with(boostcl, model, tmp_path):
    said = boostcl("learn", model, synthetic.write_classes(tmp_path / "more", {"twin": 1}, count=12, first=100)).out
    assert "class-1 (" in said.splitlines()[2]
    assert "100%" not in said


def test_both_unicode_forms_of_a_name_are_one_class(boostcl, model, tmp_path):
    for number, form in enumerate(["NFD", "NFC"]):
        name = unicodedata.normalize(form, "crème, 猫")
        boostcl("learn", model, synthetic.write_classes(tmp_path / form, {name: 3}, count=2, first=2 * number))
    assert load(model).classes[3:] == [unicodedata.normalize("NFC", "crème, 猫")]


def test_the_same_images_are_refused_unless_forced(boostcl, model, tmp_path):
    again = synthetic.write_classes(tmp_path / "elsewhere", range(3), count=12)
    assert "--force" in boostcl("learn", model, again, status=2).err
    boostcl("learn", model, again, "--force")
    assert Store(model).current() == 2


def test_unreadable_files_are_all_named_and_nothing_changes(boostcl, model, tmp_path):
    folder, before = synthetic.write_classes(tmp_path / "more", [3, 4], count=3), contents(model)
    broken = [folder / "class-3" / "empty.jpg", folder / "class-4" / "cut.png"]
    broken[0].touch()
    broken[1].write_bytes((folder / "class-4" / "0000.png").read_bytes()[:200])
    message = boostcl("learn", model, folder, status=2).err
    assert all(str(path) in message for path in broken)
    assert contents(model) == before
    assert "from 6 images" in boostcl("learn", model, folder, "--skip-unreadable").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method=ncm", "method is ridge"),
        ("--config.head.width=50", "head.width"),
        ("--config.data.num_tasks=2", "`train`"),
    ],
)
def test_what_is_fixed_cannot_change(boostcl, model, tmp_path, words, message):
    folder = synthetic.write_classes(tmp_path / "more", [3], count=2)
    assert message in boostcl("learn", model, folder, words, status=2).err


def test_splits_are_not_learned_as_classes(boostcl, backbone, dataset, tmp_path):
    result = boostcl("learn", tmp_path / "new", dataset, *synthetic.flags(synthetic.settings(backbone)), status=2)
    assert str(dataset / "train") in result.err
    assert not (tmp_path / "new").exists()


def test_rollback_undoes_one_learn_and_learning_goes_on(boostcl, model, tmp_path):
    folders = [synthetic.write_classes(tmp_path / str(label), [label], count=4) for label in (3, 4, 5)]
    assert "only once" in boostcl("rollback", model, status=2).err
    boostcl("learn", model, folders[0])
    straight = shutil.copytree(model, tmp_path / "straight")
    boostcl("learn", model, folders[1])
    assert sorted(path.name for path in model.glob("task-*")) == ["task-0002", "task-0003"]
    assert "class-4" in boostcl("rollback", model).out
    assert "has been" in boostcl("rollback", model, status=2).err
    for path in (model, straight):
        boostcl("learn", path, folders[2])
    np.testing.assert_equal(Store(model).state(3), Store(straight).state(3))


def test_a_train_workdir_is_a_model(boostcl, backbone, dataset, tmp_path):
    train = "train", "--config=folder", "--workdir", tmp_path / "run", f"--config.data.source={dataset}"
    train += (*synthetic.flags(synthetic.settings(backbone, data__num_tasks=2, head__views=3)),)
    boostcl(*train)
    assert "came from `train`" in boostcl("rollback", tmp_path / "run", status=2).err
    said = boostcl("learn", tmp_path / "run", synthetic.write_classes(tmp_path / "more", [6, 7], 8)).out
    assert "cannot tell its accuracy" in said
    assert "Estimated" not in said
    assert load(tmp_path / "run").predict([synthetic.image(7, 99), IMAGES[0]]) == ["class-7", "class-0"]
    assert "`learn` has added" in boostcl(*train, status=2).err
    boostcl("rollback", tmp_path / "run")
    boostcl(*train)


def test_an_export_is_two_files_and_cannot_learn(boostcl, model, dataset, tmp_path):
    boostcl("export", model, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model.json", "model.safetensors"]
    assert json.loads(boostcl("info", tmp_path / "out", "--json").out)["kind"] == "export"
    assert "exists already" in boostcl("export", model, tmp_path / "out", status=2).err
    assert "only predict" in boostcl("learn", tmp_path / "out", dataset / "train", status=2).err


def test_other_weights_are_refused_and_moved_ones_accepted(boostcl, model, dataset, tmp_path):
    other = synthetic.write_backbone(tmp_path / "other", synthetic.backbone_tensors(seed=1))
    assert "not those" in boostcl("predict", model, dataset / "test", "--backbone", other, status=2).err
    assert load(model, backbone=synthetic.write_backbone(tmp_path / "moved")).predict(IMAGES[:1]) == ["class-0"]


def test_images_that_come_again_beside_new_ones_count_once(boostcl, model, tmp_path):
    grown = synthetic.write_classes(tmp_path / "grown", [1, 3], count=12)
    said = boostcl("learn", model, grown, "--json")
    assert f"12 of the images were learned before or come twice, and count once: {grown / 'class-1'}" in said.err
    assert [json.loads(said.out)[key] for key in ("images", "repeats", "added")] == [12, 12, ["class-3"]]
    assert Store(model).state(2)["stages.main.head.counts"].tolist() == [12] * 4


def test_classes_of_one_image_do_not_spoil_the_confidence(boostcl, model, tmp_path):
    before = Store(model).state(1)["stages.main.calibration.scale"]
    boostcl("learn", model, synthetic.write_classes(tmp_path / "lone", range(3, 9), count=1))
    assert Store(model).state(2)["stages.main.calibration.scale"] == before
    assert load(model).predict(IMAGES[:3], threshold=0.5) == ["class-0", "class-1", "class-2"]


def test_the_same_weights_with_another_normalisation_are_refused(boostcl, model, dataset, tmp_path):
    moved = synthetic.write_backbone(tmp_path / "moved")
    (moved / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5, 0.5, 0.5]}))
    assert "normalises" in boostcl("predict", model, dataset / "test", "--backbone", moved, status=2).err
