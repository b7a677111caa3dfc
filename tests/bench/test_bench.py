"""That the benchmarks run and that their checks can fail. Nothing here asserts a time."""

import gc
import json
from unittest import mock

import pytest

from boostcl_jax.bench import accelerator, agreement, commands, peers, timing
from boostcl_jax.bench import backbone as backbones
from boostcl_jax.defaults import HeadSize
from tests.backbones.peers import random_model

SMALL = "--n=200", "--views=3", "--classes=8", "--repeats=1", "--json=-"


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    """Before each run a benchmark pauses and collects garbage, for the sake of figures that no test reads."""
    monkeypatch.setattr(timing, "PAUSE", 0)
    monkeypatch.setattr(gc, "collect", lambda: 0)


def results(boostcl, *words, status=0):
    return json.loads(boostcl("bench", *words, status=status).out)["results"]


def test_head_sweeps_and_agrees_with_its_peers(boostcl):
    found = results(boostcl, "head", *SMALL, "--width", "64,100", "300", "--ridge=1e5")
    assert [[side["name"] for side in entry["timings"]] for entry in found] == [["boostcl", "BLAS", "scikit-learn"]] * 3
    ours, blas, _ = found[0]["timings"]
    assert found[0]["ratios"][0]["value"] == pytest.approx(ours["seconds"] / blas["seconds"])


def test_a_peer_with_other_answers_fails_the_run(boostcl, monkeypatch):
    honest = peers.scikit_learn
    monkeypatch.setattr(peers, "scikit_learn", lambda *problem: lambda: -honest(*problem)())
    checks = results(boostcl, "head", *SMALL, "--width=64", "--ridge=1e5", status=1)[0]["checks"]
    assert [check["passed"] for check in checks] == [True, False]


@pytest.mark.parametrize("suite", ["vote", "schedule", pytest.param("memory", marks=pytest.mark.processes)])
def test_the_other_suites_print_a_table(boostcl, suite):
    table = boostcl("bench", suite, *SMALL[:-1], "--width=64").out
    assert "steady s" in table
    assert ": yes (" in table


def test_ranpac_in_pytorch_finds_the_same_lambda_and_predictions(boostcl):
    pytest.importorskip("transformers", reason="the torch extra is not installed")
    assert [check["passed"] for check in results(boostcl, "head", *SMALL, "--width=300")[1]["checks"]] == [True, True]


def test_backbone(boostcl, backbone, monkeypatch):
    monkeypatch.setattr("boostcl_jax.backbones.backbone.has_bfloat16", lambda: False)
    found = results(
        boostcl, "backbone", "--backbone", backbone, "--image-size=16", "--batch-size=5", "--no-peers", "--json=-"
    )
    assert [len(entry["timings"][0]["runs"]) for entry in found] == [3, 3, 3]


def test_a_missing_features_file_is_named(boostcl):
    assert "nowhere.npz" in boostcl("bench", "head", "--features=nowhere.npz", status=2).err


@pytest.mark.processes
def test_growth_compares_ten_times_the_samples(boostcl):
    (found,) = results(boostcl, "growth", *SMALL, "--width=64")
    assert [side["name"] for side in found["timings"]] == ["200 samples", "2000 samples"]


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.real_weights])])
def test_the_backbone_in_pytorch_gives_the_same_features_and_loss(boostcl, tmp_path, real, monkeypatch):
    monkeypatch.setattr("boostcl_jax.backbones.backbone.has_bfloat16", lambda: True)
    random_model("Dinov2Model").save_pretrained(tmp_path)
    model = ["--image-size=56"] if real else ["--image-size=16", "--backbone", tmp_path]
    found = results(boostcl, "backbone", *model, "--batch-size=2", "--repeats=1", "--json=-")
    cosines = {row["side"]: row["lowest_cosine"] for row in found[0]["rows"]}
    assert 0.9 < cosines["ONNX Runtime, int8"] < cosines["ONNX Runtime, float32"]
    assert 0.99 < cosines["PyTorch, bfloat16, 1 at once"] < cosines["PyTorch, float32, 1 at once"]
    assert [{check["passed"] for check in entry["checks"]} for entry in found] == [{True}] * 3
    for entry in found:
        seconds = {side["name"]: side["seconds"] for side in entry["timings"]}
        best = min(time for name, time in seconds.items() if "boostcl" not in name and "int8" not in name)
        assert entry["ratios"][0]["value"] == pytest.approx(best / seconds["boostcl, bfloat16"])


