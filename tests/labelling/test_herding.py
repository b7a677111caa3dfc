import numpy as np
import pytest

from boostcl_jax.labelling import herding
from tests import synthetic

NONE = np.zeros((0, 64), np.float32)


def clusters(samples, classes):
    return synthetic.blobs(samples, classes, dim=64, spread=0.5)


def test_the_first_picks_find_every_class_even_a_rare_one():
    tokens, labels = clusters(600, 6)
    kept = (labels < 3) | (np.arange(600) < 60)  # ten images of each rare class, against a hundred
    picks = herding.choose(tokens[kept], np.ones(kept.sum()), NONE, 8)
    assert set(labels[kept][picks]) == set(range(6))


def test_an_image_just_beyond_the_radius_is_picked_despite_rounding():
    """Or `choose` would offer it again for ever."""
    for gap in np.linspace(0.05, 0.1, 20, dtype=np.float32):
        assert herding._herd(np.eye(1), np.ones(1), np.array([gap]), float(gap) - 1e-8, count=1) == [0]


def test_picks_are_those_of_the_plain_greedy_rule():
    (tokens, _), doubts = clusters(90, 5), np.random.RandomState(0).uniform(0.1, 1, 80)
    unit = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
    kernel = np.exp(-np.square(unit[:, None] - unit[:80]).sum(axis=2))
    chosen = list(range(80, 90))
    for _ in range(12):
        chosen.append(int((np.maximum(kernel[:80], kernel[chosen].max(axis=0)) @ doubts).argmax()))
    assert herding.choose(tokens[:80], doubts, tokens[80:], 12) == chosen[10:]


def test_near_copies_of_picks_and_of_labelled_images_are_left_out():
    originals, _ = clusters(20, 5)
    tokens = np.repeat(originals, 8, axis=0) + np.random.RandomState(0).normal(0, 0.05, (160, 64))
    picks = herding.choose(tokens, np.ones(160), originals[:5], 100)
    assert sorted(pick // 8 for pick in picks) == list(range(5, 20))


@pytest.mark.parametrize("images", [0, 1, 5])
def test_a_pile_of_one_image_gives_it_once(images):
    assert len(herding.choose(np.ones((images, 64)), np.ones(images), NONE, 3)) == min(images, 1)


def test_a_large_pile_is_sampled_by_doubt_in_several_pools(monkeypatch):
    monkeypatch.setattr(herding, "POOL", 100)
    monkeypatch.setattr(herding, "PICKS_A_POOL", 15)
    tokens, labels = clusters(4000, 40)
    picks = herding.choose(tokens, (labels < 4).astype(float), NONE, 40)
    assert len(set(picks)) == 40
    assert sorted(labels[picks[:4]]) == [0, 1, 2, 3]


def test_doubt_is_highest_for_a_tie_and_for_an_image_of_no_class():
    probabilities = np.array([[0.9, 0.1, 0], [0.5, 0, 0.5], [1 / 3] * 3])
    np.testing.assert_allclose(herding.measure_doubt(probabilities), [0.2, 1, 1])
    assert herding.measure_doubt(np.ones((2, 1))).tolist() == [1, 1]
