"""What prediction needs of a model, as one JSON file and one safetensors file."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from etils import epath

from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.runtime.filesystems import draft_of
from boostcl_jax.storage import arrays, migrations
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import POINTER, Store

TENSORS = "model.safetensors"


def write(
    out: str | os.PathLike[str], record: Record, state: arrays.Arrays, beside: Callable[[Path], None] | None = None
) -> None:
    """Writes an export, to which `beside` may add files. The folder appears whole or not at all."""
    out = Path(out).expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists already. Name a new or an empty folder.")
    tensors = {name: np.array(array, order="C") for name, array in state.items() if arrays.for_prediction(name)}
    checksums = {name: arrays.checksum(array) for name, array in tensors.items()}
    entries = {"kind": "export", **replace(record, ledgers=[]).to_json(), "checksums": checksums}
    with draft_of(out) as draft:
        draft.mkdir()
        (draft / TENSORS).write_bytes(safetensors.numpy.save(tensors))
        arrays.write_json(epath.Path(draft / POINTER), entries)
        if beside:
            beside(draft)


def read(store: Store) -> tuple[Record, arrays.Arrays]:
    """Returns the record and the arrays of a model or of an export, which belong together whatever a writer does."""

    def read_both() -> tuple[Record, arrays.Arrays]:
        file = store.path / POINTER
        record = Record.from_json(arrays.read_json(file), file) if store.is_export() else store.record()
        return record, read_state(store, record)

    return store.consistently(read_both)


def read_state(store: Store, record: Record) -> arrays.Arrays:
    """Returns the arrays of a model or of an export, checked against their checksums."""
    if not store.is_export():
        return store.state(len(record.lessons))
    folder = store.path
    try:
        tensors = safetensors.numpy.load((folder / TENSORS).read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise DamagedModel(folder / TENSORS, "the file is missing or cut short") from error
    checksums = {name: arrays.checksum(array) for name, array in tensors.items()}
    if checksums != arrays.read_json(folder / POINTER).get("checksums"):
        raise DamagedModel(folder / TENSORS, "its tensors do not match their checksums")
    return migrations.migrate("state", tensors, record.format_version)
