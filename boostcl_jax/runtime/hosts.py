"""The few things that the hosts of one run tell each other. On one host they cost nothing.

Hosts round differently, and so a near tie can fall either way. Whatever decides which images are encoded, which steps
are taken or which program is compiled must therefore come from one host.
"""

import functools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from boostcl_jax.errors import NumericalError
from boostcl_jax.runtime.arrays import padded

Tree = TypeVar("Tree")

SHORT_MESSAGE, LONG_MESSAGE = 2**16, 2**20  # bytes


@dataclass(frozen=True)
class Hosts:
    """This process's place among those that work together. Every host must make the same calls."""

    index: int = 0
    count: int = 1

    @classmethod
    def of_run(cls) -> "Hosts":
        """Returns this process's place in the cluster that JAX has joined, or in none."""
        return cls(jax.process_index(), jax.process_count())

    @property
    def leads(self) -> bool:
        """Whether this is the host that writes logs and results."""
        return self.index == 0

    @property
    def share_of(self) -> slice:
        """The slice that takes this host's share of a sequence: every `count`-th entry."""
        return slice(self.index, None, self.count)

    def broadcast(self, tree: Tree, source: int = 0) -> Tree:
        """Returns the source's arrays. The other hosts pass placeholders of the same shapes and types."""
        if self.count == 1:
            return tree
        send = functools.partial(multihost_utils.broadcast_one_to_all, is_source=self.index == source)
        return jax.tree.map(functools.partial(_send_in_messages, send), tree)

    def adopt(self, tree: Tree) -> Tree:
        """Returns the leader's arrays, where the hosts' own may differ from them in their sizes too."""
        if self.count == 1:
            return tree
        shapes = self.broadcast(jax.tree.map(lambda array: np.array(array.shape, np.int32), tree))
        blank = jax.tree.map(lambda array, shape: np.zeros(shape, array.dtype), tree, shapes)
        return self.broadcast(tree if self.leads else blank)

    def require_same(self, what: str, *arrays: np.ndarray) -> None:
        """Raises on every host unless all have the same arrays. `what` names them."""
        if self.count > 1:
            digests = self.gather(np.uint32(zlib.crc32(b"".join(array.tobytes() for array in arrays))))
            if (digests != digests[0]).any():
                raise NumericalError(f"The hosts disagree on {what}. Only the leading host's arithmetic may decide.")

    def gather(self, array: Any) -> np.ndarray:
        """Returns every host's array, stacked in host order."""
        if self.count == 1:
            return np.asarray(array)[None]
        return _send_in_messages(multihost_utils.process_allgather, array)

    def gather_shares(self, rows: np.ndarray, total: int) -> np.ndarray:
        """Returns all `total` rows in order, from each host's rows for its `share_of` them."""
        shares = self.gather(padded(rows, math.ceil(total / self.count)))
        return shares.swapaxes(0, 1).reshape(-1, *rows.shape[1:])[:total]

    def wait(self, name: str) -> None:
        """Returns when every host has got this far."""
        if self.count > 1:
            multihost_utils.sync_global_devices(name)


ALONE = Hosts()


def _send_in_messages(send: Callable[[np.ndarray], np.ndarray], given: Any) -> np.ndarray:
    """Sends an array's bytes in messages of two sizes. A collective is compiled anew for every shape and type."""
    array = np.asarray(given)
    array = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))  # a placeholder may be of 64 bits
    size = SHORT_MESSAGE if array.nbytes <= SHORT_MESSAGE else LONG_MESSAGE
    raw = array.ravel().view(np.uint8)
    messages = (padded(raw[start : start + size], size).view(np.uint32) for start in range(0, len(raw) or 1, size))
    received = np.concatenate([send(message).view(np.uint8) for message in messages], axis=-1)[..., : len(raw)]
    return np.ascontiguousarray(received).view(array.dtype).reshape(received.shape[:-1] + array.shape)
