"""Where caches lie, and how buckets are reached. It needs no JAX, as a report needs none."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Returns the folder of one of this package's caches. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boostcl_jax" / name


def configure_buckets() -> None:
    """Has gcsfs ask the bucket every time. It would keep a folder's listing for ever, whatever other hosts write."""
    import fsspec.config

    fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
