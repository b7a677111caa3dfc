"""The int8 programs on disk, so that a new process need not translate a backbone again."""

import contextlib
import shutil
import sqlite3
from collections.abc import Callable

from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.filesystems import cache_folder
from boostcl_jax.storage.cache import ByteCache
from boostcl_jax.storage.code_digest import digest

SIZE_LIMIT = 2**30  # bytes
SMALLEST = 2**16  # bytes; a smaller program is soon built again


def cached(inputs: PyTree, build: Callable[[], bytes]) -> bytes:
    """Returns what `build` gives. A damaged program is built again, and a read-only folder is done without.

    Args:
        inputs: All that decides the program, apart from this package's code and the libraries' versions.
        build: Makes the program.
    """
    key, folder = digest([inputs]), cache_folder("int8")
    try:
        with ByteCache(folder, SIZE_LIMIT) as cache:
            return cache.get([key])[key]
    except (KeyError, OSError, sqlite3.OperationalError):  # it is not there, or the folder cannot be written
        pass
    except sqlite3.DatabaseError:  # the index itself is damaged, and would stay so
        shutil.rmtree(folder, ignore_errors=True)
    program = build()
    if len(program) >= SMALLEST:
        with contextlib.suppress(OSError, sqlite3.Error), ByteCache(folder, SIZE_LIMIT) as cache:
            cache.put({key: program})
    return program
