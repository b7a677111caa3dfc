"""This host's devices, and how a batch is cut for them."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from boostcl_jax.runtime.arrays import PyTree

AXIS = "devices"
CPU_TOKENS = 520  # a core trains fastest on about this many at once, whose activations stay in its cache
CPU_PASS_TOKENS = 1040  # without gradients there are fewer activations, and more rows repay the reading of the weights
PASS_BYTES = 2**19  # of an accelerator's memory for each token of a pass. A ViT-B's token takes a tenth of that
LARGEST_PASS = 256  # images on an accelerator at once. More would mostly be padding, once a task is shared among chips
LARGEST_MICRO_BATCH = 128  # on a CPU
CPU_PASS_STEPS = 4  # micro-batches in one call of a pass without gradients
MICRO_BATCH_COST = 0.5  # what a micro-batch costs a CPU beside its images, in images
AMPERE = 8  # the compute capability from which NVIDIA's GPUs have bfloat16
_CPU_INFO = Path("/proc/cpuinfo")
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Layout(NamedTuple):
    """Each local device works through `steps` micro-batches of `micro` images."""

    devices: int
    steps: int
    micro: int

    @property
    def rows(self) -> int:
        """The images that this host takes at once, padding included."""
        return self.devices * self.steps * self.micro


def local_mesh() -> Mesh:
    """Returns this host's devices as a mesh of one axis."""
    return Mesh(jax.local_devices(), AXIS)


def replicate(tree: PyTree) -> PyTree:
    """Returns the tree with a copy of each array on every local device."""
    return jax.device_put(tree, NamedSharding(local_mesh(), PartitionSpec()))


def split(tree: PyTree) -> PyTree:
    """Returns the tree with the first axis of each array cut among the local devices."""
    return jax.device_put(tree, NamedSharding(local_mesh(), PartitionSpec(AXIS)))


def on_cpu() -> bool:
    """Returns whether JAX computes on a CPU, for want of an accelerator."""
    return jax.default_backend() == "cpu"


def has_bfloat16() -> bool:
    """Returns whether this host's devices have instructions for products in bfloat16, which beat float32's."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text().split()
    return not is_cuda(device) or float(device.compute_capability) >= AMPERE


def is_cuda(device: jax.Device) -> bool:
    """Returns whether a device is one of NVIDIA's. AMD's platform is "gpu" too."""
    return device.platform == "gpu" and "cuda" in device.client.platform_version


def cpu_micro_batch(tokens: int, at_once: int = CPU_TOKENS) -> int:
    """Returns a good number of images of this many tokens for one CPU device to hold at once."""
    return min(max(at_once // tokens, 1), LARGEST_MICRO_BATCH)


def training_layout(batch_size: int, most: int) -> Layout:
    """Returns the cheapest way to spread a global batch over all devices, in micro-batches up to `most`."""
    share = math.ceil(batch_size / jax.device_count())
    sizes = range(min(most, share), 0, -1)
    layouts = [Layout(jax.local_device_count(), math.ceil(share / micro), micro) for micro in sizes]
    if on_cpu():
        return min(layouts, key=lambda layout: layout.steps * (layout.micro + MICRO_BATCH_COST))
    return min(layouts)  # the fewest steps, and of those the least padding


def inference_layout(tokens: int) -> Layout:
    """Returns the layout of one forward pass over images of this many tokens. It may differ between hosts."""
    if on_cpu():
        steps, most = CPU_PASS_STEPS, cpu_micro_batch(tokens, CPU_PASS_TOKENS)
    else:
        steps, most = 1, min(max(int(device_memory()) // (PASS_BYTES * tokens), 1), LARGEST_PASS)
    # A power of two, so that the batches that people ask for need no padding.
    return Layout(jax.local_device_count(), steps, 2 ** (most.bit_length() - 1))


def describe() -> dict[str, str | int]:
    """Returns the kind and number of all devices, and the number of hosts, as results record them."""
    return {"kind": jax.devices()[0].device_kind, "count": jax.device_count(), "hosts": jax.process_count()}


def cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> int:
    """Returns this machine's bytes, or its container's or its SLURM job's if that has fewer."""
    own = Path(_OWN_CGROUP.read_text().partition("0::/")[2].strip() if _OWN_CGROUP.exists() else "")
    files = (_CGROUPS / group / "memory.max" for group in (own, *own.parents))
    limits = (file.read_text().strip() for file in files if file.exists())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def device_memory() -> int:
    """Returns the bytes that one local device can hold. CPU devices share the host's."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or host_memory() // jax.local_device_count()


def total_memory() -> int:
    """Returns the bytes of this host and of its accelerators."""
    return host_memory() + (0 if on_cpu() else jax.local_device_count() * device_memory())
