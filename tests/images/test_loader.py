import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boostcl_jax.images.decoding import UnreadableImage
from boostcl_jax.images.loader import batches, decoded
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.images.views import evaluation

IMAGES = [np.full((3, 3), number + 1, np.uint8) for number in range(20)]


def stamp(image, rng):
    """A view that shows which image it came from, and which generator."""
    return np.full((2, 2, 3), (image.getpixel((0, 0))[0], *rng.integers(256, size=2)), np.uint8)


def watched(count, fetched):
    return LazyImages(lambda index: fetched.append(index) or IMAGES[0], np.arange(count))


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.integers(0, 19), max_size=20), st.integers(1, 8), st.integers(1, 4), st.integers(0, 2))
def test_the_hosts_blocks_join_into_the_padded_global_batches(order, batch_size, hosts, spare):
    rows = -(-batch_size // hosts) + spare
    options = {"batch_size": batch_size, "rows": rows if spare else None, "seed": (7, 1), "hosts": hosts}
    streams = [batches(IMAGES, np.array(order, int), stamp, host=host, **options) for host in range(hosts)]
    for start, *blocks in zip(range(0, len(order), batch_size), *streams, strict=True):
        pixels, index, mask = map(np.concatenate, zip(*blocks, strict=True))
        real = order[start : start + batch_size]
        padding = rows * hosts - len(real)
        stamps = [[i + 1, *np.random.default_rng([7, 1, i]).integers(256, size=2)] for i in real]
        assert {block.pixels.shape for block in blocks} == {(rows, 2, 2, 3)}
        assert (pixels.dtype, index.dtype, mask.dtype) == (np.uint8, np.int32, bool)
        assert index.tolist() == real + [0] * padding
        assert mask.tolist() == [True] * len(real) + [False] * padding
        assert pixels[:, 0, 0].tolist() == stamps + [[0, 0, 0]] * padding


def test_a_host_fetches_only_its_own_images():
    fetched = []
    list(batches(watched(10, fetched), np.arange(10), stamp, batch_size=4, host=1, hosts=2))
    assert sorted(fetched) == [2, 3, 6, 7]


def test_rows_must_hold_the_batch():
    with pytest.raises(ValueError, match="3 rows of a batch of 4"):
        next(batches(IMAGES, np.arange(8), stamp, batch_size=4, rows=3))


def test_an_error_reaches_the_consumer_at_its_batch():
    stream = batches([*IMAGES[:2], "missing.png"], np.arange(3), evaluation(2), batch_size=2)
    assert next(stream).mask.all()
    with pytest.raises(UnreadableImage, match=r"missing\.png"):
        next(stream)


def test_a_dropped_iterator_has_read_little_and_ends_its_threads():
    fetched, before = [], set(threading.enumerate())
    stream = batches(watched(1000, fetched), np.arange(1000), stamp, batch_size=4)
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
    pairs = list(decoded(items))
    assert all(item is paired for item, (paired, _) in zip(items, pairs, strict=True))
    assert isinstance(pairs.pop(9)[1], UnreadableImage)
    assert [image.getpixel((0, 0))[0] for _, image in pairs] == list(range(1, 21))


def test_decoded_reads_only_a_few_items_ahead():
    counter = itertools.count()
    next(decoded(IMAGES[0] for _ in counter))
    assert next(counter) <= 5
