import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads import kernels, projection, tiling, xla
from boostcl_jax.heads.ridge import regulariser, schedule, views
from boostcl_jax.heads.ridge.head import Ridge
from boostcl_jax.heads.ridge.resident import Residence, ResidentLedger
from boostcl_jax.runtime.context import Moments
from boostcl_jax.runtime.hosts import ALONE
from tests import compiled
from tests.synthetic import blobs

WAYS = [("sequential", "blas"), ("sequential", "xla"), ("batched", "xla"), ("batched", "blas")]
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "softplus": lambda x: x + 100 * np.logaddexp(0, x),
}
TASKS = [blobs(61, 3, spread=2), blobs(47, 4, spread=2, first=3), blobs(53, 4, spread=2, first=5, seed=1)]


def learn(head, tasks):
    state, ledger = head.init(tasks[0][0].shape[1]), {}
    for features, labels in tasks:
        state, held_out = head.update(state, features, labels, ledger)
    return state, held_out


def expand(head, view, features):
    if not head.width:
        return features.astype(np.float64)
    u = np.random.RandomState([head.seed, view]).standard_normal((features.shape[1], head.width))
    return ACTIVATIONS[head.activation](features @ u)


def dense_solve(z, labels, weights, ridge):
    targets = np.eye(labels.max() + 1)[labels]
    return np.linalg.solve(
        z.T @ (weights[:, None] * z) + ridge * np.eye(z.shape[1]), z.T @ (weights[:, None] * targets)
    )


def reference(head, tasks, ridge):
    """The method in float64, keeping every sample and solving on all of them each time."""
    kept, alphas = [np.zeros(0)] * head.views, []
    for count, (features, labels) in enumerate(tasks, start=1):
        all_features, all_labels = map(np.concatenate, zip(*tasks[:count], strict=True))
        weights, solved = np.ones(len(labels)), []
        for view in range(head.views):
            kept[view] = np.append(kept[view], weights)
            solved.append(dense_solve(expand(head, view, all_features), all_labels, kept[view], ridge))
            wrong = (expand(head, view, features) @ solved[-1]).argmax(axis=1) != labels
            error = max(weights[wrong].sum() / weights.sum(), 0.5 / len(labels))
            alphas.append(max(0, np.log((1 - error) / error) + np.log(len(set(labels)) - 1)))
            weights = weights * np.exp(head.shrinkage * alphas[-1] * wrong)
            weights /= weights.mean()
    return np.array(solved), np.reshape(alphas, (len(tasks), -1))


@pytest.mark.parametrize(("plan", "algebra"), WAYS)
@pytest.mark.parametrize("width", [0, 40, 150])
def test_incremental_boosting_equals_float64_solves_on_all_the_data(plan, algebra, width):
    head = Ridge(views=3, width=width, ridge=900.0, shrinkage=0.5, schedule=plan, kernels=algebra, seed=3)
    state, _ = learn(head, TASKS)
    weights, alphas = reference(head, TASKS, 900.0)
    assert np.ptp(alphas[-1]) > 0.01, "the views must make different mistakes"
    np.testing.assert_allclose(state.alphas, alphas, rtol=1e-5)
    np.testing.assert_allclose(state.weights, weights, atol=1e-4 * np.abs(weights).max())


@pytest.mark.parametrize("algebra", ["blas", "xla"])
@pytest.mark.parametrize(("activation", "gain"), [("leaky_relu", 1), ("softplus", 101)])
def test_lambda_scales_with_the_square_of_the_activations_gain(activation, gain, algebra):
    head = Ridge(views=2, width=40, ridge=900.0, activation=activation, kernels=algebra)
    state, _ = learn(head, TASKS)
    weights, alphas = reference(head, TASKS, gain**2 * 900.0)
    expected = sum(a * expand(head, v, TASKS[0][0]) @ weights[v] for v, a in enumerate(alphas.mean(0)))
    np.testing.assert_allclose(head.apply(state, TASKS[0][0]), expected / alphas.mean(0).sum(), atol=1e-4)


@given(st.lists(st.integers(1, 59), max_size=4, unique=True), st.integers(0, 9))
def test_one_view_is_plain_ridge_however_the_data_is_cut(cuts, seed):
    features, labels = blobs(60, 4, seed=seed)
    head = Ridge(width=30, ridge=50.0, seed=seed)
    parts = zip(np.split(features, sorted(cuts)), np.split(labels, sorted(cuts)), strict=True)
    state, _ = learn(head, list(parts))
    np.testing.assert_allclose(
        state.weights[0], dense_solve(expand(head, 0, features), labels, np.ones(60), 50), atol=1e-5
    )


