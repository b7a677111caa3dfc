import pytest

from boostcl_jax import doctor
from boostcl_jax.diagnostics import arithmetic, machine, trial
from boostcl_jax.diagnostics.findings import Finding
from tests import synthetic


@pytest.fixture
def settings(backbone, dataset):
    return synthetic.settings(backbone, data__source=str(dataset), data__num_tasks=2)


@pytest.fixture
def examine(settings, tmp_path, monkeypatch):
    """The checks of a run by name. Those that compile are left out, unless `step` asks for that one."""

    def run(config="folder:ridge", workdir=tmp_path / "run", step=False, **more):
        for module, name in [(arithmetic, "check_precision"), (arithmetic, "check_head"), (machine, "check_devices")]:
            monkeypatch.setattr(module, name, lambda *_: Finding("Left out."))
        if not step:
            for name in ("check_step", "check_input"):
                monkeypatch.setattr(trial.Trial, name, lambda *_: Finding("Left out."))
        report = doctor(config, workdir, overrides=settings | {k.replace("__", "."): v for k, v in more.items()})
        checks = {check["name"]: check for check in report["checks"]}
        assert report["ok"] == all(check["status"] != "failed" for check in checks.values())
        return checks

    return run
