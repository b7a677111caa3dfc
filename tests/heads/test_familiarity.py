"""A sample of no known class gets an unsure answer, and every sample keeps its label."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from boostcl_jax import BoostedRidgeClassifier, DiscriminantClassifier
from tests.synthetic import blobs

DIM = 64
ESTIMATORS = {
    "lda": lambda: DiscriminantClassifier(width=200),
    "ridge": lambda: BoostedRidgeClassifier(views=1, width=300),
    "boosted": lambda: BoostedRidgeClassifier(views=3, width=200, combine="vote", activation="softplus"),
    "weighed": lambda: BoostedRidgeClassifier(views=1, width=0, balance=True, procedure="paper"),
}
each_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)


@each_estimator
@pytest.mark.parametrize("classes", [2, 3, 30])
def test_foreign_samples_are_unsure_and_known_ones_sure(make, classes):
    head = make().fit(*blobs(10 * classes, classes, DIM, spread=0.5))
    head.partial_fit(*blobs(10 * classes, classes, DIM, spread=0.5, seed=2))
    known, foreign = blobs(200, classes, DIM, spread=0.5, seed=1)[0], 3 * blobs(200, 50, DIM, first=100)[0]
    assert np.mean(head.predict_proba(known).max(axis=1) >= 0.6) >= 0.95
    assert np.mean(head.predict_proba(foreign).max(axis=1) < 0.6) >= (0.95 if classes > 2 else 0.9)


@each_estimator
def test_the_label_is_that_of_the_scores_however_far_a_sample_lies(make):
    head = make().fit(*blobs(100, 5, DIM))

    @given(st.integers(0, 1000), st.floats(-3, 6))
    def check(seed, magnitude):
        samples = 10**magnitude * np.random.RandomState(seed).standard_normal((20, DIM))
        probabilities = head.predict_proba(samples)
        assert (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_array_equal(probabilities[np.arange(20), head.predict(samples)], probabilities.max(axis=1))

    check()


def test_samples_that_all_look_alike_are_still_familiar():
    features, labels = blobs(400, 4, DIM, spread=0.3)
    features = (10 + 0.01 * features).astype(np.float32)
    head = DiscriminantClassifier(width=200).fit(features[:200], labels[:200])
    assert np.mean(head.predict_proba(features[200:]).max(axis=1) >= 0.6) >= 0.95


@pytest.fixture(scope="module")
def cifar(shared):
    with np.load(shared("cifar100-features.npz")) as stored:
        return stored["train_x"].reshape(100, 500, -1), stored["test_x"].reshape(100, 100, -1)


def take(images, sizes, classes=None):
    classes = range(len(sizes)) if classes is None else classes
    labels = np.repeat(classes, [sizes[label] for label in classes])
    return np.vstack([images[label, : sizes[label]] for label in classes]), labels


def overconfidence(head, test, classes):
    features, labels = take(test, [20] * classes)
    return head.predict_proba(features).max(axis=1).mean() - head.score(features, labels)


@pytest.mark.parametrize("sizes", [[2] * 20, [3] * 20, [500] * 2 + [2] * 18, [200] * 10 + [5] * 10])
def test_with_few_or_uneven_images_it_is_not_too_sure(cifar, sizes):
    assert overconfidence(DiscriminantClassifier().fit(*take(cifar[0], sizes)), cifar[1], len(sizes)) <= 0.1


def test_a_ridge_head_that_met_its_largest_classes_last_is_not_too_sure(cifar):
    head, sizes = BoostedRidgeClassifier(views=1, width=400), np.geomspace(200, 3, 100).round().astype(int)
    for first in range(90, -1, -10):
        head.partial_fit(*take(cifar[0], sizes, range(first, first + 10)))
    assert overconfidence(head, cifar[1], 100) <= 0.1


def test_unseen_classes_rank_lower_than_under_the_softmax(cifar, request):
    head, (features, labels) = DiscriminantClassifier().fit(*take(cifar[0], [20] * 10)), take(cifar[1], [20] * 100)
    ours = roc_auc_score(labels < 10, head.predict_proba(features).max(axis=1))
    request.getfixturevalue("undoubting")
    assert ours > roc_auc_score(labels < 10, head.predict_proba(features).max(axis=1)) + 0.01


def test_memory_grows_with_the_classes_and_not_with_their_square_or_the_samples():
    features, labels = np.random.RandomState(0).standard_normal((8000, 16)), np.arange(8000) // 2
    tracemalloc.start()
    DiscriminantClassifier(width=0).fit(features, labels).predict(np.tile(features, (2, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 16_000 * 4000 * 0.7  # all scores at once, in float32


@each_estimator
@pytest.mark.parametrize("factor", [10, 1e12])
def test_a_known_sample_on_another_scale_is_unfamiliar(make, factor):
    features, labels = blobs(100, 5, DIM, spread=0.5)
    assert make().fit(features, labels).predict_proba(factor * features).max() < 0.6
