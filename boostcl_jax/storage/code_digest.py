"""Cache keys: a digest of some values, of the code that works on them, and of the libraries' versions."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import logging
import sys
import sysconfig
import time
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType, MethodType

import jax
import numpy as np

from boostcl_jax.runtime.arrays import PyTree

logger = logging.getLogger(__name__)

STARTED = time.time()
"""A file that was saved after this moment may not hold the code that is running."""

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "onnx", "onnxruntime")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(trees: Iterable[PyTree]) -> bytes:
    """Returns a key for work on these trees. Arrays count by their content, and all else by its `repr` and its code."""
    hashed = hashlib.sha256(environment().encode())
    for tree in trees:
        for leaf in jax.tree.leaves(tree):
            if isinstance(leaf, np.ndarray | jax.Array):
                hashed.update(f"{leaf.dtype}{leaf.shape}".encode() + np.asarray(leaf).tobytes())
            else:
                hashed.update(f"{leaf!r}{_digest_plugins(leaf)};".encode())
    return hashed.digest()


@functools.cache
def environment() -> str:
    """Returns what decides every result: the kind of device, the numerical libraries and this package's files."""
    versions = [found.version for name in _LIBRARIES for found in importlib.metadata.distributions(name=name)]
    return repr([jax.local_devices()[0].device_kind, *versions, _digest_files(_PACKAGE.rglob("*.py"))])


def _digest_plugins(value: object) -> str:
    """Returns a digest of the user's code that defines a function, an object's class, or a dataclass's fields."""
    if isinstance(value, functools.partial | MethodType):
        return _digest_plugins(value.func if isinstance(value, functools.partial) else value.__self__)
    definition = value if isinstance(value, FunctionType | type) else type(value)
    fields = dataclasses.fields(type(value)) if dataclasses.is_dataclass(type(value)) else ()  # type: ignore[arg-type]
    return _digest_definition(definition) + "".join(_digest_plugins(getattr(value, field.name)) for field in fields)


@functools.cache
def _digest_definition(definition: FunctionType | type) -> str:
    """Hashes the package that defines it, or the files beside its module, and the user's other imported modules."""
    package = definition.__module__.partition(".")[0]
    if package in (*_LIBRARIES, _PACKAGE.name) or (package in sys.stdlib_module_names and package != "__main__"):
        return ""
    imported = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    if not imported.get(definition.__module__):  # as in a notebook, so only this process can reuse the work
        return f"{STARTED}:{id(definition)}"
    home = Path(imported.get(package) or imported[definition.__module__] or "")
    near = home.parent.rglob("*.py") if home.name == "__init__.py" else home.parent.glob("*.py")
    own = [Path(file) for file in imported.values() if file and not file.startswith((*_INSTALLED, f"{_PACKAGE}/"))]
    return _digest_files(file for file in {*near, *own} if file.is_file())


def _digest_files(files: Iterable[Path]) -> str:
    hashed = hashlib.sha256()
    for file in sorted(files):
        if file.stat().st_mtime > STARTED:
            logger.warning("%s was saved after this run began, so work that uses it is not shared.", file)
            return str(STARTED)
        hashed.update(file.read_bytes())
    return hashed.hexdigest()
