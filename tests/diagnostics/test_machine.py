"""Each check of a machine passes on this one, and fails on a faulty one."""

import importlib.metadata
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from boostcl_jax import doctor
from boostcl_jax.diagnostics import arithmetic, machine
from boostcl_jax.heads import blas, xla
from boostcl_jax.runtime import devices


@pytest.fixture
def installed(monkeypatch):
    """Changes to the installed versions."""
    changes, version = {}, importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: changes[name] if name in changes else version(name))
    return changes


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """A machine without accelerators, until the test gives it a driver's tool."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "PCI", tmp_path)
    monkeypatch.setattr(machine, "_platforms", lambda: None)
    monkeypatch.setattr(devices, "on_cpu", lambda: True)

    def answers(text, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answers


@pytest.mark.parametrize(
    ("name", "version", "mend"),
    [("flax", "0.8.1", '"flax>=0.12"'), ("scipy", None, '"scipy"'), ("jax-cuda12-plugin", "0.4.30", "plugin==")],
)
def test_a_wrong_or_missing_package_is_named(installed, monkeypatch, name, version, mend):
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: ["flax>=0.12", "scipy", 'absent; extra == "tpu"'])
    installed["boostcl_jax"] = "0.2.0"
    assert machine.check_versions().status == "ok"
    installed[name] = version
    finding = machine.check_versions()
    assert finding.status == "failed"
    assert name in finding.summary
    assert mend in finding.mend


@pytest.mark.parametrize(
    ("driver", "plugin", "mend"),
    [
        ("580.65.06", None, "jax[cuda13]"),
        ("550.54.15", None, "jax[cuda12]"),
        ("550.54.15", "jax-cuda13-plugin", "jax[cuda12]"),
        ("470.57.02", "jax-cuda12-plugin", "Update the NVIDIA driver"),
        ("580.65.06", "jax-cuda12-plugin", "LD_LIBRARY_PATH"),
    ],
)
def test_a_gpu_that_jax_cannot_see(nvidia_smi, installed, driver, plugin, mend):
    installed.update({name: "0.10.2" if name == plugin else None for name in machine.PLUGINS})
    assert machine.check_accelerator().status == "ok"
    nvidia_smi(f"NVIDIA L4, {driver}\nNVIDIA L4, {driver}")
    finding = machine.check_accelerator()
    assert finding.status == "failed"
    assert "2 x NVIDIA L4" in finding.summary
    assert mend in finding.mend


def test_a_gpu_that_is_used_or_hidden_on_purpose_is_no_failure(nvidia_smi, monkeypatch):
    nvidia_smi("NVIDIA-SMI has failed.", status=9)
    assert machine.check_accelerator()[:2] == (
        "JAX uses the CPU, and nvidia-smi fails: NVIDIA-SMI has failed.",
        "warning",
    )
    nvidia_smi("NVIDIA L4, 580.65.06")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.check_accelerator()[1:3] == ("warning", "To use it, unset CUDA_VISIBLE_DEVICES.")
    monkeypatch.setattr(machine, "_platforms", lambda: "cpu")
    assert machine.check_accelerator()[1:3] == ("warning", "To use it, unset JAX_PLATFORMS.")
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    assert machine.check_accelerator().status == "ok"


def test_a_tpu_that_jax_cannot_see(nvidia_smi, tmp_path):
    for slot, model, status in [("network", "0x0042", "ok"), ("chip", "0x005e", "failed")]:
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "vendor").write_text("0x1ae0\n")
        (tmp_path / slot / "device").write_text(f"{model}\n")
        assert machine.check_accelerator().status == status
    assert "jax[tpu]" in machine.check_accelerator().mend


def test_devices_that_cannot_add_up_together(monkeypatch):
    assert machine.check_devices().status == "ok"
    monkeypatch.setattr(machine, "_sum_of_ones", lambda: jax.device_count() - 1.0)
    assert machine.check_devices()[1:3] == ("failed", machine.NETWORK_MEND)
    monkeypatch.setattr(machine, "SUM_TIMEOUT", 0.01)
    monkeypatch.setattr(machine, "_sum_of_ones", (link := threading.Event()).wait)
    assert "did not finish" in machine.check_devices().summary
    link.set()
    uneven = [SimpleNamespace(process_index=index, device_kind="cpu") for index in (0, 0, 1)]
    monkeypatch.setattr(jax, "devices", lambda: uneven)
    assert machine.check_devices()[:2] == ("The hosts have 2, 1 devices.", "failed")


def test_what_needs_no_device_is_checked_when_jax_does_not_start(monkeypatch, settings, tmp_path, nvidia_smi):
    def fails():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr(jax, "process_index", fails)
    checks = {check["name"]: check for check in doctor("folder", tmp_path / "run", overrides=settings)["checks"]}
    assert "backend 'cuda'" in checks["devices"]["summary"]
    assert "JAX_PLATFORMS" in checks["devices"]["mend"]
    passed = [name for name, check in checks.items() if check["status"] == "ok"]
    assert passed == ["versions", "config", "weights", "data"]
    nvidia_smi("NVIDIA L4, 470.57.02")
    assert "Update the NVIDIA driver" in machine.explain_start_failure(AssertionError()).mend


def rounded(array, bits):
    """As a matrix unit that keeps this many bits of a mantissa reads its operands."""
    return np.array(jax.lax.reduce_precision(jnp.asarray(array), 8, bits))


@pytest.mark.parametrize("bits", [10, 7], ids=["tf32", "bfloat16"])
def test_products_that_are_rounded_fail_unless_the_head_is_solved_on_the_host(monkeypatch, bits):
    assert arithmetic.check_precision("auto").status == "ok"
    monkeypatch.setattr(xla, "matmul", lambda left, right: rounded(left, bits) @ rounded(right, bits))
    finding = arithmetic.check_precision("auto")
    assert finding.status == "failed"
    assert "head.kernels=blas" in finding.mend
    assert arithmetic.check_precision("blas").status == "ok"


@pytest.mark.parametrize("bits", [10, 7], ids=["tf32", "bfloat16"])
def test_a_head_with_a_rounded_gram_matrix_fails(monkeypatch, bits):
    assert arithmetic.check_head("blas", "sequential").status == "ok"
    monkeypatch.setattr(blas, "add_gram", lambda grams, z, add=blas.add_gram: add(grams, rounded(z, bits)))
    assert arithmetic.check_head("blas", "sequential")[1:3] == ("failed", arithmetic.MEND)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["sequential", "batched"])
def test_the_head_passes_on_the_kernels_of_an_accelerator(schedule):
    assert arithmetic.check_head("xla", schedule).status == "ok"


def test_a_wide_solve_is_tried_where_xla_would_make_it(monkeypatch):
    assert arithmetic.check_solve(700, "xla").facts["error"] < 1e-4
    monkeypatch.setattr(xla, "factorise", lambda *given, exact=xla.factorise: rounded(exact(*given), 7))
    assert arithmetic.check_solve(700, "xla").status == "failed"
    assert arithmetic.check_solve(700, "blas").status == "ok"
