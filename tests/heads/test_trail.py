"""A class makes up for the part of its drift that other classes cannot show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.heads.discriminant import Discriminant, drift
from boostcl_jax.heads.discriminant.trail import Trail
from boostcl_jax.heads.protocol import Earlier
from tests.synthetic import blobs

HEAD = Discriminant(width=0, taps=2)


def step(labels, changes, size):
    return drift.Step(np.zeros_like(changes, np.float32), np.float32(changes), np.array(labels), size)


def test_a_class_goes_on_as_it_moved_in_its_own_task_by_half_and_then_by_a_quarter():
    own = np.array([[1.0, 0], [-1, 0]])
    trail = Trail.none(2).after(step([1, 2], own + 7, 0.4), known=1)
    for classes, share in [(3, 0.5), (5, 0.25)]:
        sums, later = HEAD.summed(np.ones((2 * classes, 2)), np.arange(2 * classes) // 2), [classes, classes + 1]
        half = step(later, own, 0.2)
        np.testing.assert_allclose(trail.coasted(sums, half).means[:3] - 1, [[0, 0], *(share * own / 2)], atol=1e-6)
        trail = trail.after(half, classes)
    np.testing.assert_allclose(trail.gains(8) ** 2 - 1, [0.24, 0.08, 0.08, 0.04, 0.04, 0, 0, 0], atol=1e-6)


def test_a_stray_sample_hardly_steers_its_class():
    trail = Trail.none(1).after(step([0] + [1] * 50 + [2] * 50, [[1]] + [[1]] * 50 + [[-1]] * 50, 1.0), known=1)
    assert trail.headings[0] == pytest.approx(trail.headings[1] / 50)


def test_a_class_that_comes_again_is_not_moved_twice():
    again, sums = step([0, 1], [[1, 2], [-1, 0]], 1.0), HEAD.summed(np.ones((2, 2)), np.arange(2))
    trail = Trail.none(2).after(again, known=1)
    assert trail.headings.all()
    np.testing.assert_array_equal(trail.coasted(sums, again).means, sums.means)
    np.testing.assert_array_equal(trail.after(again, known=2).headings, trail.headings)


def test_a_step_that_moves_nothing_leaves_no_mark():
    trail = Trail.none(2).after(step([1, 2], np.zeros((2, 2)), 0.0), known=1)
    assert not trail.blur.any() and not trail.headings.any()


@given(st.integers(0, 2**16), st.integers(1, 30), st.sampled_from([0, 5]))
def test_carried_classes_score_more_until_fresh_samples_outnumber_theirs(seed, each, width):
    head, ledger = Discriminant(width=width, taps=2), {}
    old, new = blobs(20, 2, seed=seed), blobs(2 * each, 2, seed=seed, first=2)
    before = new[0] + np.float32(np.random.default_rng(seed).standard_normal(new[0].shape))
    state, _ = head.update(head.init(12), *old, ledger)
    assert not len(state.memory.blur)
    state, _ = head.follow(state, *new, ledger, Earlier(np.arange(2 * each), before))

    blur = drift.size(new[0] - before, before, new[1], 6) ** 2
    plain = head.solve(head.recall(state, ledger), {})
    np.testing.assert_allclose(state.weights, plain.weights * np.sqrt([1 + blur, 1 + blur, 1, 1]), rtol=1e-2, atol=1e-4)

    state, _ = head.update(state, *blobs(30, 1, seed=seed), ledger)
    np.testing.assert_allclose(state.memory.blur, [blur / 16, blur, 0, 0], rtol=1e-5)
