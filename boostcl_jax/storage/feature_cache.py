"""The features of single images under a frozen backbone, kept on disk by the digest of their pixels."""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.filesystems import cache_folder
from boostcl_jax.storage import code_digest
from boostcl_jax.storage.cache import ByteCache

SIZE_LIMIT = 4 * 2**30  # bytes, which hold about 350,000 images for the default model


def folder() -> Path:
    """Returns where the cache lies. It may not exist yet."""
    return cache_folder("features")


def clear() -> None:
    """Deletes the features of all images, whichever model they were for."""
    try:
        if folder().exists():
            shutil.rmtree(folder())
    except OSError as error:
        raise UserError(f"Cannot delete the features in {folder()}: {error}. Remove them, and try again.") from error


class FeatureCache(ByteCache):
    """One encoder's part of the cache. It also notes each file's digest, so that a file is decoded only once.

    Args:
        identity: All that decides an image's digest and features, apart from the code and the kind of device.
    """

    def __init__(self, identity: PyTree) -> None:
        self._prefix = code_digest.digest([identity])
        try:
            super().__init__(folder(), SIZE_LIMIT)
        except (OSError, sqlite3.Error) as error:
            raise _unusable_error(error) from error

    def __exit__(self, *failure: object) -> None:
        super().__exit__()
        if isinstance(failure[1], sqlite3.Error):  # the disk is full, or another process has purged the cache
            raise _unusable_error(failure[1]) from failure[1]

    def get_features(self, digests: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """Returns the features of those images that it holds, by their digests."""
        found = self.get(self._prefix + digest for digest in digests)
        return {key.removeprefix(self._prefix): np.frombuffer(value, np.float32) for key, value in found.items()}

    def put_features(self, features: Mapping[bytes, np.ndarray], seconds: float) -> None:
        """Keeps features in float32, which together took this long to compute."""
        self.put({self._prefix + digest: values.tobytes() for digest, values in features.items()}, seconds)

    def stamp_files(self, images: Sequence[Any]) -> dict[int, bytes]:
        """Returns, by row, a key for each image that is a file. As in git's index, any write to it changes the key."""
        stamps = {}
        for row, image in enumerate(images):
            if isinstance(image, str | os.PathLike) and os.path.isfile(image):
                file = os.stat(image)
                facts = os.path.abspath(image), file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
                stamps[row] = hashlib.sha256(self._prefix + ascii(facts).encode()).digest()
        return stamps


def _unusable_error(error: Exception) -> UserError:
    advice = "Delete that folder, or set XDG_CACHE_HOME to another."
    return UserError(f"Cannot keep features in {folder()}: {error}. {advice}")
