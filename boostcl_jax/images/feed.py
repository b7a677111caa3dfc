"""The batches of a training loop: every view of each image, from one decoding, epoch after epoch."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from PIL import Image

from boostcl_jax.images.crop_plans import Sketcher, sides
from boostcl_jax.images.decoding import ImageLike, decode
from boostcl_jax.images.loader import blocks, stack, view_shape
from boostcl_jax.images.rendering import Edits
from boostcl_jax.images.views import Transform
from boostcl_jax.runtime import devices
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
    """

    def __init__(
        self,
        images: Sequence[ImageLike],
        transforms: Sequence[Transform],
        *,
        on_device: bool,
        hosts: Hosts = ALONE,
        kept_share: float = KEPT_SHARE,
    ) -> None:
        self._images, self._transforms, self._hosts = images, transforms, hosts
        ours = [sketcher for view in transforms if (sketcher := Sketcher.of(view))]
        ours = ours if len(ours) == len(transforms) else []
        self._least_side = max((sketcher.crop.least_side for sketcher in ours), default=None)
        self._sketchers = ours if on_device else []
        self._kept, self._lock = dict[int, Image.Image | np.ndarray](), threading.Lock()
        self._room = devices.host_memory() * kept_share
        # The step has one shape on all hosts and in all epochs.
        self._longest = int(hosts.gather(self._longest_side()).max()) if self._sketchers else 0

    def batches(
        self, order: Int[np.ndarray, " n"], *, batch_size: int, rows: int, seed: Sequence[int]
    ) -> Iterator[Views]:
        """Yields an epoch, cut as `loader.batches` cuts it.

        A view's randomness comes from `seed`, its transform's position and its image's position alone.
        """

        makers: Sequence[Any] = self._sketchers or self._transforms

        def views(index: int) -> list[Any]:
            image = self._image(index)
            return [make(image, np.random.default_rng([*seed, which, index])) for which, make in enumerate(makers)]

        with self._lock:
            ready = {index for index, image in self._kept.items() if isinstance(image, np.ndarray)}
        shapes = [] if self._sketchers else list(map(view_shape, self._transforms))
        host, hosts = self._hosts.index, self._hosts.count
        for made, index, mask in blocks(views, order, batch_size, rows, host, hosts, quick=ready):
            by_view = [[of_image[which] for of_image in made] for which in range(len(self._transforms))]
            if self._sketchers:
                pairs = zip(self._sketchers, by_view, strict=True)
                pixels, edits = zip(*(one.batch(s, rows, one.canvas(self._longest)) for one, s in pairs), strict=True)
                yield Views(pixels, edits, index, mask)
            else:
                pixels = tuple(stack(whole, rows, shape) for whole, shape in zip(by_view, shapes, strict=True))
                yield Views(pixels, (), index, mask)

    def _longest_side(self) -> int:
        """Of the images in this host's share, up to the first that fills every view's largest canvas.

        So all but the last are small. Threads would only fight for the GIL over those, and take twice as long.
        """
        longest, enough = 0, max(sketcher.crop.size for sketcher in self._sketchers)
        for index in range(len(self._images))[self._hosts.share_of]:
            if (longest := max(longest, *sides(self._image(index)))) >= enough:
                break
        return longest

    def _image(self, index: int) -> Any:
        """The decoded image. One that no view needs Pillow for is an array."""
        if (kept := self._kept.get(index)) is not None:
            return kept
        image = decode(self._images[index], self._least_side)
        if not self._sketchers:
            return image
        is_small = max(image.size) <= min(sketcher.crop.size for sketcher in self._sketchers)
        found, size = np.asarray(image) if is_small else image, 4 * image.width * image.height + _IMAGE_OVERHEAD
        with self._lock:
            if size <= self._room:
                self._kept[index], self._room = found, self._room - size
        return found
