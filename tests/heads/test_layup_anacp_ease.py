"""What the heads of LayUP, AnaCP and EASE do where their authors' code has no answer."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads.contrastive import ContrastiveProjection, separate_means
from boostcl_jax.heads.ridge.folds import stratified_folds
from boostcl_jax.heads.subspaces import SubspacePrototypes, prototypes
from tests import synthetic


@given(st.lists(st.integers(0, 4), min_size=4, max_size=40).map(np.array))
def test_the_folds_are_scikit_learns(labels):
    assume(np.bincount(labels).max() >= 4)
    with warnings.catch_warnings(action="ignore"):
        expected = [rest.tolist() for _, rest in StratifiedKFold(4).split(labels, labels)]
    assert [np.flatnonzero(stratified_folds(labels) == fold).tolist() for fold in range(4)] == expected


def test_fewer_classes_than_features_move_apart_within_their_own_span():
    means = np.array([[3.0, 0, 4, 0], [-3, 0, 4, 0]])
    reach = 3 + 0.5**0.5  # the one singular value, 3 sqrt(2), gains 1
    np.testing.assert_allclose(
        separate_means(means, np.eye(4)), means * [reach / 3, 1, 1, 1] / np.hypot(reach, 4), atol=1e-6
    )
    np.testing.assert_allclose(separate_means(means[:1], np.eye(4)), means[:1] / 5)


def test_anacps_held_out_scores_do_not_flatter_it_on_noise():
    head, labels = ContrastiveProjection(width=96, ridge=0.01), np.arange(60) % 3
    features = np.random.default_rng(0).standard_normal((60, 32), np.float32)
    state, held_out = head.update(head.init(32), features, labels, {})
    assert np.mean(head.apply(state, features).argmax(axis=1) == labels) > 0.9
    assert np.mean(held_out.scores.argmax(axis=1) == held_out.labels) < 0.55


def test_a_known_class_that_comes_again_trades_its_borrowed_prototype_for_its_own():
    head, (features, _) = SubspacePrototypes(), synthetic.blobs(4, 4, dim=6)
    state, _ = head.learn(head.init(3), features[:2, :3], np.array([0, 1]))
    state, _ = head.learn(state, features[2:3], np.array([2]))
    np.testing.assert_allclose(prototypes(state)[:, 1], features[[2, 2, 2], 3:])
    state, _ = head.learn(state, features[3:], np.array([0]))
    np.testing.assert_allclose(prototypes(state)[0], [features[[0, 3], :3].mean(axis=0), features[3, 3:]], atol=1e-6)
    assert state.homes.tolist() == [0, 0, 1]


def test_eases_held_out_score_for_a_samples_class_is_that_of_a_head_without_it():
    head, (features, labels) = SubspacePrototypes(others=0.5), synthetic.blobs(9, 3, dim=8, first=1)
    state, _ = head.learn(head.init(4), features[:2, :4], np.zeros(2, int))
    without, _ = head.learn(state, features[1:], labels[1:])
    expected = head.apply(without, features[:1])[0, 1]
    assert head.learn(state, features, labels)[1].scores[0, 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("head", [SubspacePrototypes(), ContrastiveProjection(width=8)], ids=["ease", "anacp"])
def test_features_that_are_no_numbers_are_refused(head):
    with pytest.raises(NumericalError, match="NaN"):
        head.update(head.init(2), np.float32([[1, np.nan]]), np.zeros(1, int), {})


def test_settings_are_checked():
    with pytest.raises(UserError, match="others is -1"):
        SubspacePrototypes(others=-1)
    with pytest.raises(UserError, match="width is 0"):
        ContrastiveProjection(width=0)
