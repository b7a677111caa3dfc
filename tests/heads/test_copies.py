"""Near copies count as the one sample that they are, in the estimate and in the confidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import BoostedRidgeClassifier, DiscriminantClassifier
from boostcl_jax.heads import copies
from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.ridge import Ridge
from tests.synthetic import blobs

DIM = 96
UNSEEN = blobs(1000, 10, DIM, spread=4, seed=1)


def burst(features, labels, times):
    features, labels = np.repeat(features, times, axis=0), np.repeat(labels, times)
    return (features + 0.5 * np.random.RandomState(0).standard_normal(features.shape)).astype(np.float32), labels


@given(st.lists(st.integers(1, 6), min_size=8, max_size=8), st.integers(0, 100))
def test_groups_are_the_bursts_in_any_order(times, seed):
    features, labels = burst(*blobs(16, 2, DIM, spread=4), times * 2)
    order = np.random.RandomState(seed).permutation(len(labels))
    groups, photos = copies.find_groups(features[order], labels[order]), np.repeat(np.arange(16), times * 2)[order]
    np.testing.assert_array_equal(np.equal.outer(groups, groups), np.equal.outer(photos, photos))


@pytest.mark.parametrize(("dim", "samples"), [(2, 1000), (DIM, 20), (DIM, 3000)])
def test_distinct_samples_are_no_copies(dim, samples):
    features, labels = blobs(samples, 2, dim)
    assert len(set(copies.find_groups(features, labels))) == samples
    assert not copies.count_surplus(copies.sign(features, labels), 2).any()


def test_a_chain_of_frames_is_one_group_across_blocks(monkeypatch):
    monkeypatch.setattr(copies, "ROWS", 7)
    starts, labels = blobs(4, 1, DIM, spread=4)
    frames = starts[:, None] + np.linspace(0, 3, 20)[:, None] * np.random.RandomState(0).standard_normal((4, 1, DIM))
    assert copies.find_groups(frames.reshape(-1, DIM), labels.repeat(20)).tolist() == np.arange(4).repeat(20).tolist()


@pytest.mark.parametrize("kernels", ["blas", "xla"])
@pytest.mark.parametrize("kind", [Discriminant, Ridge])
def test_the_estimate_stays_honest_and_finds_a_wrong_label(kind, kernels):
    head = kind(width=600, kernels=kernels, **({"ridge": 3e4} if kind is Ridge else {}))
    features, labels = blobs(60, 10, DIM, spread=4)
    _, plain = head.update(head.init(DIM), features, labels, {})
    _, copied = head.update(head.init(DIM), *burst(features, labels, 6), {})
    estimates = [np.mean(found.scores.argmax(axis=1) == found.labels) for found in (plain, copied)]
    assert estimates[1] == pytest.approx(estimates[0], abs=0.12) and estimates[1] < 0.75

    features, labels = blobs(60, 10, DIM, spread=1.5)
    labels[0] = 1
    _, copied = head.update(head.init(DIM), *burst(features, labels, 6), {})
    assert copied.scores[:6].argmax(axis=1).tolist() == [0] * 6


def test_copies_do_not_make_it_sure_and_leave_nothing_when_forgotten():
    distinct, extra = blobs(60, 10, DIM, spread=4), burst(*blobs(30, 10, DIM, spread=4, seed=2), 8)
    whole = DiscriminantClassifier(width=300).fit(*burst(*distinct, 8))
    probabilities = whole.predict_proba(UNSEEN[0])
    assert probabilities.max(axis=1).mean() < whole.score(*UNSEEN) + 0.1

    parts = DiscriminantClassifier(width=300).fit(*extra)
    for start in range(3):  # each call has a part of every burst
        parts.partial_fit(*(array[start::3] for array in burst(*distinct, 8)))
    np.testing.assert_allclose(parts.forget(*extra).predict_proba(UNSEEN[0]), probabilities, atol=2e-3)


def test_a_tight_class_with_a_few_wrong_labels_is_no_burst():
    features, labels = blobs(60, 2, DIM, spread=0.1)
    labels[:8] = 0
    assert len(set(copies.find_groups(features, labels))) == 60


def test_the_two_looks_of_a_varied_class_are_no_bursts():
    features, looks = blobs(240, 8, DIM, spread=0.37)
    assert not copies.count_surplus(copies.sign(features, looks // 2), 4).any()


def test_a_ridge_head_knows_copies_that_come_in_separate_calls():
    (features, labels), head = burst(*blobs(60, 10, DIM, spread=2), 6), BoostedRidgeClassifier(1, 600)
    for frame in range(6):
        head.partial_fit(features[frame::6], labels[frame::6])
    assert np.mean(head.predict_proba(blobs(300, 10, DIM, spread=2, seed=1)[0]).max(axis=1) >= 0.6) > 0.7
