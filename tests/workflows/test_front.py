"""The commands, as Python functions."""

import asyncio
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict
from PIL import Image

import boostcl_jax
from boostcl_jax import DamagedModel, UserError, evaluate, export, info, learn, load, rollback, train
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images import loader
from boostcl_jax.storage import arrays
from tests import synthetic


@pytest.fixture(scope="module")
def original(backbone, dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    learn(
        path,
        synthetic.write_classes(tmp_path_factory.mktemp("first"), range(3), 12),
        overrides=synthetic.settings(backbone),
    )
    return path


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_every_public_name_is_there_and_documented():
    assert all(getattr(boostcl_jax, name).__doc__ for name in boostcl_jax.__all__)
    assert set(boostcl_jax.__all__) <= set(dir(boostcl_jax))


def test_paths_pil_images_and_arrays_are_learned_as_their_folder_is(model, assert_same, tmp_path):
    folder, twin = (
        synthetic.write_classes(tmp_path / "more", {"3": 3, "4": 4}, 3),
        shutil.copytree(model, tmp_path / "twin"),
    )
    paths = sorted(folder.glob("*/*"), reverse=True)
    images = [(path, Image.open(path), np.asarray(Image.open(path)))[row % 3] for row, path in enumerate(paths)]
    assert learn(model, iter(images), np.repeat([4, 3], 3))["added"] == learn(twin, folder)["added"] == ["3", "4"]
    assert_same(model, twin)
    assert evaluate(load(model), images, ["4"] * 3 + ["3"] * 3) == evaluate(twin, folder) | {
        "calibration_error": pytest.approx(evaluate(twin, folder)["calibration_error"], abs=1e-3)
    }
    assert export(model, tmp_path / "out")["classes"] == load(tmp_path / "out").classes
    assert rollback(model)["removed"] == ["3", "4"]


def test_a_table_is_a_source(boostcl, model, tmp_path):
    synthetic.write_classes(tmp_path, {"photos": 3}, 4)
    (table := tmp_path / "labels.csv").write_text(
        "path,label\n" + "".join(f"photos/000{n}.png,rose\n" for n in range(4))
    )
    assert json.loads(boostcl("learn", model, table, "--json").out)["added"] == ["rose"]
    assert evaluate(model, table)["accuracy"] == 100
    assert "with them rose" in boostcl("forget", model, table).out


@pytest.mark.parametrize(("words", "added"), [("--same=Class-1 =class-1", []), ("--distinct", ["Class-1 "])])
def test_a_near_name_is_refused_until_the_user_says_which_was_meant(boostcl, model, tmp_path, words, added):
    folder = synthetic.write_classes(tmp_path / "more", {"Class-1 ": 1}, 2, first=50)
    for command in ("learn", "evaluate"):
        assert "--same" in boostcl(command, model, folder, status=2).err
    assert json.loads(boostcl("learn", model, folder, words, "--json").out)["added"] == added
    assert json.loads(boostcl("evaluate", model, folder, words, "--json").out)["images"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([synthetic.image(0, 0)],), "no labels"),
        (("photos", ["rose"]), "needs no labels"),
        (([synthetic.image(0, 0)], ["a", "b"]), "2 label"),
        (([np.zeros((8, 8, 5))], ["a"]), "5 bands"),
    ],
)
def test_learn_raises_our_errors(original, arguments, message):
    with pytest.raises(UserError, match=message):
        learn(original, *arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: info(load(model)), "by its folder"),
        (lambda model: learn(model, "photos", overrides=["seed=1"]), "dict by dotted key"),
        (lambda model: learn(model, "photos", callback="wandb"), "Pass a function"),
        (lambda model: learn(model, "photos", check="test", max_drop="5"), "0 or more points"),
        (lambda model: evaluate(model, "photos", threshold=50), "from 0 to 1"),
        (lambda model: train(None), "ConfigDict"),
        (lambda model: boostcl_jax.forget(model, classes=3), "no class '3'"),
        (lambda model: boostcl_jax.rename(model, "class-0", None), "blank"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(original, call, message):
    with pytest.raises(UserError, match=message):
        call(original)


def test_swapped_labels_are_the_first_suspects(boostcl, backbone, tmp_path):
    folder = synthetic.write_classes(tmp_path / "images", range(4), 15)
    swapped = [(folder / "class-0" / "0003.png").rename(folder / "class-2" / "x.png")]
    swapped.append((folder / "class-3" / "0000.png").rename(folder / "class-1" / "y.png"))
    words = folder, *synthetic.flags(synthetic.settings(backbone))
    suspects = json.loads(boostcl("learn", tmp_path / "a", *words, "--json").out)["suspects"]
    assert {(one["path"], one["label"], one["likely"]) for one in suspects[:2]} == {
        (str(swapped[0]), "class-2", "class-0"),
        (str(swapped[1]), "class-1", "class-3"),
    }
    assert str(swapped[0]) in boostcl("learn", tmp_path / "b", *words).out


def test_a_suspect_from_memory_has_its_place_in_the_list(model):
    images = [synthetic.image(label, number) for label, number in [(0, 0), (2, 70), (1, 70), (0, 70)]]  # one is known
    suspects = learn(model, images, ["class-0", "class-2", "class-0", "class-0"])["suspects"]
    assert [(one["path"], one["index"], one["likely"]) for one in suspects] == [(None, 2, "class-1")]


def test_a_check_names_the_classes_that_lose_and_a_worse_model_is_not_kept(boostcl, model, dataset, tmp_path):
    twin = synthetic.write_classes(tmp_path / "twin", {"twin": 1}, 12, first=100)
    words, before = ("learn", model, twin, "--check", dataset / "test"), evaluate(model, dataset / "test")
    assert "They lose most: class-1 (100% to" in boostcl(*words, "--max-drop=1", status=2).err
    assert [path.name for path in model.glob("task-*")] == ["task-0001"]
    check = json.loads(boostcl(*words, "--max-drop=40", "--json").out)["check"]
    assert (check["before"], check["after"]) == (before["accuracy"], evaluate(model, dataset / "test")["accuracy"])
    assert [one["label"] for one in check["lost_most"]] == ["class-1"]
    harmless = synthetic.write_classes(tmp_path / "more", [3], 12)
    assert "known before went from" in boostcl("learn", model, harmless, *words[3:], "--max-drop=20").out
    assert "needs --check" in boostcl("learn", model, twin, "--max-drop=1", status=2).err
    strangers = synthetic.write_classes(tmp_path / "strangers", [7], 2)
    assert "knows none" in boostcl("learn", model, strangers, "--check", strangers, "--max-drop=1", status=2).err


def test_train_takes_a_name_or_a_config_twice_in_a_running_event_loop(backbone, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides, events = synthetic.settings(backbone, data__source=dataset, data__num_tasks=2, head__views=3), []
    own = ConfigDict({"method": "boostcl", "seed": 0})

    async def notebook():
        return train("folder", overrides=overrides, callback=events.append), train(own, "b", overrides=overrides)

    named, given = asyncio.run(notebook())
    assert named == json.loads((tmp_path / "runs" / "folder-boostcl" / "results.json").read_text())
    assert (named["accuracy"], own.to_dict()) == (given["accuracy"], {"method": "boostcl", "seed": 0})
    assert [(event["task"], event.get("step")) for event in events] == [
        (t, s) for t in (1, 2) for s in [*range(8), None]
    ]
    assert events[0]["main stage/loss"] > events[7]["main stage/loss"]
    assert (events[-1]["accuracy"], events[-1]["ffm"]) == (named["faa"], named["ffm"])
    assert all(type(value) in (int, float) for event in events for value in event.values())

    events.clear()
    learn("b", synthetic.write_classes(tmp_path / "more", [6, 7], 5), callback=events.append)
    assert [(event["task"], event.get("step")) for event in events] == [(3, 0), (3, 1), (3, None)]
    assert (events[-1]["images"], events[-1]["classes"]) == (10, 8)


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("digits", {"head.veiws": 3}, "Did you mean head.views"),
        (ConfigDict({"trian": {"epochs": 1}}), {}, "Did you mean train.epochs"),
        ("digits", {"head.activation": "tanh"}, "relu"),
        ("digits", {"backbone.dtype": "half"}, "float32"),
    ],
)
def test_a_mistake_in_the_config_is_refused_before_any_data_is_loaded(
    backbone, monkeypatch, config, overrides, message
):
    monkeypatch.setattr(
        "boostcl_jax.evaluation.run_plan.load_benchmark", lambda **_: pytest.fail("The data was loaded.")
    )
    with pytest.raises(UserError, match=message):
        train(config, overrides=synthetic.settings(backbone) | overrides)


