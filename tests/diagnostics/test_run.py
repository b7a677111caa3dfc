"""The checks of a run, on real faults where one can be set up."""

import json
import shutil
from types import SimpleNamespace

import pytest

from boostcl_jax import doctor, train
from boostcl_jax.diagnostics import rates, redaction
from boostcl_jax.runtime import devices
from boostcl_jax.storage import arrays
from boostcl_jax.storage.store import Store
from tests import synthetic


def having(status, checks):
    return [name for name, check in checks.items() if check["status"] == status]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_sound_run_passes_every_check_and_leaves_nothing(boostcl, settings, tmp_path):
    words = "doctor", "--config=folder", *synthetic.flags(settings), "--workdir", tmp_path / "runs" / "new"
    report = json.loads(boostcl(*words, "--json").out)
    checks = {check["name"]: check for check in report["checks"]}
    assert len(checks) == 14
    assert having("failed", checks) == having("skipped", checks) == []
    assert checks["step"]["facts"]["main"]["loss"] > 0
    assert report["config"]["head.width"] == 96
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_without_a_config_the_machine_is_checked(boostcl, tmp_path):
    out = boostcl("doctor", "--workdir", tmp_path).out
    assert "A tiny ViT compiles" in out
    assert "workdir" in out
    assert "The machine is ready" in out


def test_overrides_need_a_config(boostcl):
    assert "Add --config" in boostcl("doctor", "--config.seed=1", status=2).err


def test_several_faults_are_all_found_and_each_has_a_mend(boostcl, examine, settings, tmp_path):
    (tmp_path / "file").touch()
    faults = {"backbone.name": str(tmp_path / "absent"), "data.source": str(tmp_path / "absent")}
    checks = examine(workdir=tmp_path / "file" / "run", **faults)
    assert having("failed", checks) == ["weights", "data", "workdir"]
    assert all(checks[name]["mend"] for name in having("failed", checks))
    assert having("skipped", checks) == ["memory", "disk", "solve", "step", "input"]
    out = boostcl("doctor", "--config=folder", *synthetic.flags(settings | faults), "--workdir", tmp_path, status=2).out
    assert out.count("Mend: ") == 3
    assert "3 checks failed: weights, data, workdir." in out


def test_a_mistyped_key_leaves_the_machine_and_the_workdir_checked(examine):
    checks = examine(head__widht=3)
    assert having("failed", checks) == ["config"]
    assert checks["config"]["mend"] == "Did you mean head.width?"
    assert checks["workdir"]["status"] == "ok"


def test_an_unreadable_image_is_named(examine, dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "data")
    (copy / "test" / "class-3" / "1002.png").write_text("no image")
    checks = examine(data__source=str(copy))
    assert having("failed", checks) == ["data"]
    assert "1002.png" in checks["data"]["summary"]


def test_a_workdir_with_a_run_is_left_as_it_is_and_refused_for_another(examine, settings, tmp_path):
    train("folder:ncm", tmp_path, overrides=settings)
    before = contents(tmp_path)
    checks = examine("folder:ncm", tmp_path, step=True)
    assert having("failed", checks) == []
    assert "goes on after task 2" in checks["config"]["summary"]
    assert checks["input"]["facts"] == checks["step"]["facts"]["pass"]
    checks = examine("folder:ncm", tmp_path, seed=5)
    assert having("failed", checks) == ["workdir"]
    assert "seed (0 there, 5 now)" in checks["workdir"]["summary"]
    assert contents(tmp_path) == before
    with Store(tmp_path).writing():
        assert "Another process" in examine("folder:ncm", tmp_path)["workdir"]["summary"]


def test_a_workdir_that_cannot_be_written_or_is_of_no_known_kind(examine, tmp_path, monkeypatch):
    assert having("failed", examine(workdir="s3://bucket/run")) == ["workdir"]

    def half_written(folder, _):
        folder.mkdir()
        raise OSError("Disk quota exceeded")

    monkeypatch.setattr(arrays, "save", half_written)
    checks = examine(workdir=tmp_path / "a" / "b")
    assert "quota" in checks["workdir"]["summary"]
    assert "--workdir" in checks["workdir"]["mend"]
    assert list(tmp_path.iterdir()) == []


