"""Where caches lie, how files appear whole, and how buckets are reached. It needs no JAX, as a report needs none."""

import contextlib
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock


def cache_folder(name: str) -> Path:
    """Returns the folder of one of this package's caches. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boostcl_jax" / name


def make_absolute(path: str | os.PathLike[str]) -> str:
    """Returns a path that holds from any folder. Links are followed only for "..", which may lead out of one."""
    return os.path.realpath(path) if ".." in Path(path).parts else os.path.abspath(path)


@contextlib.contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yields a path at which to write a local file or folder. It becomes `target` only if the block succeeds.

    The drafts that killed processes have left for this target are cleared. A living one holds the lock beside its own.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    for left in target.parent.glob(f".{glob.escape(target.name)}.*.draft"):
        with contextlib.suppress(filelock.Timeout), _own_scratch(left):
            pass
    with _own_scratch(target.with_name(f".{target.name}.{secrets.token_hex(4)}.draft")) as scratch:
        scratch.mkdir()
        draft = scratch / target.name
        yield draft
        if draft.is_file():
            with draft.open("rb") as stream:
                os.fsync(stream.fileno())
        draft.replace(target)


@contextlib.contextmanager
def _own_scratch(folder: Path) -> Iterator[Path]:
    """Holds a folder's lock, and then removes both."""
    lock = folder.with_suffix(".lock")
    with filelock.FileLock(lock, blocking=False):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def configure_buckets() -> None:
    """Has gcsfs ask the bucket every time. It would keep a folder's listing for ever, whatever other hosts write."""
    import fsspec.config

    fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
