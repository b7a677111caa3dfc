import io
from collections import Counter
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from PIL import Image

from boostcl_jax.images import feed
from boostcl_jax.images.decoding import UnreadableImage, decode
from boostcl_jax.images.feed import Feed
from boostcl_jax.images.rendering import render
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.images.views import augmentation
from boostcl_jax.runtime.hosts import Hosts

VIEWS = [augmentation(70, min_area=0.1, brightness=0.3), augmentation(12, min_area=0.05, max_area=0.4)]


def noise(*sides):
    return [np.random.default_rng(side).integers(0, 256, (side, side // 2 + 1, 3), np.uint8) for side in sides]


def counted(images):
    reads = Counter()
    return LazyImages(lambda index: reads.update([index]) or images[index], np.arange(len(images))), reads


def epoch(source, count, batch_size=4, rows=4):
    return list(source.batches(np.arange(count)[::-1], batch_size=batch_size, rows=rows, seed=(3,)))


@dataclass(frozen=True)
class OneOf(Hosts):
    """A host whose peers have found this longest side."""

    theirs: int = 0

    def gather(self, array):
        return np.array([array, self.theirs])


@pytest.mark.parametrize(("on_device", "hosts", "batch_size"), [(False, 1, 3), (True, 1, 3), (True, 3, 7)])
def test_a_view_depends_on_neither_pipeline_nor_hosts_nor_batch(on_device, hosts, batch_size):
    images, seen = noise(5, 200, 12, 13, 70, 71, 32, 9), 0
    whole = [
        np.stack([view(decode(image), np.random.default_rng([3, which, row])) for row, image in enumerate(images)])
        for which, view in enumerate(VIEWS)
    ]
    for host in range(hosts):
        source = Feed(images, VIEWS, on_device=on_device, hosts=OneOf(host, hosts, 200))
        for pixels, edits, index, mask in epoch(source, 8, batch_size, rows=3):
            views = list(map(jax.jit(render), pixels, edits)) if on_device else pixels
            for view, expected in zip(views, whole, strict=True):
                np.testing.assert_array_equal(view, expected[index] * mask[:, None, None, None])
            seen += mask.sum()
    assert seen == 8


@pytest.mark.parametrize(
    ("sides", "theirs", "canvas"), [((28, 32), 0, 32), ((9, 33), 0, 64), ((9, 9), 40, 64), ((9, 900), 0, 70)]
)
def test_all_batches_of_all_hosts_have_one_of_a_few_canvases(sides, theirs, canvas):
    source = Feed(noise(*sides), VIEWS, on_device=True, hosts=OneOf(theirs=theirs))
    found = {tuple(pixels.shape[1:3] for pixels in views.pixels) for views in epoch(source, 2, batch_size=1)}
    assert found == {((canvas, canvas), (12, 12))}


def test_a_host_reads_its_share_and_its_rows_once_for_all_views_and_epochs():
    images, reads = counted(noise(*[10] * 8))
    source = Feed(images, VIEWS, on_device=True, hosts=OneOf(0, 4))
    assert sorted(reads) == [0, 4]
    for _ in range(3):
        epoch(source, 8, rows=1)
    assert reads == {0: 1, 4: 1, 7: 1, 3: 1}


def test_images_beyond_the_memory_bound_are_decoded_again_to_the_same_views(monkeypatch):
    images, reads = counted(noise(*[30] * 8))
    roomy = epoch(Feed(images, VIEWS, on_device=True), 8)
    monkeypatch.setattr(feed.devices, "host_memory", lambda: 9000 / feed.KEPT_SHARE)  # three images
    source = Feed(images, VIEWS, on_device=True)
    reads.clear()
    np.testing.assert_equal(epoch(source, 8), roomy)
    assert len(reads) == 5


@pytest.mark.parametrize(("min_area", "height"), [(1, 600), (0.08, 1200), (0.02, 2400)])
def test_a_large_jpeg_is_decoded_as_small_as_its_smallest_crop_allows(monkeypatch, min_area, height):
    Image.new("RGB", (3200, 2400)).save(jpeg := io.BytesIO(), "JPEG")
    decoded = []
    monkeypatch.setattr(feed, "decode", lambda *given: decoded.append(decode(*given)) or decoded[-1])
    epoch(Feed([jpeg.getvalue()], [augmentation(224, min_area=min_area)], on_device=False), 1)
    assert [image.height for image in decoded] == [height]


def test_a_users_own_transform_runs_on_the_host():
    def corner(image, rng):
        return np.asarray(image.crop((0, 0, 2, 2)))

    (views,) = epoch(Feed(images := noise(6), [VIEWS[0], corner], on_device=True), 1)
    assert views.edits == ()
    np.testing.assert_array_equal(views.pixels[1][0], images[0][:2, :2])


def test_an_unreadable_image_is_named():
    with pytest.raises(UnreadableImage, match=r"missing\.png"):
        Feed([*noise(6), "missing.png"], VIEWS, on_device=True)
