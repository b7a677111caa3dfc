import json
import shutil
from collections import Counter

import jax
import numpy as np
import pytest

from boostcl_jax.features.encoder import Encoder
from boostcl_jax.optimisation import loop
from boostcl_jax.storage.progress import DiskProgress
from boostcl_jax.storage.store import Store
from boostcl_jax.training import stage
from tests import synthetic


@pytest.fixture
def train(boostcl, backbone, dataset, tmp_path):
    base = synthetic.flags(synthetic.settings(backbone, data__source=dataset, data__num_tasks=3, head__views=3))

    def run(*more, workdir="run", name="folder", status=0):
        return boostcl("train", "--config", name, *base, "--workdir", tmp_path / workdir, *more, status=status)

    return run


def test_a_run_reports_and_keeps_only_the_last_gram_matrices(train, tmp_path):
    result = train()
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert [len(row) for row in results["accuracy"]] == [1, 2, 3]
    assert results["faa"] == pytest.approx(np.mean(results["accuracy"][-1]))
    assert results.keys() >= {
        "method",
        "seed",
        "caa",
        "ffm",
        "task_accuracy",
        "seconds",
        "config",
        "devices",
        "versions",
    }
    assert f"FAA {results['faa']:.2f}" in result.out
    assert f"{jax.device_count()} x cpu on 1 host; needs about" in result.err.splitlines()[0]
    assert len(list(tmp_path.glob("run/task-*/state"))) == 3
    assert [path.parent.name for path in tmp_path.glob("run/task-*/grams")] == ["task-0003"]
    assert train("--config.train.micro_batch=2").out == result.out


def test_another_config_is_refused_by_its_keys(train):
    train(name="folder:ncm")
    message = train("--config.seed=4", "--config.head.width", "7", name="folder:ncm", status=2).err
    assert (
        "seed (0 there, 4 now); head.width (96 there, 7 now)" in message
        or "head.width (96 there, 7 now); seed" in message
    )


def test_other_data_is_refused(train, dataset, tmp_path):
    source = f"--config.data.source={shutil.copytree(dataset, tmp_path / 'data')}"
    train(source, name="folder:ncm")
    synthetic.write_classes(tmp_path / "data" / "train", [2], count=1, first=500)
    assert "have changed" in train(source, name="folder:ncm", status=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config.head.veiws=3", "Did you mean head.views?"),
        ("--config.head=3", "no config key head"),
        ("--config.head.views=2.5", "head.views takes a whole number"),
        ("--config.head.ridge=nan", "finite number"),
        ("--config.head.balance=maybe", "true or false"),
        ("--config.head.views", "needs a value"),
        ("config.head.views=3", "Write --config.head.views=3"),
        ("--config.head.activation=tanh", "relu, leaky_relu, softplus"),
        ("--config.head.views=40", "24 at most"),
        ("--config.head.width=2000000", "of memory"),
        ("--config.train.batch_size=0", "1 or more"),
        ("--config.data.source=no-such-folder", "no-such-folder"),
        ("--config.data.source=", "names no data"),
        ("--config.data.num_tasks=7", "6 classes"),
        ("--config.backbone.name=./no/such/model", "no backbone"),
        ("--config.backbone.image_size=18", "Use 16 or 20"),
        ("--config=cifar1000", "no config 'cifar1000'"),
        ("--config=folder:bostcl", "no method 'bostcl'"),
        ("--process-id=0", "together"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(train, tmp_path, words, message):
    result = train(words, status=2)
    assert message in result.err
    assert (len(result.err.splitlines()), result.out) == (1, "")
    assert not (tmp_path / "run").exists()


def test_a_folder_with_other_files_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "thesis.tex").write_text("mine")
    assert "holds other files" in train(status=2).err
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["thesis.tex"]


def test_a_users_config_file(train, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from boostcl_jax.config import defaults\n"
        "def get_config(method='ridge'):\n    config = defaults(method)\n    config.seed = 7\n    return config\n"
    )
    train(name=tmp_path / "mine.py")
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert (results["method"], results["seed"], results["task_accuracy"]) == ("ridge", 7, None)


def test_nan_stops_the_run_and_the_last_checkpoint_stays(train, tmp_path, monkeypatch):
    known = stage.task_classes

    def poisoned(classes, old):
        return known(classes, old._replace(means=old.means * np.nan))

    with monkeypatch.context() as patch:
        patch.setattr(stage, "task_classes", poisoned)
        assert "NaN" in train(status=1).err
    assert [path.name for path in tmp_path.glob("run/task-*")] == ["task-0001"]
    assert "holds 1 of 3 tasks" in train().err


def test_a_task_resumes_from_its_last_epoch(train, tmp_path, monkeypatch):
    train(workdir="unbroken")
    save, saves = DiskProgress.save, iter([False, False, True])

    def save_and_stop(*arguments):
        save(*arguments)
        if next(saves):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DiskProgress, "save", save_and_stop)
        train(status=1)
    assert "after epoch 1" in train().err
    np.testing.assert_equal(Store(tmp_path / "run").state(3), Store(tmp_path / "unbroken").state(3))


