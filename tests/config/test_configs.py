"""Every shipped config and sweep builds, and the manual knows every key."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from boostcl_jax import config, methods
from boostcl_jax.backbones import files
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.defaults import KEYS
from boostcl_jax.methods import builder
from launch import grids

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(backbone, monkeypatch):
    """Builds a method with the tiny backbone in place of the preset or published model that it names."""
    tiny = functools.cache(lambda normalize, dtype: load_backbone(str(backbone), 16, normalize, dtype))

    def load(name, normalize, dtype, **_):
        assert name in files.PRESETS or name.startswith("facebook/")
        return tiny(normalize, dtype)

    monkeypatch.setattr(builder, "load_backbone", load)
    return lambda name, method, overrides: methods.build(config.resolved(config.load(name, method), overrides))


@pytest.mark.parametrize("name", config.shipped())
def test_every_method_builds_on_every_config(build, name):
    widths = {"adam": 64, "lda": 96, "one-pass": 96, "layup": 128}
    for method in methods.RECIPES:
        assert build(name, method, {}).main.encoder.dim == widths.get(methods.lineage(method)[0], 32)


def test_the_benchmarks_keep_the_papers_procedure_unless_their_tasks_may_be_tiny():
    others = [name for name in config.shipped() if config.load(name, "ridge").head.procedure != "paper"]
    at_224_px = {"cars50", "grocery", "neu", "paintings224"}
    assert set(others) == {"few", "folder", "many", "mnist", "paintings", "sketches"} | at_224_px


@pytest.mark.parametrize(
    ("dim", "depth", "blocks"),
    [(384, 12, [3, 5, 7, 9, 10, 11]), (768, 12, [5, 9, 11]), (1024, 24, [10, 18]), (32, 3, [1, 2]), (32, 1, [])],
)
def test_lda_taps_fewer_blocks_of_a_wider_backbone(monkeypatch, dim, depth, blocks):
    backbone = SimpleNamespace(dim=dim, int8=False, vit=SimpleNamespace(architecture=SimpleNamespace(depth=depth)))
    monkeypatch.setattr(builder, "load_backbone", lambda **_: backbone)
    assert [tap.block for tap in methods.build(config.defaults("lda")).main.encoder.taps] == blocks


@pytest.mark.parametrize("sweep", grids.shipped())
def test_every_run_of_a_sweep_builds(build, sweep):
    runs = [run for run in grids.runs(sweep) if int(run[2].get("seed", 0)) == 0]
    assert [build(*run).seed for run in runs] == [0] * len(runs) != []


@pytest.mark.parametrize(
    ("name", "method", "epochs", "batch", "rate", "more"),
    [
        ("cifar100", "boostcl", 50, 128, 0.005, {"head.views": 15, "head.width": 10_000}),
        ("cifar100", "hide", 50, 8 * 24, 0.03 * 24 / 256, {"prompt.mix": 0.01, "replay.samples": 5 * 24}),
        ("imagenet_r", "hide-sdl", 150, 8 * 24, 0.03 * 24 / 256, {"prompt.contrast": 0.5, "distill.weight": 0.1}),
        ("five_datasets", "hide", 20, 4 * 32, 0.03 * 32 / 256, {"prompt.length": 40, "train.clip": 2}),
        ("cifar100", "l2p", 5, 128, 0.03 * 128 / 256, {"prompt.length": 10, "prompt.top": 4}),
        ("imagenet_r", "l2p", 50, 24, 0.005 * 24 / 256, {"prompt.pull": 0.1, "prompt.read_tokens": False}),
        ("imagenet_r", "dualprompt", 50, 8 * 24, 0.005 * 192 / 256, {"prompt.length": 20, "prompt.shared_length": 5}),
        ("cifar100", "sprompt", 40, 8 * 24, 0.03 * 24 / 256, {"prompt.length": 20}),
        ("cifar100", "coda", 20, 128, 0.001, {"prompt.components": 100 / 10, "prompt.length": 8 / 2}),
        ("cars196", "slca", 50, 128, 1e-4, {"train.head_learning_rate": 0.01, "replay.temperature": 0.05}),
        ("cifar100", "cpp", 50, 256, 0.001, {"prompt.temperature": 0.6, "train.warmup": 5 / 50}),
        ("imagenet_r", "ranpac", 20, 48, 0.01, {"adapter.kind": "ssf", "head.width": 10_000}),
        ("imagenet_r", "layup", 20, 48, 0.003, {"train.optimizer": "adamw", "layup.blocks": 6, "data.min_area": 0.7}),
        ("cifar100", "anacp", 10, 128, 1e-4, {"head.views": 3, "head.width": 5000, "adapter.kind": "linear"}),
        ("cifar100", "ease", 20, 48, 0.025, {"ease.others": 0.1, "adapter.width": 64, "train.optimizer": "sgd"}),
        ("omnibenchmark", "ease", 20, 16, 0.01, {"ease.others": 1, "ease.frozen": 1}),
        ("cub200", "adam", 20, 48, 0.01, {"adapter.width": 64, "backbone.name": "augreg-21k-1k"}),
    ],
)
def test_a_paper_config_has_the_published_settings(name, method, epochs, batch, rate, more):
    settings = config.flatten(config.load(name, method))
    stated = more | {"train.epochs": epochs, "train.batch_size": batch, "train.learning_rate": round(rate, 12)}
    assert {key: settings[key] for key in stated} == stated


@pytest.mark.parametrize(
    ("name", "method", "pixels"),
    [
        ("cifar100", "hide-sdl", "cifar100"),
        ("cifar100", "slca+boost", "cifar100"),
        ("cifar100", "boostcl", "unit"),
        ("cifar100", "ranpac", "unit"),
        ("imagenet_r", "hide", "unit"),
        ("imagenet_r", "slca", "imagenet"),
    ],
)
def test_a_paper_config_normalises_pixels_as_its_authors_do(name, method, pixels):
    assert config.load(name, method).backbone.normalize == pixels


@pytest.mark.parametrize("sweep", ["revisiting-table3", "revisiting-table4", "revisiting-table7"])
def test_a_sweep_gives_hide_its_settings_for_the_backbone(sweep):
    epochs = {"cifar100": (50, 20), "imagenet_r": (150, 50)}
    for name, method, overrides in grids.runs(sweep):
        if method.startswith("hide") and overrides["seed"] == "0":
            settings = config.resolved(config.load(name, method), overrides)
            supervised = settings.backbone.name == "sup-21k"
            assert settings.train.epochs == epochs.get(name, (50, 50))[not supervised]
            nominal = 0.01 if supervised and name not in epochs else 5e-4
            assert settings.first_stage.learning_rate == pytest.approx(nominal * 24 / 256)


@pytest.mark.parametrize(("name", "rows"), [("cifar100", 256), ("cifar50", 25)])
def test_cpp_draws_as_many_old_features_as_a_batch_has_images(build, name, rows):
    assert build(name, "cpp", {}).main.training.criterion.samples == rows


def test_only_a_variant_of_a_recipe_inherits_its_settings():
    epochs = {name: config.load("imagenet_r", name).train.epochs for name in ("boostcl", "boostcl-s", "boostcl-plus")}
    assert epochs == {"boostcl": 150, "boostcl-s": 150, "boostcl-plus": 10}


def test_the_manual_describes_every_key_and_no_other():
    rows = re.findall(r"^\| (`[^|]+`) \|", (ROOT / "docs" / "configs.md").read_text().partition("## Keys")[2], re.M)
    own = [key for recipe in methods.RECIPES.values() for key in recipe.keys]
    assert set(re.findall(r"`([^`]+)`", " ".join(rows))) == {*KEYS, *own}


def test_a_config_file_whose_method_has_no_default(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from boostcl_jax.config import defaults\nget_config = lambda name: defaults(name)"
    )
    assert config.load(str(tmp_path / "mine.py")).method == "boostcl"
