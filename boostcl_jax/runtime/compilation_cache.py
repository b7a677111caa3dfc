"""JAX's cache of compiled programs: where it lies, and whether the hosts of a run may use it."""

import contextlib
import functools
import itertools
import logging
import os
import re
import socket
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from etils import epath
from jax.experimental.compilation_cache import compilation_cache

from boostcl_jax.runtime.arrays import padded
from boostcl_jax.runtime.filesystems import cache_folder
from boostcl_jax.runtime.hosts import Hosts

logger = logging.getLogger(__name__)

NAME_BYTES = 256  # the longest name of a folder
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.<>-]+)'")
_claims = contextlib.ExitStack()  # the locks that this process holds until it ends


def configure(enabled: bool) -> None:
    """Gives the cache a folder and a threshold, unless the user has."""
    if not enabled:
        jax.config.update("jax_enable_compilation_cache", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
    if "://" in jax.config.values["jax_compilation_cache_dir"]:
        # JAX would take gs://BUCKET for a local folder gs:/BUCKET, and keep a GPU's tuning there, on process 0 alone.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    warnings.showwarning = functools.partial(_clear_unreadable, warnings.showwarning)


def keep_if_shared(hosts: Hosts) -> None:
    """Turns the cache off on every host, unless all find the same folder at the same path. Every host must call it.

    Only process 0 writes to the cache. Hosts with GPUs share out the tuning of a program as they compile it, so those
    that miss the cache would wait for ever for one that hits it. JAX 0.10 puts the folder's path in each key.
    Another job's write between two hosts' look-ups would part them too, so a job has a subfolder to itself.
    """
    is_on = jax.config.values["jax_enable_compilation_cache"]
    folder = (jax.config.values["jax_compilation_cache_dir"] or None) if is_on else None
    _set_enabled(False)  # the programs that carry the answers must not come from it
    subfolder = _claim_subfolder(folder, hosts)
    if _is_shared(folder, hosts) and folder and subfolder:
        jax.config.update("jax_compilation_cache_dir", os.path.join(folder, subfolder))
        _set_enabled(True)
    elif folder and hosts.leads:
        logger.warning(
            "The hosts do not all see %s, so compiled programs are not kept. "
            "To keep them, set JAX_COMPILATION_CACHE_DIR to a folder that all share.",
            folder,
        )


def _clear_unreadable(show: Callable[..., None], message: Warning | str, *details: Any, **more: Any) -> None:
    """Shows a warning, unless it is of an entry that was cut off. JAX would never replace that, so it is deleted.

    The warning names only the program, and so its entries for other shapes go too.
    """
    if unreadable := _UNREADABLE.match(str(message)):
        with contextlib.suppress(OSError):
            for entry in epath.Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{unreadable[1]}-*"):
                entry.unlink(missing_ok=True)
            return
    show(message, *details, **more)


def _claim_subfolder(folder: str | None, hosts: Hosts) -> str:
    """Returns a name that no other running job has, and that a later job on the same machine will have, or "".

    It begins with the leading host's name, so its lock need not reach other machines, which on a cluster it may not.
    """
    name = ""
    if folder and hosts.leads:
        locks = cache_folder("xla") if "://" in folder else Path(folder)
        with contextlib.suppress(OSError, NotImplementedError):  # the second where a file system has no locks
            for number in itertools.count():
                with contextlib.suppress(filelock.Timeout):
                    candidate = f"{socket.gethostname()}-{number}"
                    _claims.enter_context(filelock.FileLock(locks / f"{candidate}.lock", timeout=0))
                    name = candidate
                    break
    return hosts.broadcast(padded(np.frombuffer(name.encode(), np.uint8), NAME_BYTES)).tobytes().rstrip(b"\0").decode()


def _set_enabled(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    compilation_cache.reset_cache()  # JAX reads the setting only once


def _is_shared(folder: str | None, hosts: Hosts) -> bool:
    """Returns whether every host can read a file that the leader leaves in the folder."""
    token = hosts.broadcast(np.frombuffer(os.urandom(16), np.uint8))
    note, found = epath.Path(folder or "") / f".shared-{token.astype(np.uint8).tobytes().hex()}", False
    with contextlib.suppress(Exception):  # a bucket's errors have no common kind, and its package may be missing
        if folder and hosts.leads:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_bytes(os.fsencode(folder))
    hosts.wait("note left")
    with contextlib.suppress(Exception):
        found = folder is not None and note.read_bytes() == os.fsencode(folder)
    everywhere = bool(hosts.gather(found).all())
    if found and hosts.leads:
        with contextlib.suppress(Exception):  # an account may have the right to write and none to delete
            note.unlink()
    return everywhere