@pytest.mark.parametrize("apart", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.processes])])
def test_every_command_is_timed_both_ways(boostcl, backbone, monkeypatch, apart):
    monkeypatch.setattr(commands, "SIDES", ((32, 24),))
    if not apart:
        monkeypatch.setattr(commands, "call_in_new_process", lambda function, *arguments, **_: function(*arguments))
        monkeypatch.setattr(commands, "_run_command", lambda *words: boostcl(*words) and 100.0)
    (found,) = results(boostcl, "commands", "--backbone", backbone, "--image-size=16", "--n=3", "--json=-")
    rows = {row.pop("command"): row for row in found["rows"]}
    assert set(rows) == {"learn", "predict", "evaluate", "forget", "merge", "export", "embed"}
    assert [name for name, row in rows.items() if None in row.values()] == ["embed"]
    assert rows["merge"]["python_percent_not_backbone"] == rows["export"]["command_percent_not_backbone"] == 100


@pytest.mark.parametrize(
    ("word", "message"), [("--width=1000000", "memory"), ("--backbone=./nowhere", "nowhere"), ("--json=.", "--json")]
)
def test_mistakes_are_found_before_any_timing(boostcl, word, message):
    result = boostcl("bench", word, status=2)
    assert message in result.err
    assert not result.out


@pytest.fixture
def tiny_scale(monkeypatch):
    scale = accelerator.Scale("random:tiny", 16, 4, 100, HeadSize(2, 64), 64, 1, 1, ("lda",))
    monkeypatch.setattr(accelerator, "REDUCED", scale)
    monkeypatch.setattr(backbones, "STEPS", {"Prefix": backbones.STEPS["Prefix"]})


def test_the_accelerator_check_adds_up_a_run_from_its_own_rates(boostcl, tiny_scale):
    report = json.loads(boostcl("bench", "accelerator", "--no-peers", "--repeats=1", "--json=-").out)
    assert sum(len(entry["checks"]) for entry in report["results"]) == 5
    minutes, rate = report["expected_minutes"], report["step"]["main"]["images_a_second"]
    assert minutes["training"] == pytest.approx(50 * 100 / rate / 60)
    assert minutes["run"] == pytest.approx(10 * (minutes["training"] + minutes["features"] + minutes["head"]))
    assert all(ratio["target"] is None for entry in report["results"] for ratio in entry["ratios"])


def test_it_outlives_a_failed_part_and_a_crash_leaves_its_report(boostcl, tiny_scale, monkeypatch, tmp_path):
    monkeypatch.setattr(agreement, "compare_backbone", mock.Mock(side_effect=RuntimeError("RESOURCE_EXHAUSTED")))
    monkeypatch.setattr(backbones, "load_sides", mock.Mock(side_effect=KeyboardInterrupt))
    boostcl("bench", "accelerator", "--no-peers", "--json", tmp_path / "report.json", status=1)
    failed, following = json.loads((tmp_path / "report.json").read_text())["results"]
    assert failed["checks"] == [{"name": "It ran", "passed": False, "detail": "RuntimeError: RESOURCE_EXHAUSTED"}]
    assert [check["passed"] for check in following["checks"]] == [True, True]


@pytest.mark.slow
@pytest.mark.processes
def test_every_family_resumes_to_the_labels_of_another_process(monkeypatch):
    monkeypatch.setattr(agreement, "devices", mock.Mock(on_cpu=lambda: False))
    assert [found.checks[0].passed for found in agreement.compare_runs(accelerator.FAMILIES)] == [True] * 5