def test_runs_that_share_a_folder_reuse_only_what_they_have_in_common(train, tmp_path, monkeypatch):
    reuse, work, encode, fitted = f"--reuse={tmp_path / 'shared'}", Counter(), Encoder.encode, loop.fit
    monkeypatch.setattr(Encoder, "encode", lambda *a, **k: work.update(["encode"]) or encode(*a, **k))
    monkeypatch.setattr(loop, "fit", lambda *a: work.update(["fit"]) or fitted(*a))
    train(reuse, workdir="first")
    changes = {"routing.steps=1": set(), "head.views=2": set()}
    changes |= {
        change: {"encode", "fit"} for change in ("data.crop=0.9", "prompt.contrast=1", "train.learning_rate=0.1")
    }
    for number, (change, repeated) in enumerate(changes.items()):
        work.clear()
        train(f"--config.{change}", reuse, workdir=f"with-{number}")
        assert work.keys() == repeated
        train(f"--config.{change}", workdir=f"without-{number}")
        expected = Store(tmp_path / f"without-{number}").state(3)
        for name, array in Store(tmp_path / f"with-{number}").state(3).items():
            np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-4, err_msg=name)
    assert json.loads((tmp_path / "with-0" / "results.json").read_text())["seconds"]["reused"] > 0


def test_adam_takes_its_two_passes_from_ridge_and_ranpac(boostcl, backbone, dataset, tmp_path, monkeypatch):
    alike = synthetic.settings(backbone, data__source=dataset, data__num_tasks=2, adapter__kind="ssf")
    flags = synthetic.flags(alike | {"train.learning_rate": 0.01, "head.views": 1})

    def run(method, workdir, *more):
        boostcl("train", f"--config=folder:{method}", *flags, "--workdir", tmp_path / workdir, *more)

    run("adam", "alone")
    for method in ("ridge", "ranpac"):
        run(method, method, "--reuse", tmp_path / "shared")
    monkeypatch.setattr(Encoder, "encode", lambda *_, **__: pytest.fail("A pass was made again."))
    run("adam", "sharing", "--reuse", tmp_path / "shared")
    expected = Store(tmp_path / "alone").state(2)
    for name, array in Store(tmp_path / "sharing").state(2).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_frozen_passes_are_shared_with_another_split_into_tasks(boostcl, backbone, dataset, tmp_path, monkeypatch):
    def run(tasks, workdir, *more):
        flags = synthetic.flags(synthetic.settings(backbone, data__source=dataset, data__num_tasks=tasks))
        boostcl("train", "--config=folder:ncm", *flags, "--workdir", tmp_path / workdir, *more)
        return json.loads((tmp_path / workdir / "results.json").read_text())["accuracy"]

    expected = run(2, "alone")
    run(1, "other", "--reuse", tmp_path / "shared")
    monkeypatch.setattr(Encoder, "encode", lambda *_, **__: pytest.fail("A pass was made again."))
    assert run(2, "sharing", "--reuse", tmp_path / "shared") == expected


def test_a_run_leaves_training_curves_and_all_that_a_report_draws(train, boostcl, tmp_path):
    train()
    train("--config.routing.filter=test", workdir="leaky")
    (events,) = tmp_path.glob("run/tensorboard/task-2/events.*")
    assert events.read_bytes().count(b"/loss") == 6  # two epochs of three steps
    table = boostcl("report", tmp_path / "run", tmp_path / "leaky", "--out", tmp_path / "report").out
    assert sorted("test-set threshold" in row for row in table.splitlines() if "| boostcl" in row) == [False, True]
    drawn = {path.stem.rpartition("-")[2] for path in tmp_path.glob("report/*.png")}
    assert drawn == {"curves", "stages", "matrix", "tsne", "similarity", "breakdown", "confidence"}


@pytest.mark.real_weights(compile_quickly=True)
def test_digits_on_real_weights(boostcl, tmp_path):
    quick = {
        "data.max_per_class": 25,
        "data.num_classes": 4,
        "data.num_tasks": 2,
        "backbone.image_size": 42,
        "train.epochs": 2,
    }
    boostcl("train", "--config=digits", *synthetic.flags(quick), "--workdir", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["faa"] > 80


def test_unreadable_images_are_all_named_before_any_learning(train, dataset, tmp_path):
    data = shutil.copytree(dataset, tmp_path / "data")
    broken = [data / "train" / "class-5" / "cut.jpg", data / "test" / "class-0" / "cut.png"]
    for path in broken:
        path.touch()
    message = train(f"--config.data.source={data}", status=2).err
    assert all(str(path) in message for path in broken)
    assert not (tmp_path / "run").exists()


def test_other_images_under_the_same_names_are_refused(train, dataset, tmp_path):
    data = shutil.copytree(dataset, tmp_path / "data")
    train(f"--config.data.source={data}", name="folder:ncm")
    synthetic.write_classes(data / "train", [2], count=1, noise=5)
    assert "have changed" in train(f"--config.data.source={data}", name="folder:ncm", status=2).err
