"""Folders of named arrays with their checksums, and JSON files. A single host writes or reads each."""

import contextlib
import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.storage import array_files
from boostcl_jax.storage.array_files import is_remote

Arrays = dict[str, np.ndarray]
_LISTING = "arrays.json"


def flatten(tree: PyTree) -> Arrays:
    """Returns a pytree's leaves, each named by its path, as in `stages.main.head.weights`."""
    return {_dotted_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(template: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """Returns the template's structure, with the named arrays for leaves. Their shapes may have grown."""
    return jax.tree.map_with_path(lambda path, _: arrays[_dotted_name(path)], template)


def for_prediction(name: str) -> bool:
    """Returns whether prediction needs the array. What only learning needs lies under a field named `memory`."""
    return "memory" not in name.split(".")


def checksum(array: np.ndarray) -> int:
    """Returns the CRC-32 of the array's bytes, in row-major order."""
    return zlib.crc32(np.ascontiguousarray(array).ravel().view(np.uint8).data)


def save(folder: epath.Path, arrays: Arrays, *, checkpoint: bool = False) -> None:
    """Writes the arrays, in place of any that are there, and then a listing of their types, shapes and checksums.

    Args:
        folder: Where they go.
        arrays: The arrays by name.
        checkpoint: Whether they become an Orbax checkpoint, and not a NumPy archive.

    Raises:
        OSError: The disk is full, or the folder cannot be written.
    """
    listing = {name: [array.dtype.str, array.shape, checksum(array)] for name, array in arrays.items()}
    write = array_files.write_checkpoint if checkpoint else array_files.write_archive
    try:
        remove(folder)
        write(folder, arrays)
        write_json(folder / _LISTING, listing)
    except OSError as error:
        raise OSError(f"Cannot write {folder}: {error.strerror or error}.") from error


def load(folder: epath.Path) -> Arrays:
    """Returns the arrays that `save` wrote. Empty ones come from the listing.

    Raises:
        DamagedModel: A file is missing or broken, or an array does not match its checksum.
    """
    listing = read_json(folder / _LISTING)
    try:
        stored = array_files.read(folder, [name for name, (_, shape, _) in listing.items() if all(shape)])
        arrays = {
            name: np.asarray(stored[name] if all(shape) else [], dtype).reshape(shape)
            for name, (dtype, shape, _) in listing.items()
        }
    except (MemoryError, UserError):
        raise
    except Exception as error:  # NumPy, zipfile and TensorStore have no common error for a broken file
        raise DamagedModel(folder, f"its arrays cannot be read ({type(error).__name__})") from error
    for name, array in arrays.items():
        if checksum(array) != listing[name][2]:
            raise DamagedModel(folder, f"{name} does not match its checksum")
    return arrays


def sizes(folder: epath.Path) -> dict[str, int]:
    """Returns the bytes of each array in a folder, without reading them."""
    listing = read_json(folder / _LISTING)
    return {name: np.dtype(dtype).itemsize * math.prod(shape) for name, (dtype, shape, _) in listing.items()}


def read_json(file: epath.Path) -> dict[str, Any]:
    """Returns the file's JSON object, and raises `DamagedModel` if it holds none."""
    try:
        content = _parse_json(file)
    except (FileNotFoundError, ValueError) as error:
        raise DamagedModel(file, "the file is missing or is not JSON") from error
    if not isinstance(content, dict):
        raise DamagedModel(file, "the file holds no JSON object")
    return content


def write_json(file: epath.Path, content: Mapping[str, Any]) -> None:
    """Replaces the file in one step: a reader, or a crash, finds the old content or the new."""
    text = json.dumps(content, indent=1) + "\n"
    if is_remote(file):  # an object appears whole
        file.write_text(text)
        return
    draft = file.with_name(f".{file.name}.draft")
    draft.write_text(text)
    array_files.sync(draft)
    os.replace(draft, file)
    with contextlib.suppress(OSError):  # not every file system can sync a folder
        array_files.sync(file.parent)


def remove(folder: epath.Path) -> None:
    """Deletes the folder and all in it, if it exists."""
    if folder.exists():
        folder.rmtree()


def _parse_json(file: epath.Path) -> Any:
    if is_remote(file):  # reading takes one request for the size and one for the bytes, and a writer may come between
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(file.read_bytes())
    return json.loads(file.read_bytes())


def _dotted_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
