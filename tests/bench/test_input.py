"""That `bench input` and `bench step` run, and that their check can fail. Nothing here asserts a time."""

import gc
import json

import pytest

from boostcl_jax.bench import input as input_bench
from boostcl_jax.bench import timing
from boostcl_jax.images import bicubic
from tests import synthetic

INPUT = "bench", "input", "--image-size=40", "--repeats=1", "--json=-"


@pytest.fixture(autouse=True)
def few_small_files(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE", 0)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    kinds = {"cifar": input_bench.Kind((32, 32), "png", 2, 4), "photo": input_bench.Kind((90, 60), "jpg", 2, 4)}
    monkeypatch.setattr(input_bench, "KINDS", kinds)


def test_input_gives_the_hosts_milliseconds(boostcl, monkeypatch):
    monkeypatch.setattr(input_bench, "_has_torchvision", lambda: False)  # which takes seconds to import
    found = json.loads(boostcl(*INPUT).out)
    ratios = {ratio["name"]: ratio["value"] for ratio in found["results"][0]["ratios"]}
    assert list(found["host_ms"]) == ["cifar", "photo"]
    assert found["host_ms"]["cifar"] == pytest.approx(ratios["CPU time / Pillow"] * ratios["Pillow: CPU ms an image"])


def test_other_views_than_pillows_fail_the_run(boostcl, monkeypatch):
    monkeypatch.setattr(bicubic, "_far", lambda distance: 0 * distance)
    found = json.loads(boostcl(*INPUT, "--no-peers", status=1).out)
    assert not found["results"][0]["checks"][0]["passed"]


@pytest.mark.slow
def test_torchvision_takes_part_or_is_said_to_be_missing(boostcl):
    result = boostcl(*INPUT)
    assert ("torchvision without workers" in result.out) != ("torchvision is left out" in result.err)


def test_step_times_a_config_on_its_own_data(boostcl, backbone, dataset):
    flags = synthetic.flags(synthetic.settings(backbone, data__source=dataset, data__num_tasks=3))
    found = json.loads(boostcl("bench", "step", "--config=folder:ranpac", *flags, "--steps=1", "--json=-").out)
    assert found["step"]["main"]["batch_size"] == 10
    assert found["step"]["main"]["images_a_second"] == found["results"][0]["ratios"][0]["value"]
    assert "no training steps" in boostcl("bench", "step", "--config=folder:ncm", *flags, status=2).err


@pytest.mark.slow
def test_step_needs_no_data(boostcl, backbone):
    printed = boostcl("bench", "step", "--backbone", backbone, "--image-size=16", "--config.data.pipeline=device").out
    assert "16 images of 16 px" in printed
    assert "share spent waiting for input" in printed


def test_the_other_suites_refuse_a_config(boostcl):
    assert "bench step" in boostcl("bench", "input", "--config.seed=1", status=2).err
