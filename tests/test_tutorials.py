"""The tutorials' code runs as it is printed, but with the tiny backbone as the default."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from boostcl_jax import defaults, methods
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.labelling import herding
from boostcl_jax.methods import builder
from boostcl_jax.report import gallery
from tests import synthetic

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def follow(boostcl, backbone, tmp_path, monkeypatch):
    """Runs a page's Python and its commands in turn. Returns its variables and the commands' output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(builder, "load_backbone", lambda **_: load_backbone(str(backbone), synthetic.SIZE))
    monkeypatch.setitem(sys.modules, "tutorial", page := types.ModuleType("tutorial"))

    def run(name):
        said = ""
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", (DOCS / name).read_text(), re.S):
            if language == "python":
                exec(code, vars(page))
            else:
                said += "".join(map(run_command, code.splitlines()))
        return page, said

    def run_command(line):
        command, _, file = line.partition(" > ")
        said = boostcl(*shlex.split(command)[1:]).out
        if file:
            Path(file).write_text(said)
        return said

    return run


def test_from_a_pile_to_a_classifier(follow, tmp_path, monkeypatch):
    monkeypatch.setitem(defaults.LDA, "head.width", 96)
    monkeypatch.setattr(herding, "NEAR", 0)  # the tiny backbone makes a class's images nearly alike
    classes, root = {"Lime": 0, "Lemon": 1, "Kiwi": 2}, tmp_path / "GroceryStoreDataset" / "dataset"
    synthetic.write_classes(root / "train" / "Fruit", classes, 110)
    synthetic.write_classes(root / "test" / "Fruit", classes, 5, first=1000)
    for file in list(root.rglob("*.png")):
        file.rename(file.with_suffix(".jpg"))
    (tmp_path / "photos").symlink_to(root / "train")
    page, said = follow("tutorial-classifier.md")
    assert sorted(page.model.classes) == sorted(classes)
    assert "Accuracy 100.0% on 15 images" in said
    assert len((tmp_path / "files.csv").read_text().splitlines()) == 1 + 300
    assert "boostcl learn my-model files.csv --method" in said


def test_write_a_method(follow, monkeypatch):
    monkeypatch.setattr(gallery, "draw", lambda benchmarks: [])  # figures take long, and have tests of their own
    for name in ("adapted-means", "minkowski", "task-token"):
        monkeypatch.setitem(methods.RECIPES, name, None)  # so that they are removed afterwards
    page, said = follow("tutorial-method.md")
    assert page.results["faa"] > 25  # chance is 10
    assert all(f"| {name}" in said for name in ("adapted-means", "minkowski", "task-token"))
    assert page.TestMinkowski.method in methods.names()
