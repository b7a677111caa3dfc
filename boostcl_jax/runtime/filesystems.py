"""Where caches lie, how files appear whole, and how buckets are reached. It needs no JAX, as a report needs none."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Returns the folder of one of this package's caches. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boostcl_jax" / name


@contextlib.contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yields a path at which to write a local file or folder. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)  # unlike its parent, it gets the user's usual permissions
        yield draft
        if draft.is_file():
            with draft.open("rb") as stream:
                os.fsync(stream.fileno())
        draft.replace(target)


def configure_buckets() -> None:
    """Has gcsfs ask the bucket every time. It would keep a folder's listing for ever, whatever other hosts write."""
    import fsspec.config

    fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
