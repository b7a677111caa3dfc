"""Training curves for TensorBoard."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import ModuleType

from etils import epath

from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.storage import arrays
from boostcl_jax.storage.writer import Writer

AddPoint = Callable[[str, float, int], None]


@contextlib.contextmanager
def tensorboard(folder: epath.Path, hosts: Hosts, writer: Writer) -> Iterator[AddPoint]:
    """Yields a function that records a curve's value at a step. Only the leading host writes.

    Points are written to a local file, which `writer` adds to `folder` at the end if that is in a bucket.
    """
    if not hosts.leads:
        yield lambda name, value, step: None
        return
    with tempfile.TemporaryDirectory() as scratch:
        remote = arrays.is_remote(folder)
        with _import_tensorboardx().SummaryWriter(scratch if remote else str(folder), flush_secs=10) as events:
            yield events.add_scalar
        for file in epath.Path(scratch).iterdir():
            writer.write(functools.partial((folder / file.name).write_bytes, file.read_bytes()))


def _import_tensorboardx() -> ModuleType:
    """Imports tensorboardX, which would spend seconds on importing any installed PyTorch for one type annotation."""
    hidden = "torch" not in sys.modules
    if hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]  # Python's way to make an import fail
    try:
        import tensorboardX
    finally:
        if hidden:
            del sys.modules["torch"]
    return tensorboardX
