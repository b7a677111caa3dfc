"""Methods from other packages, found as pip would have installed them."""

import runpy
import tomllib
from pathlib import Path

import pytest

from boostcl_jax import UserError, config, export, info, learn, load, methods, train
from boostcl_jax.methods import registry
from tests import synthetic

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method"


def install(folder, distribution, entries):
    (metadata := folder / f"{distribution.replace('-', '_')}-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    lines = [f"[{registry.GROUP}]", *(f"{name} = {value}" for name, value in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


@pytest.fixture(scope="module", autouse=True)
def site(tmp_path_factory):
    """The example, beside a package whose every method is broken in another way."""
    folder, project = (
        tmp_path_factory.mktemp("site"),
        tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"],
    )
    install(folder, project["name"], project["entry-points"][registry.GROUP])
    (folder / "exits.py").write_text("raise SystemExit('no licence')")
    (folder / "faulty.py").write_text(
        "from boostcl_jax.methods import Recipe\n"
        "CLASH, CIRCLE = Recipe(print, keys={'head.views.more': 1}), Recipe(print, parent='circle')\n"
        "CHILD = Recipe(print, parent='my-method', defaults={'margin.size': 0.3})"
    )
    faults = {"gone": "absent:X", "exits": "exits:X", "plain": "json:loads", "twice": "faulty:CHILD", "ncm": "exits:X"}
    install(folder, "faulty", faults | {name: f"faulty:{name.upper()}" for name in ("clash", "circle", "child")})
    install(folder, "rival", {"twice": "faulty:CHILD"})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.syspath_prepend(EXAMPLE)
        yield folder
    registry._load_plugin.cache_clear()


TestMyMethod = runpy.run_path(str(EXAMPLE / "tests" / "test_my_method.py"))["TestMyMethod"]


def test_it_has_its_own_keys_and_defaults_on_every_config_and_so_has_a_child():
    for name in config.shipped():
        found = [config.load(name, method) for method in ("my-method", "child")]
        assert [(one.margin.size, one.adapter.kind) for one in found] == [(0.1, "lora"), (0.3, "lora")]
    with pytest.raises(UserError, match="from 0 to 1"):
        config.updated(config.defaults("my-method"), {"margin.size": "2"})
    with pytest.raises(UserError, match="no config key margin"):
        config.updated(config.defaults("ranpac"), {"margin.size": 0.2})


def test_it_is_reported_learns_on_and_names_its_package_when_that_is_gone(
    boostcl, backbone, dataset, tmp_path, monkeypatch
):
    overrides = synthetic.settings(backbone, data__source=dataset, data__num_tasks=2)
    boostcl("train", "--config=folder:my-method", "--workdir", tmp_path / "run", *synthetic.flags(overrides))
    train("folder:ncm", tmp_path / "other", overrides=overrides)
    for run in ("run", "other"):
        (tmp_path / run / "analysis.npz").unlink()  # the figures take long to draw
    assert "| my-method" in boostcl("report", tmp_path, "--out", tmp_path / "report").out
    learn(tmp_path / "run", synthetic.write_classes(tmp_path / "more", [6], 4))
    assert load(tmp_path / "run").predict([synthetic.image(6, 99)]) == ["class-6"]

    monkeypatch.setattr(registry, "entry_points", lambda **_: type("Empty", (list,), {"names": ()})())
    export(tmp_path / "run", tmp_path / "export")
    assert info(tmp_path / "export")["package"] == "boostcl-own-method"
    for words in (["predict", tmp_path / "export", dataset], ["learn", tmp_path / "run", tmp_path / "more"]):
        assert "my-method, comes with the package boostcl-own-method. Install" in boostcl(*words, status=2).err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone", "package faulty is broken: importing absent:X failed with ModuleNotFoundError"),
        ("exits", "no licence"),
        ("plain", "is a function, not a"),
        ("twice", "faulty and rival each have"),
        ("clash", "there is head.views already"),
        ("circle", "among its own parents"),
        ("my-metod", "boostcl, .*my-method"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_no_other_method(name, message):
    with pytest.raises(UserError, match=message):
        config.defaults(name)
    assert [methods.package(name) for name in ("ncm", "my-method")] == [None, "boostcl-own-method"]