def test_too_little_memory_or_disk(examine, monkeypatch):
    checks = examine(head__width=2_000_000)
    assert having("failed", checks) == ["memory"]
    assert "--config.head.width=" in checks["memory"]["mend"]
    assert checks["step"]["status"] == "skipped"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert having("failed", examine()) == ["disk"]


def test_a_step_that_runs_out_of_memory(examine, monkeypatch):
    def exhausted(*_, **__):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(rates, "measure", exhausted)
    checks = examine("folder", step=True)
    assert having("failed", checks) == ["step"]
    assert "train.micro_batch" in checks["step"]["mend"]


@pytest.mark.slow
def test_a_loss_that_is_not_finite(examine):
    checks = examine("folder", step=True, train__learning_rate=1e38, train__head_learning_rate=1e38)
    assert having("failed", checks) == ["step"]
    assert "lower learning rate" in checks["step"]["mend"]


@pytest.mark.parametrize(("input_rate", "status"), [(400.0, "warning"), (1100.0, "ok")])
def test_starved_devices_are_a_warning(examine, monkeypatch, input_rate, status):
    measured = rates.Rates(min(input_rate, 1000.0), 1000.0, input_rate, 0.0, 1.0, 10, 1.0)
    monkeypatch.setattr(rates, "measure", lambda *_, **__: {"main": measured})
    check = examine("folder", step=True)["input"]
    assert check["status"] == status
    assert bool(check["mend"]) == (status == "warning")


@pytest.mark.parametrize(
    ("pipeline", "side", "cores", "advice"),
    [
        ("host", 16, 4, "data.pipeline=device"),
        ("device", 16, 4, "no faster on more cores"),
        ("device", 8, 4, "each process 10 cores"),
        ("device", 8, 16, "a process for each device"),
    ],
)
def test_the_mend_for_slow_input_suits_its_cause(examine, monkeypatch, pipeline, side, cores, advice):
    monkeypatch.setattr(
        rates, "measure", lambda *_, **__: {"main": rates.Rates(400.0, 1000.0, 400.0, 0.6, 1.0, 10, 1.0)}
    )
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr("boostcl_jax.runtime.devices.cores", lambda: cores)
    assert advice in examine("folder", step=True, data__pipeline=pipeline, backbone__image_size=side)["input"]["mend"]


def test_a_report_holds_no_secret(examine, settings, tmp_path, monkeypatch):
    secrets = {"HF_TOKEN": "s3cr3t-of-the-hub", "WANDB_API_KEY": "0123456789abcdef", "UNRELATED": "private-matter"}
    for name, value in (secrets | {"HOME": str(tmp_path), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).items():
        monkeypatch.setenv(name, value)

    def leaks(*_, **__):
        quoted = "https://ann:hunter2@proxy.invalid/file?Signature=abc123 Bearer xyz.987"
        raise RuntimeError(f"{quoted} {secrets['HF_TOKEN']} {secrets['WANDB_API_KEY']} hf_{'q' * 30}")

    monkeypatch.setattr(rates, "measure", leaks)
    examine("folder", step=True)
    text = json.dumps(report := doctor("folder", tmp_path / "run", overrides=settings), allow_nan=False)
    for secret in (*secrets.values(), "hunter2", "abc123", "xyz.987", "qqqq", f"{tmp_path}/"):
        assert secret not in text
    assert "proxy.invalid/file" in text
    assert "~/run" in text
    assert report["environment"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_secret_in_a_config_is_hidden_and_other_values_stay():
    settings = {"mine.api_key": "0123456789", "adapter.tokens": 5, "prompt.keys": "orthogonal", "rate": float("nan")}
    found = redaction.redact({"config": settings, "error": "0123456789 was refused"}, settings)
    assert found["config"] == settings | {"mine.api_key": "<hidden>", "rate": None}
    assert found["error"] == "<hidden> was refused"
