"""Whatever happens to a writer, the model is whole: as before or as after."""

import json
import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from boostcl_jax import DamagedModel, UserError, learn, load
from boostcl_jax.heads import blas
from boostcl_jax.storage import store
from boostcl_jax.storage.record import FORMAT_VERSION
from boostcl_jax.storage.store import Store
from tests import children, synthetic


@pytest.fixture
def folders(tmp_path):
    return [synthetic.write_classes(tmp_path / f"task-of-{label}", [label], count=4) for label in (3, 4, 5)]


@pytest.fixture(scope="module")
def history(backbone, tmp_path_factory):
    """Class folders, two models that have learned the first and then the second, and another of the third."""
    root = tmp_path_factory.mktemp("history")
    for name, labels in {"first": [0, 1, 2], "second": [3], "third": [4], "last": [5]}.items():
        synthetic.write_classes(root / name, labels, count=6)
    for name, method, source in [("ridge", "ridge", "first"), ("lda", "lda", "first"), ("other", "lda", "third")]:
        learn(root / name, root / source, method=method, overrides=synthetic.settings(backbone))
    for name in ("ridge", "lda"):
        learn(root / name, root / "second")
    return root


def left_by_kills(folder, command):
    """Runs the command, and returns copies of the folder as a kill before each rename or removal would leave it.

    A killed process runs no more code and flushes no buffer, so it leaves what another process sees at that moment.
    """
    copies = []

    def after_a_copy(change):
        def copying(*arguments, **more):
            copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}")))
            return change(*arguments, **more)

        return copying

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        command()
    return copies


def contents(folder):
    """All that a model holds, and whether its last change can be undone. Reading checks every checksum."""
    if not (model := Store(folder)).current():
        return None
    model.latest().check()
    state = {name: array.tobytes() for name, array in model.latest().state().items()}
    return model.record(), state, model.latest().seen(), model.previous() is not None


@pytest.mark.parametrize(
    ("start", "line"),
    [
        ("ridge", "learn third"),
        ("ridge", "rollback"),
        ("ridge", "rename class-1 rose"),
        ("ridge", "forget --purge"),
        ("lda", "learn third"),
        ("lda", "rename class-1 class-2 --join"),
        ("lda", "forget second"),
        ("lda", "forget --class class-1 --purge"),
        ("lda", "merge MODEL other"),
        (None, "merge lda other"),
    ],
)
def test_a_kill_at_any_rename_or_removal(boostcl, history, tmp_path, monkeypatch, start, line):
    monkeypatch.chdir(history)
    model = tmp_path / "model"
    command, *rest = (model if word == "MODEL" else word for word in line.split())
    shutil.copytree(start, model) if start else model.mkdir()
    before, copies = contents(model), left_by_kills(model, lambda: boostcl(command, model, *rest))
    after, found = contents(model), [contents(copy) for copy in copies]
    assert before != after
    assert all(one in (before, after) for one in found)
    assert before in found and (after in found or not start), "kills must land on both sides"

    for copy, held in zip(copies, found, strict=True):
        if held is None:
            boostcl(command, copy, *rest)
        boostcl("learn", copy, "last")
        assert load(copy).predict([synthetic.image(5, 99), synthetic.image(0, 99)]) == ["class-5", "class-0"]
        assert len(list(copy.glob("task-*"))) == 2


@pytest.mark.processes
def test_kill_9_frees_the_lock_and_leaves_the_model_as_before(boostcl, model, folders):
    before = contents(model)
    with children.started(["learn", model, folders[0]], prepare=children.die_in_mid_write) as child:
        assert child.finish() == -signal.SIGKILL
    assert (model / "task-0002").exists()
    assert contents(model) == before
    boostcl("learn", model, folders[1])
    assert load(model).classes == ["class-0", "class-1", "class-2", "class-4"]


@pytest.mark.processes
def test_a_full_disk_leaves_the_model_as_before(model, folders):
    with children.started(["learn", model, folders[0]], prepare=children.fill_the_disk) as child:
        assert child.finish() == 1
        assert "Cannot write" in child.output.splitlines()[-1]
        assert "Traceback" not in child.output
    assert [path.name for path in model.glob("task-*")] == ["task-0001"]
    assert len(load(model).classes) == 3


