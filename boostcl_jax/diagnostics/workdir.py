"""The check that every host can write the workdir, and read what the others wrote. It leaves nothing there."""

import contextlib
import itertools
import os
import time
import uuid
from collections.abc import Collection
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from boostcl_jax.diagnostics.findings import FAILED, Finding, agree, attempt, exchange
from boostcl_jax.evaluation import run_plan
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.storage import arrays
from boostcl_jax.storage import store as stores

MEND = "Name a --workdir that every host may write. A gs:// path needs the gcs extra, and credentials for its bucket."


def check_workdir(
    path: str | os.PathLike[str], hosts: Hosts, settings: ConfigDict | None, overridden: Collection[str] = ()
) -> Finding:
    """The workdir holds no other run. Each host saves a checkpoint, and loads the next host's. All must call it."""
    reached = agree(attempt(lambda: Finding(f"{stores.Store(path).path} answers."), MEND), hosts)
    if reached.status == FAILED:  # one host alone may lack the credentials for a bucket
        return reached
    store = stores.Store(path, hosts)
    names = exchange(f".doctor-{uuid.uuid4().hex}", hosts)
    new_folders: list[Path] = []

    def write() -> Finding:
        store.check_vacant()
        if settings:
            run_plan.check_same_config(store, settings, overridden)
        if not arrays.is_remote(store.path):
            folder = Path(store.path)
            new_folders.extend(itertools.takewhile(lambda one: not one.exists(), (folder, *folder.parents)))
        (store.path / names[hosts.index]).mkdir(parents=True)
        arrays.save(store.path / names[hosts.index] / "state", {"host": np.array([hosts.index])})
        return Finding(f"{store.path} can be written.")

    def read() -> Finding:
        other, deadline = (hosts.index + 1) % hosts.count, time.monotonic() + stores.NETWORK_DELAY
        while not (store.path / names[other]).exists():
            if time.monotonic() > deadline:
                mend = "Name a shared folder or a gs:// path as --workdir."
                return Finding(f"What host {other} wrote to {store.path} does not appear.", FAILED, mend)
            time.sleep(0.2)
        arrays.load(store.path / names[other] / "state")
        return Finding(f"{store.path} can be written and read{' by every host' * (hosts.count > 1)}.")

    def clear() -> None:
        with contextlib.suppress(Exception):  # whatever kept the checkpoint from being written is reported already
            arrays.remove(store.path / names[hosts.index])

    try:
        finding = agree(attempt(write, MEND), hosts)
        if finding.status != FAILED:
            finding = agree(attempt(read, MEND), hosts)
        clear()
        hosts.wait("workdir cleared")
        return finding
    finally:
        clear()
        for folder in new_folders:
            with contextlib.suppress(OSError):  # another run has begun to use it
                folder.rmdir()
