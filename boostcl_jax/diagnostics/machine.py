"""The checks of a machine: its packages, its devices, and any accelerator that JAX does not use."""

import collections
import importlib.metadata
import os
import platform
import shutil
import subprocess
from multiprocessing.pool import ThreadPool
from pathlib import Path

import jax
import numpy as np
from humanize import naturalsize
from packaging.requirements import Requirement

from boostcl_jax.diagnostics.findings import FAILED, WARNING, Finding
from boostcl_jax.evaluation import results
from boostcl_jax.runtime import devices

SUM_TIMEOUT = 120  # seconds for the first sum over all devices, which sets up their links
PLUGINS = ("jax-cuda12-plugin", "jax-cuda13-plugin")  # each must have jaxlib's version
PCI = Path("/sys/bus/pci/devices")
TPU_VENDOR, TPU_MODELS = "0x1ae0", ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")
NETWORK_MEND = (
    "Check that the hosts reach one another on all ports. On GPUs, NCCL_DEBUG=INFO shows the link that fails, and "
    "NCCL_SOCKET_IFNAME picks the network."
)


def check_versions() -> Finding:
    """The installed packages meet this one's requirements, and JAX's parts belong together."""
    found = results.versions(*PLUGINS, "libtpu", "tensorstore", "tensorflow-datasets", "tensorflow", "gcsfs")
    found = {name: version for name, version in found.items() if version}
    listed = importlib.metadata.requires("boostcl_jax") if "boostcl_jax" in found else None  # or it is not installed
    needs = [need for need in map(Requirement, listed or ()) if not need.marker]
    installed, faults = results.versions(*(need.name for need in needs)), {}
    for need in needs:
        version = installed[need.name]
        if not (version and need.specifier.contains(version, prereleases=True)):
            faults[f"{need.name}{need.specifier}"] = f"{need.name} is {version or 'missing'}"
    jaxlib = found["jaxlib"]
    for name in PLUGINS:
        if found.get(name, jaxlib) != jaxlib:
            faults[f"{name}=={jaxlib}"] = f"{name} is {found[name]} beside jaxlib {jaxlib}"
    facts = {**found, "system": platform.platform()}
    if faults:
        wanted = " ".join(f'"{need}"' for need in faults)
        return Finding(f"{'; '.join(faults.values())}.", FAILED, f"Run pip install {wanted}.", facts)
    summary = ", ".join(f"{name} {found[name]}" for name in ("python", "jax", "flax", "orbax-checkpoint"))
    return Finding(f"{summary}.", facts=facts, alike={name: found.get(name) for name in results.versions()})


def check_devices() -> Finding:
    """Every host has as many devices, and all of them add up their numbers together."""
    found, memory = devices.describe(), devices.device_memory()
    facts = {**found, "backend": jax.default_backend(), "device_memory": memory, "host_memory": devices.host_memory()}
    facts["cores"] = devices.cores()
    counts = [count for _, count in sorted(collections.Counter(one.process_index for one in jax.devices()).items())]
    if len(set(counts)) > 1:
        mend = "Give every process as many, such as through CUDA_VISIBLE_DEVICES."
        return Finding(f"The hosts have {', '.join(map(str, counts))} devices.", FAILED, mend, facts)
    summing = ThreadPool(1).apply_async(_sum_of_ones)  # its thread is a daemon, so a dead link cannot hold the process
    summing.wait(SUM_TIMEOUT)
    if not summing.ready():
        return Finding(f"The devices did not finish one sum in {SUM_TIMEOUT} seconds.", FAILED, NETWORK_MEND, facts)
    total = summing.get()
    if total != found["count"]:
        return Finding(f"{found['count']} devices added up their ones to {total:g}.", FAILED, NETWORK_MEND, facts)
    hosts = f"{found['hosts']} host{'s' * (found['hosts'] != 1)}"
    return Finding(f"{found['count']} x {found['kind']} on {hosts}, with {naturalsize(memory)} each.", facts=facts)


def explain_start_failure(error: Exception) -> Finding:
    """Returns what to do when JAX finds no device at all."""
    gpus, asked = _list_gpus()[0], f" with JAX_PLATFORMS={_platforms()}" if _platforms() else ""
    mend = "Unset JAX_PLATFORMS, install JAX for this hardware, or end any process that holds the chips."
    summary = f"JAX does not start{asked}: {str(error).strip() or type(error).__name__:.1000}"
    return Finding(summary, FAILED, _advise_cuda(gpus[0][1]) if gpus else mend, {"gpus": gpus})


def check_accelerator() -> Finding:
    """JAX uses the accelerator that the machine has."""
    (gpus, fault), tpus = _list_gpus(), _count_tpu_chips()
    facts = {"gpus": gpus, "tpu_chips": tpus}
    if not devices.on_cpu():
        return Finding(f"JAX uses the {jax.default_backend().upper()}.", facts=facts)
    if fault:  # clusters install the driver's tools on nodes that have no GPU, too
        mend = "If this machine has a GPU, reinstall its driver and restart, or start the container with --gpus all."
        return Finding(f"JAX uses the CPU, and nvidia-smi fails: {fault}", WARNING, mend, facts)
    if not gpus and not tpus:
        return Finding("There is no NVIDIA GPU and no TPU, so JAX uses the CPU.", facts=facts)
    summary = f"JAX uses the CPU, but the machine has {len(gpus) or tpus} x {gpus[0][0] if gpus else 'TPU'}."
    if _platforms() == "cpu":
        return Finding(summary, WARNING, "To use it, unset JAX_PLATFORMS.", facts)
    if gpus and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Finding(summary, WARNING, "To use it, unset CUDA_VISIBLE_DEVICES.", facts)
    mend = _advise_cuda(gpus[0][1]) if gpus else 'Run pip install "jax[tpu]", and end any process that holds the chips.'
    return Finding(summary, FAILED, f"{mend} To run on the CPU on purpose, set JAX_PLATFORMS=cpu.", facts)


def _sum_of_ones() -> float:
    total = jax.pmap(lambda one: jax.lax.psum(one, devices.AXIS), devices.AXIS, out_axes=None)
    return float(total(np.ones(jax.local_device_count(), np.float32)))


def _platforms() -> str | None:
    return jax.config.values["jax_platforms"]


def _list_gpus() -> tuple[list[list[str]], str]:
    """Each GPU's name and driver version, or why the driver's tool cannot list them."""
    tool = shutil.which("nvidia-smi")
    if not tool:
        return [], ""
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    if answer.returncode:
        return [], (answer.stdout + answer.stderr).strip().partition("\n")[0] or f"exit status {answer.returncode}."
    return [line.rsplit(", ", 1) for line in answer.stdout.splitlines() if ", " in line], ""


def _count_tpu_chips() -> int:
    ours = [file.parent for file in PCI.glob("*/vendor") if file.read_text().strip() == TPU_VENDOR]
    return sum((folder / "device").read_text().strip() in TPU_MODELS for folder in ours)


def _advise_cuda(driver: str) -> str:
    """CUDA 12 needs driver 525, and CUDA 13 driver 580."""
    major = int(driver.partition(".")[0])
    if major < 525:
        return f"Update the NVIDIA driver from {driver} to 525 or later."
    usable = ("cuda13", "cuda12") if major >= 580 else ("cuda12",)
    installed = results.versions(*PLUGINS)
    if not any(installed[f"jax-{cuda}-plugin"] for cuda in usable):
        return f'Run pip install "jax[{usable[0]}]", which suits the driver {driver}.'
    return "Check CUDA_VISIBLE_DEVICES, and unset LD_LIBRARY_PATH, which can hide the CUDA libraries that JAX brings."
