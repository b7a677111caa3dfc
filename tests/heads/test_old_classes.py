"""A class makes up for the part of its drift that other classes cannot show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.drift import DriftingDiscriminant
from boostcl_jax.heads.drift.old_classes import extrapolate_means, update_velocities
from boostcl_jax.heads.drift.step import Step, measure_drift
from boostcl_jax.heads.protocol import Earlier
from boostcl_jax.runtime.hosts import Hosts
from tests.synthetic import blobs

HEAD = Discriminant(width=0, taps=2)
AT_REST = np.zeros((0, 2), np.float32)


def step(labels, changes, size):
    return Step(np.zeros_like(changes, np.float32), np.float32(changes), np.array(labels), size)


def test_a_class_goes_on_as_it_moved_in_its_own_task_by_half_and_then_by_a_quarter():
    own = np.array([[1.0, 0], [-1, 0]])
    velocities = update_velocities(AT_REST, step([1, 2], own + 7, 0.4), 3)
    for classes, share in [(3, 0.5), (5, 0.25)]:
        sums, later = HEAD.summed(np.ones((2 * classes, 2)), np.arange(2 * classes) // 2), [classes, classes + 1]
        half = step(later, own, 0.2)
        moves = extrapolate_means(sums, velocities, half).means[:3] - 1
        np.testing.assert_allclose(moves, [[0, 0], *(share * own / 2)], atol=1e-6)
        velocities = update_velocities(velocities, half, classes + 2)


def test_a_stray_sample_hardly_steers_its_class():
    stray = step([0] + [1] * 50 + [2] * 50, [[1]] + [[1]] * 50 + [[-1]] * 50, 1.0)
    velocities = update_velocities(AT_REST[:, :1], stray, 3)
    assert velocities[0] == pytest.approx(velocities[1] / 50)


def test_a_class_that_comes_again_is_not_moved_twice():
    again, sums = step([0, 1], [[1, 2], [-1, 0]], 1.0), HEAD.summed(np.ones((2, 2)), np.arange(2))
    velocities = update_velocities(AT_REST, again, 2)
    assert velocities.all()
    np.testing.assert_array_equal(extrapolate_means(sums, velocities, again).means, sums.means)
    np.testing.assert_array_equal(update_velocities(velocities, again, 2), velocities)


def test_a_step_that_moves_nothing_leaves_no_velocity():
    assert not update_velocities(AT_REST, step([1, 2], np.zeros((2, 2)), 0.0), 3).any()


def test_squared_drifts_add_up_and_other_hosts_get_the_leaders_state():
    sent = []

    class Wire(Hosts):
        def broadcast(self, tree, source=0):
            return sent.append(tree) or tree if self.leads else sent.pop(0)

    leader, follower = (DriftingDiscriminant(Discriminant(width=5, taps=2, hosts=Wire(host, 2))) for host in range(2))
    state, ledger, squares = leader.init(12), {}, []
    for task in range(3):
        features, labels = blobs(20, 2, first=2 * task)
        before = features + np.float32(np.random.default_rng(task).standard_normal(features.shape))
        earlier = Earlier(np.arange(20), before) if task else None
        ours = leader.follow(state, features, labels, ledger, earlier)
        np.testing.assert_equal(follower.follow(state, features, labels, None, earlier), ours)
        state = ours[0]
        squares.append(measure_drift(features - before, before, labels, 6) ** 2)
    np.testing.assert_allclose(state.memory.blur, np.repeat([squares[1] + squares[2], squares[2], 0], 2), rtol=1e-5)


@given(st.integers(0, 2**16), st.integers(1, 30), st.sampled_from([0, 5]))
def test_carried_classes_score_more_until_fresh_samples_outnumber_theirs(seed, each, width):
    head, ledger = DriftingDiscriminant(Discriminant(width=width, taps=2)), {}
    old, new = blobs(20, 2, seed=seed), blobs(2 * each, 2, seed=seed, first=2)
    before = new[0] + np.float32(np.random.default_rng(seed).standard_normal(new[0].shape))
    state, _ = head.update(head.init(12), *old, ledger)
    assert not len(state.memory.blur)
    state, _ = head.follow(state, *new, ledger, Earlier(np.arange(2 * each), before))

    blur = measure_drift(new[0] - before, before, new[1], 6) ** 2
    plain = head.lda.solve(head.lda.recall(state.lda, ledger), {})
    np.testing.assert_allclose(state.weights, plain.weights * np.sqrt([1 + blur, 1 + blur, 1, 1]), rtol=1e-2, atol=1e-4)

    state, _ = head.update(state, *blobs(30, 1, seed=seed), ledger)
    np.testing.assert_allclose(state.memory.blur, [blur / 16, blur, 0, 0], rtol=1e-5)
