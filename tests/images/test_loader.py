import itertools
import threading

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boostcl_jax.images.decoding import UnreadableImage
from boostcl_jax.images.loader import decode_each, load_views, map_batches
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.images.views import Crop

IMAGES = [np.full((3, 3), number + 1, np.uint8) for number in range(20)]


def watched(count, fetched):
    return LazyImages(lambda index: fetched.append(index) or IMAGES[0], np.arange(count))


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.integers(0, 19), max_size=20), st.integers(1, 8), st.integers(1, 4), st.integers(0, 2))
def test_the_hosts_blocks_join_into_the_padded_global_batches(order, batch_size, hosts, spare):
    rows = -(-batch_size // hosts) + spare
    streams = [map_batches(str, np.array(order, int), batch_size, rows, host, hosts) for host in range(hosts)]
    for start, *blocks in zip(range(0, len(order), batch_size), *streams, strict=True):
        values, index, mask = map(np.concatenate, zip(*blocks, strict=True))
        real = order[start : start + batch_size]
        padding = rows * hosts - len(real)
        assert {len(index) for _, index, _ in blocks} == {rows}
        assert (index.dtype, mask.dtype) == (np.int32, bool)
        assert index.tolist() == real + [0] * padding
        assert mask.tolist() == [True] * len(real) + [False] * padding
        assert values.tolist() == list(map(str, real))


@pytest.mark.parametrize("on_device", [False, True])
def test_views_come_in_order_and_padded_with_black(on_device):
    rows = 2 * jax.local_device_count()
    order = np.arange(rows + 1)[::-1]
    pixels, counts = zip(*load_views(IMAGES, order, Crop(4), rows, on_device=on_device), strict=True)
    assert counts == (rows, 1)
    assert np.concatenate(pixels)[:, 0, 0, 0].tolist() == [*(order + 1), *[0] * (rows - 1)]


def test_a_host_fetches_only_its_own_images():
    fetched = []
    list(map_batches(fetched.append, np.arange(10), batch_size=4, rows=2, host=1, hosts=2))
    assert sorted(fetched) == [2, 3, 6, 7]


def test_rows_must_hold_the_batch():
    with pytest.raises(ValueError, match="3 rows of a batch of 4"):
        next(map_batches(str, np.arange(8), batch_size=4, rows=3))


def test_an_error_reaches_the_consumer_at_its_batch():
    stream = load_views([*IMAGES[:2], "missing.png"], np.arange(3), Crop(2), 2, on_device=False)
    assert next(stream)[1] == 2
    with pytest.raises(UnreadableImage, match=r"missing\.png"):
        next(stream)


def test_a_dropped_iterator_has_read_little_and_ends_its_threads():
    fetched, before = [], set(threading.enumerate())
    stream = load_views(watched(1000, fetched), np.arange(1000), Crop(2), 4, on_device=False)
    next(stream)
    workers = set(threading.enumerate()) - before
    del stream
    for worker in workers:
        worker.join(timeout=10)
    assert workers
    assert not any(worker.is_alive() for worker in workers)
    assert len(fetched) <= 12


def test_decoded_keeps_order_and_goes_on_after_a_failure():
    items = [*IMAGES[:9], "missing.png", *IMAGES[9:]]
    pairs = list(decode_each(items))
    assert all(item is paired for item, (paired, _) in zip(items, pairs, strict=True))
    assert isinstance(pairs.pop(9)[1], UnreadableImage)
    assert [image.getpixel((0, 0))[0] for _, image in pairs] == list(range(1, 21))


def test_decoded_reads_only_a_few_items_ahead():
    counter = itertools.count()
    next(decode_each(IMAGES[0] for _ in counter))
    assert next(counter) <= 5
