import numpy as np
import pytest

from boostcl_jax.images.sets import ImageSet, LazyImages, cap_classes, hold_out


def numbered(*class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return ImageSet(range(len(labels)), labels)


def test_subsets_compose_and_fetch_nothing():
    fetched = []
    images = ImageSet(LazyImages(fetched.append, np.arange(5)), [5, 6, 7, 8, 9])
    subset = images.subset([4, 2, 0]).subset([True, True, False])
    assert (subset.labels.tolist(), subset.labels.dtype, fetched) == ([9, 7], np.int32, [])
    list(subset.images[::-1])
    assert fetched == [2, 4]
    assert len(images.subset([])) == 0


def test_each_image_needs_a_label():
    with pytest.raises(ValueError, match="2 images"):
        ImageSet(["a", "b"], [0])


def test_holding_out_leaves_every_class_an_image_to_learn_from():
    kept, held = hold_out(numbered(1, 2, 40), 0.1)
    assert np.bincount(held.labels).tolist() == [0, 1, 4]
    assert sorted([*kept.images, *held.images]) == list(range(43))
    assert np.bincount(hold_out(numbered(1, 2, 40), 0.99)[0].labels).tolist() == [1, 1, 1]


def test_a_higher_cap_keeps_what_a_lower_one_does():
    few, more = (cap_classes(numbered(2, 30), limit) for limit in (3, 9))
    assert np.bincount(few.labels).tolist() == [2, 3]
    assert set(few.images) < set(more.images)