def test_a_nan_in_the_solve_leaves_the_model_as_before(boostcl, model, folders, monkeypatch):
    monkeypatch.setattr(blas, "factorise", lambda grams, _: grams * np.nan)
    assert "NaN" in boostcl("learn", model, folders[0], status=1).err
    assert [path.name for path in model.glob("task-*")] == ["task-0001"]


def test_a_second_writer_is_refused(boostcl, model, folders):
    with Store(model).writing():
        assert "Another process" in boostcl("learn", model, folders[0], status=2).err
        assert "Another process" in boostcl("rollback", model, status=2).err
        assert len(load(model).classes) == 3
    boostcl("learn", model, folders[0])


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0xFF
    file.write_bytes(content)


@pytest.mark.parametrize(
    "harm", [flip, lambda file: file.write_bytes(file.read_bytes()[:20]), lambda file: file.unlink()]
)
@pytest.mark.parametrize(
    "pattern",
    [
        "model.json",
        "*/record.json",
        "*/state/arrays.json",
        "*/state/manifest.ocdbt",
        "*/state/**/d/*",
        "*/grams/*/*/*.npz",
    ],
)
def test_damage_is_named(boostcl, model, folders, pattern, harm):
    for file in model.glob(pattern):
        harm(file)
    assert "damaged" in boostcl("learn", model, folders[0], status=2).err
    assert (model / "task-0001").exists()


def test_a_damaged_export_is_named(boostcl, model, tmp_path):
    boostcl("export", model, tmp_path / "out")
    flip(tmp_path / "out" / "model.safetensors")
    with pytest.raises(DamagedModel, match="checksums"):
        load(tmp_path / "out")


def test_rollback_does_not_trade_a_whole_generation_for_a_damaged_one(boostcl, model, folders):
    boostcl("learn", model, folders[0])
    for file in model.glob("task-0001/grams/*/*/*.npz"):
        flip(file)
    assert "damaged" in boostcl("rollback", model, status=2).err
    assert len(load(model).classes) == 4


def test_a_newer_format_and_a_missing_model_are_named(model, tmp_path):
    (model / "model.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="newer"):
        load(model)
    with pytest.raises(UserError, match="no model"):
        load(tmp_path / "nowhere")


def test_a_changed_letter_in_the_record_is_noticed(boostcl, model):
    file = model / "task-0001" / "record.json"
    file.write_text(file.read_text().replace("class-1", "clasz-1"))
    assert "checksum" in boostcl("info", model, status=2).err


def test_rollback_keeps_the_only_gram_matrices(boostcl, model, folders):
    boostcl("learn", model, folders[0])
    shutil.rmtree(model / "task-0001" / "grams")
    assert "damaged" in boostcl("rollback", model, status=2).err
    boostcl("learn", model, folders[1])


def test_what_a_killed_writer_left_counts_as_free_disk(boostcl, dataset, backbone, tmp_path, monkeypatch):
    learn = "learn", tmp_path / "new", dataset / "train", *synthetic.flags(synthetic.settings(backbone))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert "of disk" in boostcl(*learn, status=2).err
    with Store(tmp_path / "new").writing():
        (tmp_path / "new" / "task-0001").mkdir()
        (tmp_path / "new" / "task-0001" / "half").write_bytes(bytes(10**6))
    boostcl(*learn)


def test_a_folder_that_the_hosts_do_not_share_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "NETWORK_DELAY", 0)
    follower = SimpleNamespace(leads=False, count=2, wait=lambda _: None, gather=lambda mine: np.array([1, mine]))
    with pytest.raises(UserError, match="shared folder"), Store(tmp_path, follower).writing():
        pass
    with pytest.raises(UserError, match="shared folder"):
        Store(tmp_path, follower).agreed()


def test_only_googles_buckets_are_taken():
    with pytest.raises(UserError, match="gs://"):
        Store("s3://bucket/model")
