"""Stream images through a few threads, in order and in bounded memory."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Int, UInt8
from PIL import Image

from boostcl_jax.images.decoding import ImageLike, UnreadableImage, decode
from boostcl_jax.images.threads import map_ahead
from boostcl_jax.images.views import Transform
from boostcl_jax.runtime.arrays import padded

T = TypeVar("T")
Item = TypeVar("Item", bound=ImageLike)

_BATCHES_AHEAD = 2
_PHOTOS_AHEAD = 4  # A phone's photo takes about 50 MB once decoded.


class Batch(NamedTuple):
    """One host's block of a global batch.

    Attributes:
        pixels: The views, and zeros in the rows of padding.
        index: Each row's position among the images, and 0 for padding.
        mask: False for padding.
    """

    pixels: UInt8[np.ndarray, "batch size size 3"]
    index: Int[np.ndarray, " batch"]  # type: ignore[assignment]
    mask: Bool[np.ndarray, " batch"]


def batches(
    images: Sequence[ImageLike],
    order: Int[np.ndarray, " n"],
    transform: Transform,
    *,
    batch_size: int,
    rows: int | None = None,
    seed: Sequence[int] = (),
    host: int = 0,
    hosts: int = 1,
    least_side: int | None = None,
) -> Iterator[Batch]:
    """Cuts `order` into global batches, pads each to `rows * hosts`, and yields this host's `rows` of each.

    Every host gets the same number of batches, so that all make the same collective calls. An image's
    randomness comes from `seed` and its position in `images`, whatever the batch size and host count.

    Args:
        images: They are fetched and decoded on threads, a little ahead of the consumer.
        order: The positions in `images` to visit.
        transform: Makes each image's view.
        batch_size: The images in a batch, over all hosts.
        rows: The rows of each host's block, padding included. The default is the fewest that hold a batch.
        seed: Integers that seed the transform, such as the run's seed, the task and the epoch.
        host: This host's index.
        hosts: The number of hosts.
        least_side: As for `decode`.
    """
    shape = view_shape(transform)

    def view(index: int) -> np.ndarray:
        return transform(decode(images[index], least_side), np.random.default_rng([*seed, index]))

    rows = math.ceil(batch_size / hosts) if rows is None else rows
    for views, index, mask in blocks(view, order, batch_size, rows, host, hosts):
        yield Batch(stack(views, rows, shape), index, mask)


def blocks(
    function: Callable[[int], T],
    order: Int[np.ndarray, " n"],
    batch_size: int,
    rows: int,
    host: int = 0,
    hosts: int = 1,
    quick: Container[int] = (),
) -> Iterator[tuple[list[T], np.ndarray, np.ndarray]]:
    """Yields, for each of the `batches`, a function's values on this host's positions, the index and the mask.

    The function runs on threads, but for the `quick` positions, whose work costs less than handing it over.
    """
    if not (0 <= host < hosts and 0 < batch_size <= rows * hosts):
        raise ValueError(f"Cannot give host {host} of {hosts} {rows} rows of a batch of {batch_size}.")
    starts = range(0, len(order), batch_size)
    mine = [order[start : start + batch_size][host * rows : (host + 1) * rows].tolist() for start in starts]
    slow = (index for block in mine for index in block if index not in quick)
    with closing(map_ahead(function, slow, ahead=_BATCHES_AHEAD * rows)) as values:
        for block in mine:
            made = [function(index) if index in quick else next(values) for index in block]
            yield made, padded(np.array(block, np.int32), rows), np.arange(rows) < len(block)


def view_shape(transform: Transform) -> tuple[int, ...]:
    """Returns the shape of a transform's views. A block may be all padding, so it cannot wait for a real image."""
    return transform(Image.new("RGB", (1, 1)), np.random.default_rng(0)).shape


def stack(views: Sequence[np.ndarray], rows: int, shape: tuple[int, ...]) -> UInt8[np.ndarray, "rows size size 3"]:
    """Returns these views of this shape, and then black ones up to `rows`."""
    pixels = np.zeros((rows, *shape), np.uint8)
    for row, view in enumerate(views):
        pixels[row] = view
    return pixels


def decoded(
    items: Iterable[Item], least_side: int | None = None
) -> Iterator[tuple[Item, Image.Image | UnreadableImage]]:
    """Pairs each item, in order, with its decoded image or with the reason that it has none."""

    def attempt(item: Item) -> tuple[Item, Image.Image | UnreadableImage]:
        try:
            return item, decode(item, least_side)
        except UnreadableImage as error:
            # A fresh error: the traceback would keep the half-decoded image alive.
            return item, UnreadableImage(str(error))

    return map_ahead(attempt, items, ahead=_PHOTOS_AHEAD)
