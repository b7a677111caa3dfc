"""A head remembers how far each class has been carried."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.drift import DriftingDiscriminant
from boostcl_jax.heads.drift.step import measure_drift
from boostcl_jax.heads.protocol import Earlier
from boostcl_jax.runtime.hosts import Hosts
from tests.synthetic import blobs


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
def test_a_carried_class_scores_as_its_sums_say_and_fresh_samples_dilute_its_drift(seed, each, width):
    head, ledger = DriftingDiscriminant(Discriminant(width=width, taps=2)), {}
    old, new = blobs(20, 2, seed=seed), blobs(2 * each, 2, seed=seed, first=2)
    before = new[0] + np.float32(np.random.default_rng(seed).standard_normal(new[0].shape))
    state, _ = head.update(head.init(12), *old, ledger)
    assert not len(state.memory.blur)
    state, _ = head.follow(state, *new, ledger, Earlier(np.arange(2 * each), before))

    blur = measure_drift(new[0] - before, before, new[1], 6) ** 2
    plain = head.lda.solve(head.lda.recall(state.lda, ledger), {})
    np.testing.assert_allclose(state.weights, plain.weights, rtol=1e-2, atol=1e-4)
    np.testing.assert_allclose(state.memory.blur, [blur, blur, 0, 0], rtol=1e-5)

    state, _ = head.update(state, *blobs(30, 1, seed=seed), ledger)
    np.testing.assert_allclose(state.memory.blur, [blur / 16, blur, 0, 0], rtol=1e-5)
