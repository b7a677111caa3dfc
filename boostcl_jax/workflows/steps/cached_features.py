"""Features under a model's frozen backbone, each computed once. `suggest` and `compare` keep them for `learn`."""

import contextlib
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images.decoding import ImageLike
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning.method import Method
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage import feature_cache
from boostcl_jax.storage.feature_cache import FeatureCache
from boostcl_jax.workflows.steps import check_images

BLOCK = 256  # images that go to the cache at once, and so the most that an interruption loses


def is_frozen(method: Method) -> bool:
    """Returns whether the cached features are all that a method reads."""
    encoder = method.main.encoder
    is_alone = len(method.stages) == len(method.encoders) == 1 and not method.main.sources
    return is_alone and isinstance(encoder.adapter, Frozen) and not encoder.with_frozen


class CachedEncoder(FeatureCache):
    """A method's main encoder as it learns, without any adapter, behind the cache."""

    def __init__(self, method: Method) -> None:
        self._encoders = list(method.encoders.values())
        self.encoder: Encoder = replace(method.for_learning().main.encoder, adapter=Frozen(), with_frozen=False)
        views = [encoder.view for encoder in self._encoders]  # all of them decide how a file is decoded
        own = self.encoder
        super().__init__([own.backbone.identity, own.arithmetic, own.precise, own.taps, own.view, views])

    def encode(
        self, images: Sequence[ImageLike], digests: Sequence[bytes], monitor: Monitor | None = None
    ) -> Float[np.ndarray, "n dim"]:
        """Returns the features of images with these digests, and keeps those that are new."""
        features = np.empty((len(digests), self.encoder.dim), np.float32)
        with (monitor or Monitor()).bar("features", len(digests)) as bar:
            for start in range(0, len(digests), BLOCK):
                block = digests[start : start + BLOCK]
                found = self.get_features(block)
                missing = {digest: row for row, digest in enumerate(block, start) if digest not in found}
                if missing:
                    began, rows = time.perf_counter(), np.array(list(missing.values()))
                    new = dict(zip(missing, self.compute(images, rows, Monitor()), strict=True))
                    self.put_features(new, time.perf_counter() - began)
                    found |= new
                features[start : start + BLOCK] = [found[digest] for digest in block]
                bar.update(len(block))
        return features

    def read(self, images: Sequence[ImageLike]) -> tuple[list[int], list[bytes], Float[np.ndarray, "readable dim"]]:
        """Returns the rows, digests and features of those images that can be read. The others get a warning.

        A file that has not changed since it was last read is not opened.
        """
        stamps, sources = self.stamp_files(images), list(images)
        noted = self.get(stamps.values())
        digests = {row: noted[stamp] for row, stamp in stamps.items() if stamp in noted}
        new = [row for row in range(len(images)) if row not in digests]
        if new:
            unlabelled = ImageSet([images[row] for row in new], np.zeros(len(new)))
            with contextlib.suppress(UserError):  # none of them can be read, and each has had its warning
                checked = check_images.check([""], unlabelled, self._encoders, skip_unreadable=True)
                for place, position in enumerate(checked.positions):
                    digests[new[position]] = checked.digests[place]
                    sources[new[position]] = checked.images.images[place]  # which need not be decoded again
            self.put({stamps[row]: digests[row] for row in new if row in stamps and row in digests})
        rows = sorted(digests)
        ordered = [digests[row] for row in rows]
        return rows, ordered, self.encode([sources[row] for row in rows], ordered)

    def compute(self, images: Sequence[ImageLike], rows: np.ndarray, monitor: Monitor) -> Float[np.ndarray, "n dim"]:
        """Returns the features of `images[rows]`, without the cache."""
        return self.encoder(None, images, rows, np.zeros(len(rows), np.int32), Context(monitor=monitor))


def recall(
    method: Method, images: Sequence[ImageLike], digests: Sequence[bytes], monitor: Monitor
) -> Float[np.ndarray, "n dim"] | None:
    """Returns the features that a frozen method would learn from, or None if the cache holds none of them.

    Any others are computed and not kept: `learn` leaves no trace of its images outside the model.
    """
    if not (is_frozen(method) and feature_cache.folder().exists()):
        return None
    try:
        with CachedEncoder(method) as cache:
            found = cache.get_features(digests)
    except (UserError, OSError, sqlite3.Error):  # learning does not depend on the cache
        return None
    if not found:
        return None
    missing = [row for row, digest in enumerate(digests) if digest not in found]
    with monitor.phase("features"):
        computed = cache.compute(images, np.array(missing, int), monitor)
    found.update(zip((digests[row] for row in missing), computed, strict=True))
    return np.stack([found[digest] for digest in digests])
