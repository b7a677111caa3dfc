"""`--config.KEY=VALUE`, in the command and in a person's own absl script."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from ml_collections import config_flags

from boostcl_jax import UserError, config, methods
from boostcl_jax.cli.arguments import parse
from boostcl_jax.storage.store import Store
from tests import synthetic

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("line", "overrides"),
    [
        ("learn --config.seed 1 model photos", {"seed": "1"}),
        ("learn model --config.seed=1 photos --config.seed=2", {"seed": "2"}),
        ("learn model photos --config.backbone.name='a b=c'", {"backbone.name": "a b=c"}),
        ("learn model photos --config.backbone.revision=12e3", {"backbone.revision": "12e3"}),
        ("learn model photos --config.head.ridge= --config.mine.power -1", {"head.ridge": "", "mine.power": "-1"}),
        ("learn --config.head.balance false -- model photos", {"head.balance": "false"}),
        ("learn model photos --config.mine.lambda=1 --config.mine.keys 2", {"mine.lambda": "1", "mine.keys": "2"}),
    ],
)
def test_overrides_stand_anywhere_and_keep_their_text(line, overrides):
    parsed = parse(shlex.split(line))
    assert (parsed.model, parsed.source, parsed.overrides) == ("model", "photos", overrides)


def test_a_plugins_key_may_be_a_python_keyword(monkeypatch):
    monkeypatch.setitem(methods.RECIPES, "mine", methods.Recipe(print, keys={"mine.lambda": 0.0}))
    overrides = parse(["learn", "model", "photos", "--config.mine.lambda=1"]).overrides
    assert config.resolved(config.defaults("mine"), overrides).mine["lambda"] == 1
    with pytest.raises(UserError, match=r"no config key mine\.lambda"):
        config.resolved(config.defaults("lda"), overrides)


def test_overrides_may_come_before_the_config():
    parsed = parse(["train", "--config.seed=1", "--config", "digits:lda"])
    assert (parsed.config, parsed.overrides) == ("digits:lda", {"seed": "1"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learn model photos --config.seed --json", "--config.seed needs a value"),
        ("learn model photos --config.=1", "no config key"),
        ("learn model photos --config.seed=1 --flagfile=absent", "absent"),
        ("predict model photos --config.seed=1", "does not take --config.seed"),
    ],
)
def test_a_faulty_override_is_named(line, message):
    with pytest.raises(UserError, match=message):
        parse(line.split())


@pytest.mark.filterwarnings("ignore:the load_module")  # which config_flags calls
@pytest.mark.parametrize("name", config.shipped())
def test_config_flags_reads_a_shipped_config_as_the_command_does(name):
    overrides = {"head.ridge": 10, "data.flip": False, "data.data_dir": "data", "train.clip": 0.5}
    argv = ["script", f"--config={config.shipped()[name]}:ranpac", *synthetic.flags(overrides)]
    parsed = flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=parsed, sys_argv=argv)
    parsed(argv)
    assert parsed.config.to_dict() == config.updated(config.load(name, "ranpac"), overrides).to_dict()


@pytest.mark.processes
def test_the_example_absl_script_gives_the_commands_run(boostcl, backbone, dataset, tmp_path):
    overrides = synthetic.flags(synthetic.settings(backbone, data__source=dataset, data__num_tasks=2, seed=3))
    boostcl("train", "--config=folder:ridge", *overrides, "--workdir", tmp_path / "command")
    script = [sys.executable, ROOT / "examples" / "absl_train.py", f"--config={config.shipped()['folder']}:ridge"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([*script, *overrides, f"--workdir={tmp_path / 'script'}"], env=environment, check=True)
    ours, theirs = (json.loads((tmp_path / name / "results.json").read_text()) for name in ("command", "script"))
    assert (ours["config"], ours["accuracy"]) == (theirs["config"], theirs["accuracy"])
    np.testing.assert_equal(Store(tmp_path / "script").state(2), Store(tmp_path / "command").state(2))
