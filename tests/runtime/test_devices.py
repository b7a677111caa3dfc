"""The memory that a process may use."""

import pytest

from boostcl_jax.runtime import devices
from tests import compiled


@pytest.mark.parametrize(("own", "limited"), [("job/step/task", "job"), ("", "")], ids=["slurm", "container"])
def test_a_limit_on_any_group_above_the_process_counts(tmp_path, monkeypatch, own, limited):
    (tmp_path / own).mkdir(parents=True, exist_ok=True)
    (tmp_path / own / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n0::/{own}\n")
    monkeypatch.setattr(devices, "_CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "_OWN_CGROUP", tmp_path / "cgroup")
    assert devices.host_memory() > 10**6
    (tmp_path / limited / "memory.max").write_text("1000000\n")
    assert devices.host_memory() == 10**6


@pytest.mark.parametrize(("gigabytes", "images"), [(0.05, 1), (8, 64), (16, 128), (63, 256), (140, 256)])
def test_a_pass_grows_with_an_accelerators_memory(gigabytes, images):
    with compiled.on_one_chip(gigabytes):
        assert devices.inference_layout(197).rows == images
