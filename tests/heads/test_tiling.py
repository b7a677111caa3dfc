import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.heads import blas, tiling, xla
from boostcl_jax.heads.discriminant.head import Discriminant
from boostcl_jax.heads.ridge import dual, vote
from boostcl_jax.heads.ridge.head import Ridge, voting_weights
from boostcl_jax.heads.tiling import Tiling
from tests.synthetic import blobs


@given(st.integers(1, 70), st.sampled_from([1, 3, 130]), st.sampled_from([Tiling(xla, 16), Tiling(blas)]))
def test_a_system_solved_by_tiles_equals_a_dense_solve(samples, classes, cut):
    rng = np.random.default_rng(samples)
    z, diagonal, rhs = rng.random((samples, 40)), rng.uniform(0.1, 1, samples), rng.random((samples, classes))
    slices = cut.slices(samples, most=16)
    tiles = [cut.kernels.place(cut.pad(z[rows].T.astype(np.float32), 1)[None]) for rows in slices]
    products = dual.inner_products(cut.kernels, tiles)
    for scale in (1, 10):  # the second solve shows that the first left the products as they were
        solved = np.concatenate([x.gather()[0] for x in dual.solve(cut, products, slices, scale * diagonal, rhs)])
        expected = np.linalg.solve(z @ z.T + np.diag(scale * diagonal), rhs)
        np.testing.assert_allclose(solved[:samples], expected, atol=1e-4 * np.abs(expected).max())


def test_the_discriminant_in_tiles_equals_the_whole(monkeypatch):
    monkeypatch.setattr(tiling, "ROWS", 4)
    monkeypatch.setattr(tiling, "COLUMNS", 2)
    found = []
    for head in (Discriminant(width=20, kernels=name) for name in ("blas", "xla")):
        state, ledger = head.init(12), {}
        for task in (blobs(31, 5), blobs(29, 7, seed=1)):
            state, held_out = head.update(state, *task, ledger)
        found.append(np.vstack([held_out.scores, head.apply(state, blobs(9, 7, seed=2)[0])]))
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("rule", vote.RULES)
def test_padding_takes_no_part_in_a_vote_even_where_all_scores_are_negative(rule):
    head, (features, labels) = Ridge(views=3, width=30, ridge=10.0, combine=rule), blobs(600, 5, spread=3)
    state, _ = head.update(head.init(12), features, labels, {})
    state = state._replace(weights=state.weights - np.abs(state.weights).max())
    projections = head._draw_projections(state, 12)
    scores = np.maximum(features @ projections, 0) @ state.weights
    assert scores.max() < 0
    expected = vote.combine(scores, voting_weights(state), rule, head.gamma)
    for count in (1, 32, 33, 129, 257, 600):
        np.testing.assert_allclose(head.apply(state, features[:count]), expected[:count], rtol=1e-4)
