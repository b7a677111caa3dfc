"""What each boosting schedule costs, and the choice between them."""

import functools
import time
from typing import NamedTuple

import jax
import numpy as np

from boostcl_jax.heads import xla
from boostcl_jax.heads.kernels import packed_size
from boostcl_jax.heads.ridge.views import CHUNK
from boostcl_jax.heads.tiling import ROWS
from boostcl_jax.runtime import devices as local
from boostcl_jax.runtime.hosts import Hosts

SPARE_SHARE = 0.5  # of the memory, which the batched schedule may take on the strength of a measurement


class Sizes(NamedTuple):
    """What the cost of a task depends on."""

    samples: int
    width: int
    views: int


def flops(schedule: str, sizes: Sizes, devices: int = 1, slowness: float = 1.0) -> float:
    """Returns the operations of the Gram updates and factorisations that cannot run side by side.

    Each operation of a view's factorisation counts as `slowness` of a product's.
    """
    n, width, views = sizes
    learning = n * width**2 + slowness * width**3 / 3
    if schedule == "sequential":
        return views * learning
    return -(-views // devices) * (2 * learning + n**2 * width) + views * n**3 / 3


def working_bytes(schedule: str, sizes: Sizes, devices: int = 1) -> int:
    """Returns about the most that one device holds while a task is learned."""
    n, width, views = sizes
    if schedule == "sequential":
        return 4 * (2 * width**2 + packed_size(width) + 2 * min(n, CHUNK) * width)
    return 4 * -(-views // devices) * (3 * width**2 + 3 * n * width + n**2)


def device_bytes(schedule: str, sizes: Sizes, dim: int, devices: int = 1) -> int:
    """Returns the most that XLA's kernels hold on one device. tests/compiled.py compares it with the compiler's."""
    n, width, views = sizes
    rows = -(-n // ROWS) * ROWS
    at_once, rows, products = (1, min(rows, CHUNK), 0) if schedule == "sequential" else (-(-views // devices), rows, 1)
    # G and its factor; Z twice, U, and the copies of a tile that a Gram update makes; and Z Z'.
    view = 2 * width**2 + (2 * rows + dim + 6 * ROWS) * width + products * rows**2
    return 4 * (at_once * view + width**2)  # the choice of lambda keeps one more G


def choose(sizes: Sizes, devices: int, memory: int) -> str:
    """Returns "batched" if that fits in a device's memory and the devices more than make up for its arithmetic."""
    fits = working_bytes("batched", sizes, devices) < 0.7 * memory
    faster = flops("batched", sizes, devices) < flops("sequential", sizes)
    return "batched" if fits and faster else "sequential"


def resolve(schedule: str, sizes: Sizes, hosts: Hosts, measure: bool = False) -> str:
    """Returns the schedule, or for "auto" the one that suits the devices of all hosts. Every host must call it.

    With `measure`, accelerators that are too few to repay the batched schedule's arithmetic may still take it, if the
    leading host finds their batched factorisation that much faster.
    """
    if schedule != "auto":
        return schedule
    devices = hosts.count * (1 if local.on_cpu() else jax.local_device_count())  # CPU devices share their cores
    own = np.array([local.device_memory(), local.host_memory()], np.float32)
    device_memory, host_memory = hosts.gather(own).min(axis=0).tolist()
    chosen = choose(sizes, devices, int(device_memory))
    # The memory check has counted on the other schedule, so there must be room to spare.
    is_roomy = working_bytes("batched", sizes, devices) < SPARE_SHARE * min(device_memory, host_memory)
    if measure and chosen == "sequential" and is_roomy and sizes.views > devices and not local.on_cpu():
        return "batched" if hosts.broadcast(hosts.leads and _is_batching_faster(sizes, devices)) else chosen
    return chosen


def host_bytes(schedule: str, sizes: Sizes, hosts: Hosts) -> int:
    """Returns about the most that one host holds while it learns its share of the views."""
    return working_bytes(resolve(schedule, sizes, hosts), sizes._replace(views=-(-sizes.views // hosts.count)))


def _is_batching_faster(sizes: Sizes, devices: int) -> bool:
    sequential = flops("sequential", sizes, slowness=measure_slowness(sizes.width, 1))
    if flops("batched", sizes, devices) >= sequential:  # even at a product's speed, so nothing more is compiled
        return False
    return flops("batched", sizes, devices, measure_slowness(sizes.width, -(-sizes.views // devices))) < sequential


@functools.cache
def measure_slowness(width: int, views: int) -> float:
    """Returns the time of an operation in the factorisation of this many views a device, over one in a Gram update.

    The second of two rounds is timed, as the first compiles.
    """
    rng = np.random.default_rng(0)
    tile = xla.place(rng.standard_normal((1, ROWS, width), np.float32))
    for _ in range(2):
        gram = xla.place(np.zeros((1, width, width), np.float32)).block_until_ready()
        start = time.perf_counter()
        gram = xla.add_gram(gram, tile).block_until_ready()
        updating = time.perf_counter() - start
        grams = xla.stack([gram[0]] * views * (jax.local_device_count() if views > 1 else 1)).block_until_ready()
        start = time.perf_counter()
        xla.factorise(grams, float(width)).block_until_ready()
        factorising = time.perf_counter() - start
    return (factorising / (views * width**3 / 3)) / (updating / (ROWS * width**2))
