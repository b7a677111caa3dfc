"""Sums follow their samples into a changed backbone's features."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.discriminant.solution import SOFTENING
from boostcl_jax.heads.drift import DriftingDiscriminant, affine
from boostcl_jax.heads.drift.step import Step, effective_classes, measure_drift
from boostcl_jax.heads.protocol import Earlier

HEAD = Discriminant(width=0, taps=2)


def samples(rng, classes, each=40):
    labels = np.repeat(classes, each)
    return np.float32(2 * rng.standard_normal((max(classes) + 1, 8))[labels] + rng.random((len(labels), 8))), labels


def test_sums_follow_an_affine_change_of_each_tap(monkeypatch):
    monkeypatch.setattr(affine, "RIDGE", 0.0)
    rng = np.random.default_rng(0)
    matrix = np.eye(8) + 0.3 * rng.standard_normal((8, 8)) * np.kron(np.eye(2), np.ones((4, 4)))
    (old, labels), (new, _) = samples(rng, [0, 1, 2]), samples(rng, [3, 4])
    found = affine.map_sums(HEAD.summed(old, labels), Step(new, np.float32(new @ matrix + 3), 1.0), [4, 4])
    expected = HEAD.summed(np.float32(old @ matrix + 3), labels)
    np.testing.assert_allclose(found.means, expected.means, atol=2e-3)
    np.testing.assert_allclose(found.scatter, expected.scatter, rtol=1e-4, atol=2e-2)


@given(st.integers(0, 2**16), st.integers(1, 4), st.integers(1, 3), st.sampled_from([0.0, 1.0]))
def test_a_plain_shift_moves_the_means_and_leaves_the_scatter(seed, classes, each, size):
    rng = np.random.default_rng(seed)
    (old, labels), (new, _) = samples(rng, [0, 1], each), samples(rng, range(2, 2 + classes), each)
    sums, shift = HEAD.summed(size * old, labels), np.arange(8, dtype=np.float32)
    found = affine.map_sums(sums, Step(size * new, size * new + shift, 0.0), [4, 4])
    np.testing.assert_allclose(found.means, sums.means + shift, atol=1e-3)
    np.testing.assert_allclose(found.scatter, sums.scatter, atol=1e-3)


def test_old_classes_are_known_after_a_drift_only_if_the_head_follows_it():
    features, labels = samples(np.random.default_rng(1), range(6))
    old, moved, head = labels < 3, 1.2 * features + 4, DriftingDiscriminant(Discriminant(width=6, taps=2))

    def accuracy(earlier):
        state, _ = head.update(head.init(8), features[old], labels[old], ledger := {})
        state, _ = head.follow(state, moved[~old], labels[~old], ledger, earlier)
        return np.mean(head.apply(state, moved[old]).argmax(axis=1) == labels[old])

    rows = np.arange(0, 120, 2)
    assert accuracy(Earlier(rows, features[~old][rows])) == 1
    assert accuracy(None) < 0.7


def test_a_few_images_of_other_classes_hardly_count():
    assert effective_classes(np.repeat([3, 5, 9], 7)) == 3
    assert effective_classes(np.repeat(np.arange(50), [1000] + [1] * 49)) < 1.2


@given(st.integers(0, 2**16), st.integers(2, 4), st.integers(1, 5))
def test_a_move_has_one_size_whatever_the_taps_scales_and_the_common_shift(seed, classes, each):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each)
    features, changes = rng.standard_normal((2, len(labels), 8))
    scales, shift = np.repeat(10 ** rng.uniform(-2, 2, 2), 4), rng.standard_normal(8)
    size = measure_drift(changes, features, labels, 4)
    assert 0 < size < np.inf
    assert measure_drift(scales * (3 * changes + shift), scales * features, labels + 7, 4) == pytest.approx(3 * size)


def test_a_move_is_measured_against_the_spread_within_classes_and_not_between_them():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 2000)
    features, changes = rng.standard_normal((2, 4000, 8))
    size = measure_drift(changes, 2 * features + 10 * labels[:, None], labels, 4)
    assert size == pytest.approx(0.5 / (1 + SOFTENING), rel=0.02)
    assert measure_drift(np.zeros((4, 8)), np.ones((4, 8)), np.arange(4) % 2, 4) == 0
