import dataclasses
import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.heads import kernels
from boostcl_jax.heads.discriminant import Discriminant, confidence, head, solution
from boostcl_jax.runtime.hosts import Hosts
from tests.synthetic import blobs

HEAD = Discriminant(width=20, taps=2, seed=3)
PROBES = blobs(40, 6, seed=9)[0]


def expand(features):
    u = np.random.RandomState([HEAD.seed, 0]).standard_normal((6, HEAD.width))
    return np.hstack([features, np.maximum(features[:, 6:] @ u, 0)])


def scatter_and_means(z, labels):
    means = np.stack([z[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    return (z - means[labels]).T @ (z - means[labels]), means


def dense_scores(z, labels, penalty, probes):
    scatter, means = scatter_and_means(z, labels)
    offsets = means - means.mean(axis=0)
    directions = np.linalg.solve(scatter + np.diag(penalty), offsets.T)
    return (probes - means.mean(axis=0)) @ directions / np.sqrt(np.diag(offsets @ directions))


def answers(sums):
    return softmax(HEAD.apply(HEAD.solve(sums, {}), PROBES), axis=1)


@pytest.mark.parametrize("algebra", ["blas", "xla"])
def test_scores_and_held_out_scores_equal_float64_solves_with_and_without_each_sample(algebra):
    ours, (features, labels) = dataclasses.replace(HEAD, kernels=algebra), blobs(30, 4, spread=2)
    state, held_out = ours.update(ours.init(12), features, labels, {})
    sums = ours.summed(features, labels)
    found = ours.find_directions(sums)
    curve = confidence.calibrate(confidence.expect(found))
    z, rows = expand(features), np.arange(30)
    expected = dense_scores(z, labels, found.penalty, expand(PROBES))
    np.testing.assert_allclose(ours.apply(state, PROBES), curve(expected), atol=1e-3)
    left_out = [dense_scores(z[rows != row], labels[rows != row], found.penalty, z[row]) for row in rows]
    np.testing.assert_allclose(held_out.scores, curve(np.array(left_out)), atol=1e-3)
    assert ours.probes(labels).tolist() == rows.tolist()


@pytest.mark.parametrize("sketch", [256, 24], ids=["exact", "estimated"])
def test_the_fitted_degrees_of_freedom_are_the_trace(monkeypatch, sketch):
    monkeypatch.setattr(solution, "SKETCH", sketch)
    features, labels = blobs(60, 4)
    found = HEAD.find_directions(HEAD.summed(features, labels))
    scatter, _ = scatter_and_means(expand(features), labels)
    trace = np.trace(np.linalg.solve(scatter + np.diag(found.penalty), scatter))
    assert found.effective_dimension == pytest.approx(trace, rel=1e-4 if sketch > 32 else 0.1)


@given(st.permutations(range(36)), st.lists(st.integers(1, 35), max_size=5, unique=True), st.sampled_from([0, 1000]))
def test_order_split_merging_and_forgetting_do_not_matter(order, cuts, offset):
    (features, labels), (strays, stray_labels) = blobs(36, 6), blobs(9, 8, spread=3, seed=1)
    features, strays, probes = features + offset, strays + offset, PROBES + offset
    pieces = [HEAD.summed(features[rows], labels[rows]) for rows in np.split(order, sorted(cuts))]
    pieces.insert(len(pieces) // 2, mistake := HEAD.summed(strays, stray_labels))
    corrected = HEAD.subtract(functools.reduce(HEAD.add, pieces), mistake)
    assert corrected.counts.tolist() == [6] * 6 + [0, 0]
    ours, theirs = HEAD.relabel(corrected, np.array([0, 1, 2, 3, 4, 5, -1, -1])), HEAD.summed(features, labels)
    ours, theirs = (softmax(HEAD.apply(HEAD.solve(sums, {}), probes), axis=1) for sums in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@given(st.integers(1, 29))
def test_coordinates_that_varied_only_in_forgotten_samples_are_as_if_they_never_had(cut):
    (features, labels), (strays, stray_labels) = blobs(36, 6), blobs(30, 6, seed=1)
    features[:, :3] = 0  # as a random feature is that no image sets off
    kept = HEAD.summed(features, labels)
    corrected = HEAD.add(kept, HEAD.summed(strays, stray_labels))
    for rows in np.split(np.arange(30), [cut]):
        corrected = HEAD.subtract(corrected, HEAD.summed(strays[rows], stray_labels[rows]))
    np.testing.assert_allclose(HEAD.find_directions(corrected).penalty, HEAD.find_directions(kept).penalty, rtol=2e-4)


def test_tasks_through_a_ledger_and_in_chunks_equal_one_task(monkeypatch):
    features, labels = blobs(60, 6)
    expected, state, ledger = answers(HEAD.summed(features, labels)), HEAD.init(12), {}
    monkeypatch.setattr(head, "CHUNK", 7)
    for rows in np.split(np.argsort(labels, kind="stable"), [1, 2, 25]):
        state, held_out = HEAD.update(state, features[rows], labels[rows], ledger)
        assert held_out.scores.shape == (len(rows), labels[rows].max() + 1)
    np.testing.assert_allclose(softmax(HEAD.apply(state, PROBES), axis=1), expected, atol=1e-4)
    np.testing.assert_allclose(answers(HEAD.recall(state, ledger)), expected, atol=1e-4)


@given(st.lists(st.integers(0, 3), min_size=6, max_size=6))
def test_joined_classes_are_as_if_they_had_always_been_one(joined):
    (features, labels), joined = blobs(40, 6), np.unique(joined, return_inverse=True)[1]
    found = answers(HEAD.relabel(HEAD.summed(features, labels), joined))
    np.testing.assert_allclose(found, answers(HEAD.summed(features, joined[labels])), atol=1e-4)


def test_a_dropped_class_leaves_only_its_scatter_and_its_degrees_of_freedom():
    features, labels = blobs(40, 4)
    whole, ledger = HEAD.summed(features, labels), {}
    rest = HEAD.recall(HEAD.solve(HEAD.relabel(whole, np.array([0, -1, 1, 2])), ledger), ledger)
    np.testing.assert_allclose(rest.totals, whole.totals[[0, 2, 3]], rtol=1e-6)
    scatter, _ = scatter_and_means(expand(features), labels)
    np.testing.assert_allclose(kernels.unpack(rest.scatter, 32), np.tril(scatter), atol=1e-3)
    assert (rest.counts.tolist(), rest.freedom) == ([10, 10, 10], 36)


@pytest.mark.parametrize("copies", [1, 3])
def test_one_image_in_every_class_is_told_apart_also_in_copies_and_after_forgetting(copies):
    (features, labels), (more, more_labels) = blobs(6, 6, spread=0), blobs(60, 6, seed=1)
    alone = HEAD.summed(np.tile(features, (copies, 1)), np.tile(labels, copies))
    other = HEAD.summed(more, more_labels)
    np.testing.assert_allclose(answers(HEAD.subtract(HEAD.add(alone, other), other)), answers(alone), atol=0.01)
    assert HEAD.apply(HEAD.solve(alone, {}), features).argmax(axis=1).tolist() == labels.tolist()
    assert answers(alone).max(axis=1).mean() < 0.99


@given(st.integers(1, 9), st.integers(1, 3), st.sampled_from([0, 1e-6, 1, 1e6]), st.sampled_from([0, 0.25]))
def test_constant_features_give_even_odds(samples, classes, scale, shrinkage):
    ours, features = dataclasses.replace(HEAD, shrinkage=shrinkage), np.full((samples, 12), scale, np.float32)
    state, held_out = ours.update(ours.init(12), features, np.arange(samples) % classes, {})
    assert np.isfinite(held_out.scores).all()
    np.testing.assert_allclose(ours.apply(state, features), 0, atol=0.1)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_scale_of_the_features_does_not_matter(scale):
    features, labels = blobs(40, 6)
    state = HEAD.solve(HEAD.summed(scale * features, labels), {})
    found = softmax(HEAD.apply(state, scale * PROBES), axis=1)
    np.testing.assert_allclose(found, answers(HEAD.summed(features, labels)), atol=1e-4)


def test_thousands_of_classes():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2000
    features = (rng.standard_normal((2000, 24))[labels] + 0.1 * rng.standard_normal((4000, 24))).astype(np.float32)
    _, held_out = HEAD.update(HEAD.init(24), features, labels, {})
    assert np.mean(held_out.scores.argmax(axis=1) == labels) > 0.99


def test_swapped_labels_are_the_least_probable(shared):
    with np.load(shared("cifar100-features.npz")) as stored:
        features, labels = stored["train_x"][:5000:5], stored["train_y"][:5000:5]
    swapped, ours = np.arange(0, 1000, 33)[:30], Discriminant(width=200)
    labels[swapped] = (labels[swapped] + np.random.default_rng(0).integers(1, 10, 30)) % 10
    _, held_out = ours.update(ours.init(384), features, labels, {})
    doubted = np.argsort(softmax(held_out.scores, axis=1)[np.arange(1000), labels])[:60]
    assert np.isin(swapped, doubted).mean() >= 0.8


def test_only_the_leading_host_touches_the_ledger_and_the_others_get_its_solution():
    sent = []

    class Wire(Hosts):
        def broadcast(self, tree, source=0):
            return sent.append(tree) or tree if self.leads else sent.pop(0)

    leader, follower = (dataclasses.replace(HEAD, hosts=Wire(index, 2)) for index in range(2))
    states, ledger = [HEAD.init(12)] * 2, {}
    for task in (blobs(20, 2), blobs(20, 3, first=1)):
        ours, theirs = leader.update(states[0], *task, ledger), follower.update(states[1], *task, None)
        np.testing.assert_equal(ours, theirs)
        states = [ours[0], theirs[0]]
    assert list(ledger) == [0]
    assert states[1].weights.any()


def test_bad_features_and_another_seed_are_errors():
    features, labels = blobs(30, 3)
    for factor, classes in [(np.nan, labels), (1e25, labels), (np.nan, 0 * labels)]:
        with pytest.raises(NumericalError, match="NaN, or too large"):
            HEAD.update(HEAD.init(12), features * factor, classes, {})
    with pytest.raises(UserError, match="projections"):
        dataclasses.replace(HEAD, seed=1).apply(HEAD.solve(HEAD.summed(features, labels), {}), features)


@pytest.mark.parametrize(("samples", "classes"), [(800, 100), (8000, 1000)])
def test_the_footprint_covers_the_peak_of_learning(samples, classes):
    head, (features, labels) = Discriminant(width=200, kernels="blas"), blobs(samples, classes, dim=96)
    head.update(head.init(96), features[:10], labels[:10], {})  # so that imports do not count
    tracemalloc.start()
    head.update(head.init(96), features, labels, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < head.footprint(96, samples, classes).memory < 4 * peak
