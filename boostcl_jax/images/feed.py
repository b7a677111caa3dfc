"""The batches of a training loop. An image is decoded once for all its views and, memory allowing, all epochs."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from PIL import Image

from boostcl_jax.images.crop_plans import CropPlanner, measure
from boostcl_jax.images.decoding import ImageLike, decode
from boostcl_jax.images.loader import map_batches
from boostcl_jax.images.reading import AUTO, Reading
from boostcl_jax.images.rendering import Edits
from boostcl_jax.images.views import Transform
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import padded
from boostcl_jax.runtime.hosts import ALONE, Hosts

KEPT_SHARE = 1 / 16  # A host may run one process for each of eight GPUs.
_IMAGE_OVERHEAD = 1000  # bytes of objects around an image's pixels


class Views(NamedTuple):
    """One host's block of a global batch.

    Attributes:
        pixels: For each transform, the views or, if there are `edits`, the canvases that `render` makes them from.
        edits: For each transform, what the devices have left to do. It is empty if the host has done all.
        index: Each row's position among the images, and 0 for padding.
        mask: False for padding.
    """

    pixels: tuple[UInt8[np.ndarray, "batch _side _side 3"], ...]
    edits: tuple[Edits, ...]
    index: Int[np.ndarray, " batch"]  # type: ignore[assignment]
    mask: Bool[np.ndarray, " batch"]


class Feed:
    """Makes this host's share of a task's training batches. All hosts must create theirs together.

    Args:
        images: The task's images.
        transforms: Each gives one view of every image.
        on_device: Whether the devices finish the views, and decoded images are kept. It has no effect if a transform
            is not one of ours.
        hosts: The hosts that train together.
        kept_share: The share of the host's memory that decoded images may fill. Any others are decoded in each epoch.
        reading: How an image's samples become 8-bit RGB.
    """

    def __init__(
        self,
        images: Sequence[ImageLike],
        transforms: Sequence[Transform],
        *,
        on_device: bool,
        hosts: Hosts = ALONE,
        kept_share: float = KEPT_SHARE,
        reading: Reading = AUTO,
    ) -> None:
        self._images, self._transforms, self._hosts = images, transforms, hosts
        planners = list(filter(None, map(CropPlanner.of, transforms)))
        self._reading = reading
        if len(planners) < len(transforms):
            planners = []
        self._least_side = max((planner.crop.least_side for planner in planners), default=None)
        self._planners = planners if on_device else []
        self._kept, self._lock = dict[int, Image.Image | np.ndarray](), threading.Lock()
        self._room = devices.host_memory() * kept_share
        # The step has one shape on all hosts and in all epochs.
        self._longest = int(hosts.gather(self._find_longest_side()).max()) if self._planners else 0

    def batches(
        self, order: Int[np.ndarray, " n"], *, batch_size: int, rows: int, seed: Sequence[int]
    ) -> Iterator[Views]:
        """Yields an epoch, cut as `map_batches` cuts it.

        A view's randomness comes from `seed`, its transform's position and its image's position alone.
        """
        makers: Sequence[Any] = [planner.plan for planner in self._planners] or self._transforms

        def make_views(index: int) -> list[Any]:
            image = self._load(index)
            return [make(image, np.random.default_rng([*seed, which, index])) for which, make in enumerate(makers)]

        with self._lock:
            ready = {index for index, image in self._kept.items() if isinstance(image, np.ndarray)}
        # A block may be all padding, so the shape of the views cannot wait for a real image.
        blank, rng = Image.new("RGB", (1, 1)), np.random.default_rng(0)
        shapes = [] if self._planners else [transform(blank, rng).shape for transform in self._transforms]
        host, hosts = self._hosts.index, self._hosts.count
        for by_image, index, mask in map_batches(make_views, order, batch_size, rows, host, hosts, quick=ready):
            pixels, edits = [], []
            for which in range(len(makers)):
                made = [views[which] for views in by_image]
                if self._planners:
                    planner = self._planners[which]
                    canvas, edit = planner.batch(made, rows, planner.canvas_side(self._longest))
                    pixels.append(canvas)
                    edits.append(edit)
                else:
                    pixels.append(padded(np.array(made, np.uint8).reshape(len(made), *shapes[which]), rows))
            yield Views(tuple(pixels), tuple(edits), index, mask)

    def _find_longest_side(self) -> int:
        """Measures this host's images, and stops at the first that fills every view's largest canvas.

        All before it are small. Threads would only fight for the GIL over those, and take twice as long.
        """
        longest, enough = 0, max(planner.crop.size for planner in self._planners)
        for index in range(len(self._images))[self._hosts.share_of]:
            longest = max(longest, *measure(self._load(index)))
            if longest >= enough:
                break
        return longest

    def _load(self, index: int) -> Any:
        """Returns the decoded image, and keeps it if there is room. One that no view has to shrink is an array."""
        if index in self._kept:
            return self._kept[index]
        image = decode(self._images[index], self._least_side, self._reading)
        if not self._planners:
            return image
        is_small = max(image.size) <= min(planner.crop.size for planner in self._planners)
        found, size = np.asarray(image) if is_small else image, 4 * image.width * image.height + _IMAGE_OVERHEAD
        with self._lock:
            if size <= self._room:
                self._kept[index], self._room = found, self._room - size
        return found
