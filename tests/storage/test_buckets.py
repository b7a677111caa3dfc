"""A gs:// path serves wherever a model's folder does. The bucket is a stand-in, and its client the real gcsfs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from boostcl_jax import UserError, forget, info, learn, load, merge, rename, rollback, train
from boostcl_jax.diagnostics.workdir import check_workdir
from boostcl_jax.runtime.hosts import ALONE
from boostcl_jax.storage import arrays, buckets
from boostcl_jax.storage.store import Store
from tests import children, synthetic
from tests.runtime.test_hosts import assert_same_model, finish

IMAGES = [synthetic.image(number % 5, 900 + number) for number in range(20)]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(buckets, "RENEWAL", 0.2)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    return [synthetic.write_classes(root / str(labels), labels, count=6) for labels in ([0, 1, 2], [3], [4])]


@pytest.fixture(scope="module")
def settings(backbone, dataset):
    return synthetic.settings(backbone, data__source=str(dataset), data__num_tasks=2, head__views=3)


@pytest.fixture(scope="module")
def local_run(settings, tmp_path_factory):
    train("folder:ridge+boost", workdir := tmp_path_factory.mktemp("run"), overrides=settings)
    return workdir


def contents(path):
    """All that a model holds. Reading checks every checksum."""
    if not (store := Store(path)).current():
        return None
    store.latest().check()
    state = {name: array.tobytes() for name, array in store.latest().state().items()}
    return store.record().classes, store.record().ledgers, state, store.latest().seen()


def upload(bucket, folder, prefix):
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        bucket.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
    return f"{bucket.url}/{prefix}"


@pytest.mark.slow
def test_a_model_is_learned_and_corrected_as_in_a_folder(bucket, backbone, folders, tmp_path):
    for root in (tmp_path, bucket.url):
        model, other = f"{root}/my model", f"{root}/other"
        learn(model, folders[0], overrides=synthetic.settings(backbone))
        learn(model, folders[1])
        forget(model, folders[1])
        rollback(model)
        rename(model, "class-3", "rose")
        learn(other, folders[2], overrides=synthetic.settings(backbone))
        merge(f"{root}/both", model, other)
    assert contents(f"{bucket.url}/both") == contents(tmp_path / "both")
    assert info(model)["classes"] == ["class-0", "class-1", "class-2", "rose"]
    assert list(load(model).predict(IMAGES)) == list(load(tmp_path / "my model").predict(IMAGES))
    assert {name.split("/")[1] for name in bucket.names("my model/")} == {"model.json", "task-0002", "task-0003"}


@pytest.mark.parametrize(
    "moment",
    [
        "task-0002/grams/main/view-01/arrays.json",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("model.json", "task-0002/record.json", "results.json")
        ),
    ],
)
def test_a_run_resumes_from_what_a_kill_leaves(bucket, settings, local_run, moment):
    """A killed process changes nothing more, so it leaves the bucket as it was just before some write."""
    left, workdir = {}, f"{bucket.url}/a"
    bucket.before_change = lambda name: left.setdefault(name, dict(bucket.objects))
    train("folder:ridge+boost", workdir, overrides=settings)
    assert bucket.names("a/tensorboard/task-2/")
    bucket.objects = left[f"a/{moment}"]
    train("folder:ridge+boost", workdir, overrides=settings)
    assert contents(workdir) == contents(local_run)
    expected = json.loads((local_run / "results.json").read_text())
    assert json.loads(bucket.objects["a/results.json"][1])["accuracy"] == expected["accuracy"]


def test_runs_in_a_bucket_are_reported_into_it(bucket, boostcl, local_run):
    upload(bucket, local_run, "runs/a")
    bucket.put("runs/unfinished/model.json", b"{}")
    report = boostcl("report", f"{bucket.url}/runs/", "--out", f"{bucket.url}/report")
    assert f"{json.loads((local_run / 'results.json').read_text())['faa']:.2f}" in report.out
    assert "runs/unfinished is not a finished run" in report.err
    assert b"<img" in bucket.objects["report/report.html"][1]


def test_a_reader_sees_what_another_process_has_written_since(bucket, backbone, folders, tmp_path):
    learn(model := tmp_path / "model", folders[0], overrides=synthetic.settings(backbone))
    assert len(info(upload(bucket, model, "model"))["classes"]) == 3
    learn(model, folders[1])
    assert len(info(upload(bucket, model, "model"))["classes"]) == 4


def test_a_file_that_is_replaced_while_it_is_read_is_not_taken_for_damaged(bucket):
    bucket.put("a/model.json", b'{"moves": 9}')
    bucket.before_download = lambda name: bucket.put(name, b'{"moves": 10}')
    assert arrays.read_json(Store(f"{bucket.url}/a").path / "model.json") == {"moves": 10}


def test_a_second_writer_is_refused_until_the_first_has_finished_or_died(bucket, monkeypatch):
    first, second = Store(f"{bucket.url}/a"), Store(f"{bucket.url}/a")
    with monkeypatch.context() as patch:
        patch.setattr(buckets, "MISSED_RENEWALS", 500)  # so that a busy machine does not pass for a dead one
        with first.writing(), pytest.raises(UserError, match="Another process is writing"), second.writing():
            pass
    assert bucket.names() == ["a/model.json"]
    bucket.put("a/.lock", b"never renewed")
    with second.writing():
        assert bucket.objects["a/.lock"][1] != b"never renewed"


@pytest.mark.slow
@pytest.mark.processes
def test_a_command_does_not_import_an_installed_tensorflow_to_reach_a_bucket(bucket, local_run, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit(9)")
    environment = {name: value for name, value in os.environ.items() if name != "EPATH_USE_TF"}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "boostcl_jax", "info", upload(bucket, local_run, "a")]
    assert subprocess.run(command, env=environment, timeout=300).returncode == 0


@pytest.mark.slow
@pytest.mark.processes
def test_two_hosts_share_a_bucket(bucket, settings, local_run, tmp_path):
    finish(["train", "--config=folder:ridge+boost", *synthetic.flags(settings), f"--workdir={bucket.url}/a"], 2, 1)
    assert_same_model(bucket.download("a", tmp_path), local_run)
    assert Store(tmp_path / "a").record().ledgers == Store(local_run).record().ledgers


@pytest.mark.slow
@pytest.mark.processes
def test_a_process_that_is_killed_in_mid_training_goes_on_from_its_epoch(bucket, boostcl, settings, tmp_path):
    words = ["train", "--config=folder", *synthetic.flags(settings | {"train.epochs": 4})]
    with children.started([*words, f"--workdir={bucket.url}/a"]) as child:

        def kill_at_the_first_saved_epoch_of_task_2(name):
            if name.endswith("/latest.json") and name not in bucket.objects and bucket.names("a/task-0001/record"):
                child.kill()

        bucket.before_change = kill_at_the_first_saved_epoch_of_task_2
        assert child.finish() < 0, child.output
    bucket.before_change = lambda name: None
    assert "after epoch" in boostcl(*words, f"--workdir={bucket.url}/a").err
    boostcl(*words, "--workdir", tmp_path / "local")
    assert_same_model(bucket.download("a", tmp_path), tmp_path / "local")
    assert not bucket.names("a/progress")


@pytest.mark.parametrize("checkpoint", [False, True])
def test_an_array_of_several_chunks_comes_back_whole(bucket, checkpoint):
    values = np.arange(1_500_000, dtype=np.float32)
    arrays.save(folder := Store(f"{bucket.url}/a").path, {"values": values}, checkpoint=checkpoint)
    np.testing.assert_array_equal(arrays.load(folder)["values"], values)


def test_a_folder_made_in_the_console_counts_as_empty(bucket, backbone, folders):
    bucket.put("model/", b"")
    assert learn(f"{bucket.url}/model", folders[0], overrides=synthetic.settings(backbone))["images"] == 18


@pytest.mark.parametrize(
    ("path", "refusals", "message"),
    [
        ("gs://absent/model", {}, "no bucket"),
        ("gs://stand-in/model", {"GET": 401}, "credentials"),
        ("gs://stand-in/model", {"GET": 403}, "credentials"),
        ("gs://stand-in/model", {"POST": 403}, "Cannot write .*Access denied"),
        ("gs://stand-in/model[1]", {}, "pattern"),
        ("gs://", {}, "no bucket"),
    ],
)
def test_a_bucket_that_cannot_serve_is_named_with_the_cause(bucket, backbone, folders, path, refusals, message):
    bucket.refusals = refusals
    with pytest.raises(UserError, match=message):
        learn(path, folders[0], overrides=synthetic.settings(backbone))
    assert not bucket.objects


def test_a_report_says_why_it_cannot_look(bucket, boostcl):
    bucket.refusals = {"GET": 401}
    assert "credentials" in boostcl("report", f"{bucket.url}/runs", status=2).err


@pytest.mark.parametrize(("refusals", "status"), [({}, "ok"), ({"POST": 403}, "failed"), ({"GET": 401}, "failed")])
def test_the_doctor_tries_a_bucket_and_leaves_nothing_there(bucket, refusals, status):
    bucket.refusals = refusals
    assert check_workdir(f"{bucket.url}/a", ALONE, None).status == status
    assert not bucket.objects
