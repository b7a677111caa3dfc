"""Stream images through a few threads, in order and in bounded memory."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from boostcl_jax.images.crop_plans import CropPlan, CropPlanner, measure
from boostcl_jax.images.decoding import ImageLike, UnreadableImage, decode
from boostcl_jax.images.reading import ANY_BANDS, Reading
from boostcl_jax.images.rendering import render
from boostcl_jax.images.threads import map_ahead, prefetch
from boostcl_jax.images.views import Crop
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, PyTree, padded

T = TypeVar("T")
Item = TypeVar("Item", bound=ImageLike)

_BATCHES_AHEAD = 2
_PHOTOS_AHEAD = 4  # A phone's photo takes about 50 MB once decoded.

_render = jax.jit(render)  # apart from the ViT, so that a batch with another canvas does not compile that again


def load_views(
    images: Sequence[ImageLike], order: Int[np.ndarray, " n"], view: Crop, rows: int, *, on_device: bool
) -> Iterator[tuple[UInt8[Array, "rows size size 3"], int]]:
    """Yields the central `view` of `images[order]` in padded batches of `rows`, each with its number of real rows."""
    planner, rng = CropPlanner(view), np.random.default_rng(0)  # from which a central crop draws nothing
    prepare: Callable = planner.plan if on_device else view

    def make_view(index: int) -> CropPlan | np.ndarray:
        return prepare(decode(images[index], view.least_side, view.reading), rng)

    batches: Iterator = map_batches(make_view, order, rows, rows)

    def send(plans: list[CropPlan]) -> tuple[PyTree, int]:
        side = planner.canvas_side(max(max(measure(plan.pixels)) for plan in plans))
        return devices.split(planner.batch(plans, rows, side)), len(plans)

    if on_device:
        for batch, count in prefetch(send(plans) for plans, _, _ in batches):
            yield _render(*batch), count
    else:
        for views, _, _ in batches:
            yield padded(np.array(views), rows), len(views)


def map_batches(
    function: Callable[[int], T],
    order: Int[np.ndarray, " n"],
    batch_size: int,
    rows: int,
    host: int = 0,
    hosts: int = 1,
    quick: Container[int] = (),
) -> Iterator[tuple[list[T], np.ndarray, np.ndarray]]:
    """Cuts `order` into global batches, and applies a function on threads to this host's block of each.

    Every host gets the same number of batches, so that all make the same collective calls.

    Args:
        function: Takes one position.
        order: The positions to visit.
        batch_size: The images in a batch, over all hosts.
        rows: The rows of each host's block, padding included.
        host: This host's index.
        hosts: The number of hosts.
        quick: Positions whose work costs less than handing it to a thread.

    Yields:
        The function's values, the block's positions padded with 0, and a mask that is False for padding.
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


def decode_each(
    items: Iterable[Item], least_side: int | None = None, reading: Reading = ANY_BANDS
) -> Iterator[tuple[Item, Image.Image | UnreadableImage]]:
    """Pairs each item, in order, with its decoded image or with the reason that it has none.

    Without a model's `reading`, only the reasons are of use.
    """

    def attempt(item: Item) -> tuple[Item, Image.Image | UnreadableImage]:
        try:
            return item, decode(item, least_side, reading)
        except UnreadableImage as error:
            # A fresh error: the traceback would keep the half-decoded image alive.
            return item, UnreadableImage(str(error))

    return map_ahead(attempt, items, ahead=_PHOTOS_AHEAD)