@pytest.mark.parametrize(("plan", "algebra"), WAYS)
def test_streaming_in_chunks_and_tiles_changes_nothing(monkeypatch, plan, algebra):
    head = Ridge(views=3, width=40)  # lambda is found in the primal for two tasks, and in the dual for one
    whole, whole_held_out = learn(head, TASKS)
    monkeypatch.setattr(views, "CHUNK", 16)
    monkeypatch.setattr(tiling, "ROWS", 16)
    monkeypatch.setattr(tiling, "COLUMNS", 2)
    chunked, held_out = learn(dataclasses.replace(head, schedule=plan, kernels=algebra), TASKS)
    np.testing.assert_array_equal(chunked.ridges, whole.ridges)
    np.testing.assert_allclose(chunked.alphas, whole.alphas, rtol=1e-6)
    np.testing.assert_allclose(chunked.weights, whole.weights, atol=1e-5)
    np.testing.assert_allclose(held_out.scores, whole_held_out.scores, atol=1e-4)


@pytest.mark.parametrize("algebra", ["blas", "xla"])
def test_held_out_scores_equal_refitting_without_each_sample(algebra):
    head = Ridge(width=40, ridge=100.0, kernels=algebra)
    _, held_out = learn(head, TASKS[:2])
    features, labels = map(np.concatenate, zip(*TASKS[:2], strict=True))
    z, rows = expand(head, 0, features), np.arange(len(labels))
    expected = [z[row] @ dense_solve(z, labels, 1.0 * (rows != row), 100) for row in rows[61:]]
    np.testing.assert_allclose(held_out.scores, expected, atol=1e-4)


@pytest.mark.parametrize("algebra", ["blas", "xla"])
@pytest.mark.parametrize("width", [40, 400], ids=["primal", "dual"])
def test_lambda_is_the_one_that_ranpacs_search_finds(width, algebra, monkeypatch):
    monkeypatch.setattr(tiling, "ROWS", 64)  # so that the dual system has several tiles
    head, (features, labels) = Ridge(width=width, kernels=algebra), blobs(200, 4, spread=2)
    z, (fit, rest) = expand(head, 0, features), regulariser.split(200, seed=0)
    grid = 10.0 ** np.arange(-8, 9)
    solved = [dense_solve(z[fit], labels[fit], np.ones(160), ridge) for ridge in grid]
    errors = [np.square(z[rest] @ weights - np.eye(4)[labels[rest]]).mean() for weights in solved]
    assert learn(head, [(features, labels)])[0].ridges[0] == pytest.approx(grid[np.argmin(errors)])


@given(st.integers(1, 30), st.integers(1, 3), st.sampled_from([0, 1e-6, 1, 1e6]), st.sampled_from([None, 0.0, 1e-8]))
def test_degenerate_tasks_give_finite_weights(samples, classes, scale, ridge):
    features = scale * np.ones((samples, 12), np.float32)  # a Gram matrix of rank one, or none
    state, _ = learn(Ridge(views=2, width=200, ridge=ridge), [(features, np.arange(samples) % classes)] * 2)
    assert np.isfinite(state.weights).all()


def test_a_tiny_task_keeps_the_previous_lambda():
    state, _ = learn(Ridge(width=40), [TASKS[0], blobs(4, 2, first=3), blobs(40, 1, first=5)])
    assert len(set(state.ridges)) == 1


def test_balance_weighs_classes_equally_across_tasks():
    tasks = [blobs(120, 2), blobs(6, 2, first=2)]
    head = Ridge(width=30, ridge=300.0, balance=True)
    features, labels = map(np.concatenate, zip(*tasks, strict=True))
    expected = dense_solve(expand(head, 0, features), labels, np.where(labels < 2, 1.0, 20.0), 300)
    expected[:, 2:] *= (1 + 4 / 3) / (1 + 4 / 60)
    np.testing.assert_allclose(learn(head, tasks)[0].weights[0], expected, atol=1e-5)


def test_nan_features_and_failed_solves_are_errors(monkeypatch):
    features, labels = blobs(30, 3)
    with pytest.raises(NumericalError, match="NaN"):
        learn(Ridge(width=30), [(features * np.nan, labels)])
    monkeypatch.setattr(regulariser, "choose", lambda *_, **__: np.nan)
    for algebra in ("blas", "xla"):
        with pytest.raises(NumericalError, match="solve"):
            learn(Ridge(width=300, kernels=algebra), [(features, labels)])


