"""Process-wide settings. The commands make them before JAX starts; importing the library makes none."""

import ctypes
import os
import platform

import jax

from boostcl_jax.errors import UserError
from boostcl_jax.runtime import compilation_cache, devices
from boostcl_jax.runtime.filesystems import configure_buckets
from boostcl_jax.runtime.hosts import Hosts

MOST_CPU_DEVICES = 4  # each holds a copy of the weights and takes a share of every batch
MOST_CORES_OF_ONE_ARENA = 8  # with more, threads would queue for malloc's one lock


def configure(cached: bool = True) -> None:
    """Makes every command's settings: a compilation cache, a CPU device per core, and a thrifty allocator."""
    # Where TensorFlow is installed, as for TFDS, etils would import it to reach a bucket. It decides at its first path.
    os.environ.setdefault("EPATH_USE_TF", "0")
    compilation_cache.configure(cached)
    is_set_by_flag = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not is_set_by_flag:
        # XLA runs attention's batched products on one thread, so cores do more as devices of their own.
        jax.config.update("jax_num_cpu_devices", min(devices.cores(), MOST_CPU_DEVICES))
    _keep_freed_memory()


def join(
    coordinator: str | None, processes: int | None, process_id: int | None, timeout: int, *, cached: bool = True
) -> None:
    """Makes this process one host of several. Without a coordinator's address, JAX detects the cluster.

    A host that is silent for `timeout` seconds counts as dead, and the others stop. The hosts use their devices to
    agree on the compilation cache, so without `cached` they neither use it nor touch a device here.
    """
    # The service would swallow SIGTERM and wait to be asked. A checkpoint is safe whenever a host dies.
    jax.config.update("jax_enable_preemption_service", False)
    local = coordinator is not None and coordinator.rpartition(":")[0] in ("127.0.0.1", "localhost", "[::1]")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method=None if coordinator is None else "deactivate",
            coordinator_bind_address=coordinator if local else None,  # the default is every interface
            heartbeat_timeout_seconds=timeout,
        )
    except ValueError as error:
        raise UserError(
            f"Cannot join a cluster: {error} Outside a TPU pod, SLURM or Open MPI, give --coordinator, "
            "--num-processes and --process-id."
        ) from error
    configure_buckets()  # the cache may lie in one
    if cached:
        compilation_cache.keep_if_shared(Hosts.of_run())
    else:
        compilation_cache.configure(enabled=False)


def _keep_freed_memory() -> None:
    """Has glibc reuse large blocks instead of returning them to the kernel.

    XLA frees its scratch memory after every step, as NumPy does each view's Gram matrix. Faulting those
    pages in again takes about a sixth of a training step on a CPU. Only the main arena keeps such blocks, so on a small
    machine all threads share it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        arenas = [(arena_max, 1)] if devices.cores() <= MOST_CORES_OF_ONE_ARENA else []
        for option, value in [*arenas, (mmap_max, 0), (trim_threshold, 2**31 - 1)]:
            ctypes.CDLL(None).mallopt(option, value)
