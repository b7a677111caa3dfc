"""What each boosting schedule costs, and the choice between them."""

from typing import NamedTuple

import jax
import numpy as np

from boostcl_jax.heads.kernels import packed_size
from boostcl_jax.heads.ridge.views import CHUNK
from boostcl_jax.heads.tiling import ROWS
from boostcl_jax.runtime import devices as local
from boostcl_jax.runtime.hosts import Hosts


class Sizes(NamedTuple):
    """What the cost of a task depends on."""

    samples: int
    width: int
    views: int


def flops(schedule: str, sizes: Sizes, devices: int = 1) -> float:
    """Returns the operations of the Gram updates and factorisations that cannot run side by side."""
    n, width, views = sizes
    learning = n * width**2 + width**3 / 3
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


def resolve(schedule: str, sizes: Sizes, hosts: Hosts) -> str:
    """Returns the schedule, or for "auto" the one that suits the devices of all hosts. Every host must call it."""
    if schedule != "auto":
        return schedule
    devices = 1 if local.on_cpu() else jax.local_device_count()  # the CPU devices of one host share its cores
    return choose(sizes, devices * hosts.count, int(hosts.gather(np.float32(local.device_memory())).min()))


def host_bytes(schedule: str, sizes: Sizes, hosts: Hosts) -> int:
    """Returns about the most that one host holds while it learns its share of the views."""
    return working_bytes(resolve(schedule, sizes, hosts), sizes._replace(views=-(-sizes.views // hosts.count)))