@pytest.mark.parametrize("part", ["grams", "grams/main/view-00", "images"])
def test_info_finds_what_only_learning_would_miss(model, part):
    model = model.rename(model.with_name("photos [2024]"))
    boostcl_jax.rename(model, "class-0", "rose")
    shutil.rmtree(model / "task-0002" / part)
    with pytest.raises(DamagedModel, match=part.partition("/")[0]):
        info(model)
    assert load(model).predict([synthetic.image(1, 99)]) == ["class-1"]


@pytest.mark.parametrize("then_learn", [False, True])
def test_load_during_a_rollback_gives_a_whole_model(model, monkeypatch, then_learn):
    def lesson(*labels):
        learn(model, [synthetic.image(label, 0) for label in labels], [f"class-{label}" for label in labels])

    def after_the_record_is_read(folder):
        monkeypatch.undo()
        rollback(model)
        if then_learn:  # the generation's folder is back, with other contents
            lesson(5)
        return arrays.load(folder)

    lesson(3)
    monkeypatch.setattr(arrays, "load", after_the_record_is_read)
    assert load(model).classes[3:] == ["class-5"] * then_learn


def test_each_file_is_decoded_once_and_a_lone_image_is_not_padded_to_a_batch(model, tmp_path, monkeypatch):
    folder, opened, rows = synthetic.write_classes(tmp_path / "more", [3, 4], 3), [], []
    decode, encode = loader.decode, Encoder.encode
    monkeypatch.setattr(loader, "decode", lambda image, *more: opened.append(image) or decode(image, *more))
    monkeypatch.setattr(Encoder, "encode", lambda *a, layout: rows.append(layout.rows) or encode(*a, layout))
    for command in (learn, evaluate):
        opened.clear()
        command(model, folder)
        assert sorted(image for image in opened if isinstance(image, Path)) == sorted(folder.glob("*/*"))
    load(model).predict([synthetic.image(3, 99)])
    assert rows[-1] == jax.local_device_count() < rows[0]


def test_a_ridge_model_is_the_same_in_one_call_or_a_class_a_call(backbone, tmp_path):
    labels = np.repeat(range(3), 8)
    images = [synthetic.image(label, row, noise=90) for row, label in enumerate(labels)]
    for name, size in [("whole", 24), ("parts", 8)]:
        for start in range(0, 24, size):
            rows = slice(start, start + size)
            learn(tmp_path / name, images[rows], labels[rows], method="ridge", overrides=synthetic.settings(backbone))
    whole, parts = (load(tmp_path / name).state.stages["main"].head.weights for name in ("whole", "parts"))
    np.testing.assert_allclose(parts, whole, atol=1e-3 * np.abs(whole).max())