def test_projections_are_pinned_and_checked():
    np.testing.assert_allclose(projection.draw(0, 2, 3, 4)[1, 0, :2], [-0.20099112, -0.94661843], rtol=1e-6)
    head = Ridge(width=30)
    with pytest.raises(UserError, match="projections"):
        dataclasses.replace(head, seed=1).apply(learn(head, TASKS)[0], TASKS[0][0])


@given(st.integers(1, 20))
def test_packing_keeps_the_lower_triangle(width):
    gram = np.random.default_rng(width).random((width, width), np.float32)
    np.testing.assert_array_equal(kernels.unpack(kernels.pack(gram), width), np.tril(gram))


def test_batched_kernels_keep_each_gram_matrix_on_one_device():
    grams, z = xla.place(np.zeros((4, 300, 300), np.float32)), xla.place(np.ones((4, 10, 300), np.float32))
    for function, arguments in [(xla.add_gram, (grams, z)), (xla.factorise, (grams, 1.0)), (xla.solve, (grams, z.mT))]:
        assert "all-gather" not in function.lower(*arguments).compile().as_text()
    factors = xla.factorise(xla.add_gram(grams, z), 1.0)
    count = jax.device_count()
    assert [shard.data.shape[0] for shard in factors.addressable_shards] == [4 // count] * count


def test_lapack_gets_one_matrix_at_a_time_since_batches_can_deadlock():
    grams, rhs = xla.place(np.zeros((4, 8, 8), np.float32)), xla.place(np.zeros((4, 8, 3), np.float32))
    for function, arguments in [(xla.factorise, (grams, 1.0)), (xla.solve, (grams, rhs)), (xla.whiten, (grams, rhs))]:
        lines = function.lower(*arguments).compile().as_text().splitlines()
        results = [line.partition("custom-call(")[0] for line in lines if 'custom_call_target="lapack' in line]
        assert results
        assert all("f32[8," in result for result in results)


@pytest.mark.parametrize(
    ("samples", "devices", "memory", "expected"),
    [
        (5000, 1, 80e9, "sequential"),
        (5000, 8, 16e9, "batched"),
        (5000, 8, 2e9, "sequential"),
        (50_000, 8, 1e12, "sequential"),
    ],
)
def test_the_batched_schedule_is_chosen_where_it_pays_and_fits(samples, devices, memory, expected):
    assert schedule.choose(schedule.Sizes(samples, 10_000, 15), devices, memory) == expected


@pytest.mark.parametrize(
    ("lone", "batched", "memory", "expected"),
    [
        (30, 2, 80e9, "batched"),
        (30, 30, 80e9, "sequential"),
        (2, None, 80e9, "sequential"),
        (None, None, 50e9, "sequential"),
    ],
)
def test_one_accelerator_batches_only_if_it_has_room_and_measures_a_gain(monkeypatch, lone, batched, memory, expected):
    monkeypatch.setattr(schedule, "measure_slowness", lambda width, views: {1: lone, 15: batched}[views])
    with compiled.on_one_chip(memory / 1e9, host=128):
        assert schedule.resolve("auto", schedule.Sizes(5000, 10_000, 15), ALONE, measure=True) == expected


def test_a_factorisation_is_timed_alone_and_in_a_batch():
    assert all(0 < schedule.measure_slowness(40, views) < np.inf for views in (1, 3))


@pytest.mark.parametrize("order", ["sequential", "batched"])
@pytest.mark.parametrize("fitting", [1, 3])
def test_gram_matrices_that_stay_on_the_devices_are_not_read_back_and_change_nothing(order, fitting):
    class Disk(dict):
        def get(self, view):
            read.add(view)
            return super().get(view)

        def __setitem__(self, view, moments):
            super().__setitem__(view, Moments(*map(np.asarray, moments)))

    head, read = Ridge(views=3, width=40, schedule=order, kernels="xla", procedure="sums"), set()
    state, plain = head.init(TASKS[0][0].shape[1]), {}
    expected, resident = state, ResidentLedger(Disk(), Residence(fitting * 4 * 40**2), "main")
    for task in TASKS:
        read.clear()
        state, expected = head.update(state, *task, resident)[0], head.update(expected, *task, plain)[0]
    assert read == set(range(fitting, 3))
    np.testing.assert_equal((state, dict(resident.stored)), (expected, plain))
