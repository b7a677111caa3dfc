"""Programs on disk, so that a new process need not trace a backbone again: translations to int8, and lone passes."""

import contextlib
import functools
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

KEPT = 8  # files of a kind; those that were used longest ago go first
SMALLEST = 2**16  # bytes; a smaller program is soon built again
SOURCES = ("adapters", "backbones", "onnx", "features", "optimisation", "runtime")  # whose code makes a program


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """Returns what `build` gives. A damaged file is built again, and a read-only folder is done without.

    Args:
        kind: The name of the folder.
        key: Stands for all that decides the program, apart from this package's own code.
        build: Makes the program.
    """
    name = hashlib.sha256(_digest_of_sources() + key.encode()).hexdigest()
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boostcl_jax" / kind / name
    with contextlib.suppress(OSError), file.open("rb") as stream:
        checksum, program = stream.read(4), stream.read()
        if program and checksum == _checksum(program):
            with contextlib.suppress(OSError):
                os.utime(file)
            return program
    if len(program := build()) >= SMALLEST:
        with contextlib.suppress(OSError):
            _store(file, program)
    return program


def is_ours(part: object) -> bool:
    """Returns whether a part's class is among the `SOURCES`. Any other code could change with no change to a key."""
    return type(part).__module__.startswith(tuple(f"boostcl_jax.{folder}." for folder in SOURCES))


@functools.cache
def _digest_of_sources() -> bytes:
    """The code may change without a new version."""
    files = (file for folder in SOURCES for file in sorted((Path(__file__).parents[1] / folder).glob("*.py")))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def _store(file: Path, program: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.writelines([_checksum(program), program])
    os.replace(draft.name, file)
    for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
        old.unlink()


def _checksum(program: bytes) -> bytes:
    return zlib.crc32(program).to_bytes(4)
