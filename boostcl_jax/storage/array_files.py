"""The two forms in which named arrays lie on disk: an Orbax checkpoint, and a NumPy archive.

A model's state is a checkpoint, which stock Orbax restores. Gram matrices are archives: every host writes its own,
while Orbax writes NumPy arrays on process 0 alone, and an archive is read three times as fast. Image notes and saved
epochs, which no other program needs, are archives too.
"""

import io
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping

import numpy as np
from etils import epath

from boostcl_jax.errors import UserError
from boostcl_jax.runtime.forks import claim_tensorstore

ARCHIVE = "arrays.npz"
MANIFEST = "manifest.ocdbt"  # the root of the database in which Orbax keeps a checkpoint's arrays


def is_remote(path: epath.PathLike) -> bool:
    """Returns whether the path lies in a bucket."""
    return "://" in os.fspath(path)


def write_archive(folder: epath.Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes the arrays into one archive, uncompressed: compression would save a sixth of a Gram matrix, slowly."""
    folder.mkdir(parents=True, exist_ok=True)
    if is_remote(folder):  # an upload cannot seek, and TensorFlow's says so in a way that zipfile does not expect
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **arrays)
        (folder / ARCHIVE).write_bytes(archive.getvalue())
        return
    with (folder / ARCHIVE).open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)
    sync(folder / ARCHIVE)


def write_checkpoint(folder: epath.Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes an Orbax checkpoint, and waits for no other host. Orbax refuses empty arrays, so they are left out."""
    import jax  # which a report does without
    import orbax.checkpoint as ocp  # slow to import, and not needed for reading

    if jax.process_index() != 0:  # Orbax would write no array, and raise nothing
        raise UserError(f"In a cluster, only process 0 can write a model. This is process {jax.process_index()}.")
    claim_tensorstore()
    alone = ocp.options.MultiprocessingOptions(active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(use_zarr3=False, use_compression=False, multiprocessing_options=alone)
    # Not in place: Orbax takes brackets in a path for a pattern, and TensorStore has its own client for buckets.
    with tempfile.TemporaryDirectory() as scratch, ocp.Checkpointer(handler, multiprocessing_options=alone) as orbax:
        draft = epath.Path(scratch, "checkpoint")
        logging.getLogger("absl").addFilter(_has_no_traceback)  # Orbax would log a failure as well as raise it
        try:
            orbax.save(draft, {name: array for name, array in arrays.items() if array.size})
        except ValueError as error:  # as which TensorStore reports a full disk, followed by its source lines
            raise OSError(str(error).partition(" [source locations")[0]) from error
        finally:
            logging.getLogger("absl").removeFilter(_has_no_traceback)
        if not (draft / MANIFEST).exists():
            raise OSError(f"Orbax left no whole checkpoint in {scratch}. Set TMPDIR to a plainly named folder")
        copy(draft, folder)


def read(folder: epath.Path, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Returns these arrays of an archive, or of a checkpoint, which TensorStore reads without Orbax."""
    if (folder / ARCHIVE).exists():
        with (folder / ARCHIVE).open("rb") as stream, np.load(stream) as archive:
            return {name: archive[name] for name in names}
    if is_remote(folder):
        with tempfile.TemporaryDirectory() as scratch:
            copy(folder, epath.Path(scratch))
            return read(epath.Path(scratch), names)
    import tensorstore

    claim_tensorstore()
    files = {"driver": "file", "path": f"{folder}/"}
    is_database = (folder / MANIFEST).exists()  # format 1 has a folder for each array instead
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files} if is_database else files).result()
    opening = {name: tensorstore.open({"driver": "zarr"}, kvstore=store / f"{name}/", read=True) for name in names}
    return {name: future.result().read().result() for name, future in opening.items()}


def copy(source: epath.Path, target: epath.Path) -> None:
    """Copies a file or a folder of a model. As those never change, hard links serve where there are any."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for entry in source.iterdir():
            copy(entry, target / entry.name)
    elif source.exists():
        try:
            os.link(source, target)
        except OSError:
            source.copy(target)
            sync(target)


def sync(path: epath.Path) -> None:
    """Returns once a local file, or a folder's list of entries, would survive a power cut."""
    if not is_remote(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
