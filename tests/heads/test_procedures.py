"""Under the procedure "sums", a ridge head does not depend on how its samples are cut into tasks."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from boostcl_jax.heads import calibration, projection
from boostcl_jax.heads.protocol import HeldOut
from boostcl_jax.heads.ridge import Ridge, boosting, regulariser
from tests.heads.test_ridge import WAYS, expand, learn
from tests.synthetic import blobs

HEAD = Ridge(width=40, procedure="sums")


def cut(features, labels, size):
    order = np.argsort(labels, kind="stable")
    return [(features[rows], labels[rows]) for rows in np.split(order, range(size, len(order), size))]


def test_lambda_has_the_largest_marginal_likelihood():
    features, labels = blobs(60, 4, spread=2)
    ridge, z, targets = learn(HEAD, [(features, labels)])[0].ridges[0], expand(HEAD, 0, features), np.eye(4)[labels]

    def likelihood(ridge):
        shape = np.eye(60) + z @ z.T / ridge
        noise = np.mean(targets * np.linalg.solve(shape, targets))
        return multivariate_normal(cov=noise * shape).logpdf(targets.T).sum()

    assert likelihood(ridge) > max(likelihood(ridge * factor) for factor in (0.01, 0.9, 1.1, 100))


def test_a_wide_view_takes_the_lambda_of_its_corner_times_the_root_of_their_ratio(monkeypatch):
    features, labels = blobs(60, 4, spread=2)
    corner = np.maximum(features @ projection.draw(0, 1, 12, 40)[0, :, :10], 0)
    narrow = learn(dataclasses.replace(HEAD, width=0), [(corner, labels)])[0].ridges[-1]
    monkeypatch.setattr(regulariser, "CORNER", 10)
    assert learn(HEAD, cut(features, labels, 25))[0].ridges[-1] == pytest.approx(2 * narrow, rel=1e-3)


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("size", [1, 7])
def test_one_view_is_the_same_however_the_data_is_cut(balance, size):
    head, (features, labels) = dataclasses.replace(HEAD, balance=balance), blobs(50, 4, spread=2)
    labels = np.minimum(labels, 2)
    whole, parts = learn(head, [(features, labels)])[0], learn(head, cut(features, labels, size))[0]
    np.testing.assert_allclose(parts.weights, whole.weights, atol=1e-5)


def test_the_schedules_agree_on_small_tasks():
    tasks = cut(*blobs(60, 4, spread=3), 20)
    first, *others = (
        learn(dataclasses.replace(HEAD, views=3, balance=True, schedule=plan, kernels=algebra), tasks)[0]
        for plan, algebra in WAYS
    )
    assert np.ptp(first.alphas[-1]) > 0.01
    for state in others:
        np.testing.assert_allclose(state.alphas, first.alphas, rtol=1e-5)
        np.testing.assert_allclose(state.weights, first.weights, atol=1e-5)


def test_a_small_task_is_boosted_as_part_of_the_samples_before_it():
    wrong = np.arange(50) % 5 == 0
    alpha, raised = boosting.reweigh(np.ones(50), wrong, classes=7, shrinkage=0.1)
    earlier, _ = boosting.reweigh(np.ones(48), wrong[2:], classes=7, shrinkage=0.1)
    samples, errors = boosting.recent(np.array([earlier]), np.array([6] * 6 + [12]), samples=2)
    found = boosting.reweigh(np.ones(2), wrong[:2], 7, 0.1, (samples, float(samples), errors[0]))
    np.testing.assert_allclose(np.append(*found), [alpha, *raised[:2]])


def test_a_head_that_has_weighed_its_samples_goes_on_weighing_them_but_mends_its_lambda():
    (features, labels), paper = blobs(120, 6, spread=2), Ridge(width=40, balance=True)
    *earlier, last = cut(features, labels, 40)
    state, ledger = paper.init(12), {}
    for task in earlier:
        state, _ = dataclasses.replace(paper, ridge=0.01).update(state, *task, ledger)
    mended = dataclasses.replace(paper, procedure="sums")
    state, _ = mended.update(state, *last, ledger)
    assert state.class_mass == 20
    assert state.ridges[-1] == pytest.approx(learn(mended, [(features, labels)])[0].ridges[0], rel=0.05)


def test_single_samples_calibrate_as_a_large_task_does_and_a_class_that_is_still_arriving_does_not_count():
    labels, counts = np.arange(160) % 4, np.full(4, 40)
    scores = 0.4 * np.eye(4)[labels] + 0.25 * np.random.default_rng(0).standard_normal((160, 4))
    whole, parts = calibration.update(calibration.init(), HeldOut(scores, labels), labels, 4), calibration.init()
    for row in np.arange(160)[:, None]:
        parts = calibration.update(parts, HeldOut(scores[row], labels[row]), labels[row], 4, counts)
    sure = [calibration.probabilities(one, scores).max(axis=1).mean() for one in (whole, parts)]
    assert sure[1] == pytest.approx(sure[0], abs=0.05)
    assert calibration.update(parts, HeldOut(scores[:1], labels[:1]), labels[:1], 4, np.array([3, 40, 40, 40])) is parts


@pytest.mark.parametrize("kernels", ["blas", "xla"])
def test_a_few_huge_features_that_move_together_do_not_break_the_solve(kernels):
    """A ViT's residual stream has such features, and their rounding errors outweigh a floor of the mean diagonal."""
    features, labels = blobs(200, 4, dim=2000)
    features[:, :3] = 1000 * (1 + 0.01 * features[:, :1]) * [1, 0.7, 0.3]
    head = Ridge(width=0, ridge=1e-8, kernels=kernels)
    state, _ = learn(head, cut(features, labels, 10))
    assert (head.apply(state, features).argmax(axis=1) == labels).all()


@pytest.mark.parametrize("procedure", ["paper", "sums"])
@pytest.mark.parametrize(("spread", "kernels"), [(0.03, "blas"), (0.003, "blas"), (0.003, "xla")])
def test_samples_that_look_alike_get_the_labels_of_a_float64_solve(spread, kernels, procedure):
    rng, labels = np.random.RandomState(1), np.arange(280) % 4
    offsets = 0.25 * rng.normal(size=(4, 384))[labels] + rng.normal(size=(280, 384))
    features = (rng.normal(size=384) + spread * offsets).astype(np.float32)
    head = Ridge(width=2500, kernels=kernels, procedure=procedure)
    state, _ = learn(head, [(features[:80], labels[:80])])

    z = expand(head, 0, features.astype(np.float64))
    weights = z[:80].T @ np.linalg.solve(z[:80] @ z[:80].T + state.ridges[0] * np.eye(80), np.eye(4)[labels[:80]])
    agreement = head.apply(state, features[80:]).argmax(axis=1) == (z[80:] @ weights).argmax(axis=1)
    assert agreement.mean() >= 0.98
