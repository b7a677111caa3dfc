"""Finished work that runs share: trained parameters, and the features of single images.

A key is a `digest` of everything that the work reads, so two runs share exactly what they have in common.
"""

import io
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import diskcache
import jax
import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.runtime.arrays import PyTree, padded
from boostcl_jax.runtime.context import ByRow
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.storage.code_digest import digest

SIZE_LIMIT = 20 * 2**30  # bytes of reusable work in a folder
CHECKSUM_BYTES = 4


class _DiskWithoutPickles(diskcache.Disk):
    """Others may write to a shared folder, and loading a pickle of theirs would run their code."""

    def fetch(self, mode: int, *entry: Any) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, *entry)


class ByteCache:
    """Bytes by key, in a folder that several processes may use at once. A damaged entry counts as missing.

    Beyond `size_limit` bytes, the entries that were used longest ago go.
    """

    def __init__(self, folder: str | os.PathLike[str], size_limit: int) -> None:
        self.saved_seconds = 0.0  # what the entries that were found had cost
        self._entries = diskcache.Cache(
            Path(folder).expanduser(),
            timeout=600,
            disk=_DiskWithoutPickles,
            size_limit=size_limit,
            eviction_policy="least-recently-used",
            cull_limit=2,  # entries for each new one; by default ten large ones would go at once
            sqlite_journal_mode="truncate",  # the default, a write-ahead log, fails on network file systems
            sqlite_synchronous="off",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries.close()

    def get(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """Returns the values of those keys that it holds."""
        found = {}
        with self._entries.transact(retry=True):
            for key in keys:
                entry, seconds = self._entries.get(key, tag=True)
                if entry and entry[:CHECKSUM_BYTES] == _checksum(entry[CHECKSUM_BYTES:]):
                    found[key] = entry[CHECKSUM_BYTES:]
                    self.saved_seconds += seconds
        return found

    def put(self, values: Mapping[bytes, bytes], seconds: float = 0.0) -> None:
        """Keeps values that together took this long to compute."""
        with self._entries.transact(retry=True):
            for key, value in values.items():
                self._entries.set(key, _checksum(value) + value, tag=seconds / len(values))


class WorkCache(ByteCache):
    """The `Cache` behind `--reuse`. The hosts of a run may share its folder, or each have their own."""

    def __init__(self, folder: str | os.PathLike[str], hosts: Hosts = ALONE) -> None:
        self.hosts = hosts
        try:
            super().__init__(folder, SIZE_LIMIT)
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"Cannot keep reusable work in {folder}: {error}. Name another folder.") from error

    def tree(self, inputs: Iterable[PyTree], like: PyTree, compute: Callable[[], PyTree]) -> PyTree:
        """Returns what `compute` gives for these inputs: a tree shaped as `like`. Every host must call it.

        The hosts compute together, so the key stands for the inputs of all, and the leader's cache decides for all.
        """
        key = digest([self.hosts.gather(np.frombuffer(digest(inputs), np.uint8))])
        found = self.get([key]) if self.hosts.leads else {}
        if self.hosts.broadcast(bool(found)):
            if self.hosts.leads:
                with np.load(io.BytesIO(found[key])) as leaves:
                    like = jax.tree.unflatten(jax.tree.structure(like), list(leaves.values()))
            return self.hosts.broadcast(like)
        start = time.perf_counter()
        result = compute()
        if self.hosts.leads:
            archive = io.BytesIO()
            np.savez(archive, *jax.tree.leaves(result), allow_pickle=False)
            self.put({key: archive.getvalue()}, time.perf_counter() - start)
        return result

    def rows(self, constants: Iterable[PyTree], compute: ByRow) -> ByRow:
        """Returns `compute`, which gives float32 vectors, made to skip the rows that it has had before."""
        common = digest(constants)

        def compute_missing(batch: PyTree, count: int) -> np.ndarray:
            leaves = jax.tree.leaves(batch)
            keys = [digest([common, *(leaf[row] for leaf in leaves)]) for row in range(count)]
            found = self.get(keys)
            missing = [row for row, key in enumerate(keys) if key not in found]
            if missing:
                start, rows = time.perf_counter(), padded(np.array(missing), len(leaves[0]))
                results = compute(jax.tree.map(lambda leaf: leaf[rows], batch), len(missing))
                new = {keys[row]: result.tobytes() for row, result in zip(missing, results, strict=True)}
                self.put(new, time.perf_counter() - start)
                found |= new
            return np.stack([np.frombuffer(found[key], np.float32) for key in keys])

        return compute_missing


def _checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(CHECKSUM_BYTES)
