"""The sums choose the last tap's weight."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import config, methods
from boostcl_jax.errors import UserError
from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.drift import DriftingDiscriminant, choice
from tests import synthetic

TAP, CLASSES = 40, 4


def samples(telling, size, seed=0):
    """Two taps of noise, in one of which the classes lie apart."""
    labels = np.repeat(np.arange(CLASSES), size)
    features = np.random.default_rng(seed).standard_normal((len(labels), 2, TAP), np.float32)
    features[:, telling] += 0.6 * np.random.default_rng(99).standard_normal((CLASSES, TAP))[labels]
    return features.reshape(len(labels), -1), labels


def head(first, *others):
    return DriftingDiscriminant(Discriminant(width=0, taps=2, shrinkage=4, last_weight=first), others)


def learned(ours, features, labels):
    return ours.update(ours.init(2 * TAP), features, labels, {})


@pytest.mark.parametrize("weights", [(0.1, 10), (10, 0.1), (1, 10, 0.1), (0.1, 10, 1)])
@pytest.mark.parametrize(("telling", "better", "worse"), [(0, 0.1, 10), (1, 10, 0.1)])
def test_the_weight_that_does_better_on_unseen_samples_is_chosen(weights, telling, better, worse):
    (chosen, held_out), (good, expected), (bad, _) = (
        learned(head(*each), *samples(telling, 20)) for each in (weights, [better], [worse])
    )
    unseen, labels = samples(telling, 500, seed=1)
    right = [np.mean(head(1).apply(state, unseen).argmax(axis=1) == labels) for state in (good, bad)]
    assert right[0] > right[1] + 0.03
    np.testing.assert_array_equal(chosen.weights, good.weights)
    np.testing.assert_array_equal(held_out.scores, expected.scores)


def test_the_expected_mistakes_are_those_of_unseen_samples_and_not_of_the_learned(monkeypatch):
    monkeypatch.setattr(choice, "TAILS", 1)  # these samples are normal
    ours, (unseen, labels), expected, counted = head(1).lda, samples(1, 500, seed=50), [], []
    for seed in range(10):
        sums = ours.summed(*samples(1, 10, seed))
        state, found = ours.solve(sums, {}), ours.find_directions(sums)
        scores = ours.apply(state, unseen)
        counted.append((scores > scores[np.arange(len(labels)), labels, None]).sum(axis=1).mean())
        expected.append(np.exp(choice.log_mistakes(found)))
    assert np.mean(expected) == pytest.approx(np.mean(counted), rel=0.25)


def test_the_first_weight_stands_against_one_that_is_only_a_little_better():
    sums = head(1).lda.summed(*samples(1, 20))
    first, near = (head(weight).choose_directions(sums) for weight in (1, 1.05))
    assert choice.log_mistakes(near) < choice.log_mistakes(first)
    np.testing.assert_array_equal(head(1, 1.05).choose_directions(sums).directions, first.directions)


UNTELLING = {
    "one sample a class": [0, 20, 40, 60],
    "under two a class": [0, 1, 20, 21, 40, 41, 60],
    "one class": range(20),
    "copies": [0, 20, 40, 60] * 3,
}


@pytest.mark.parametrize("weights", [(0.1, 10), (10, 0.1)])
@pytest.mark.parametrize("rows", UNTELLING.values(), ids=UNTELLING)
def test_the_first_weight_stands_where_the_sums_cannot_tell(rows, weights):
    features, labels = (array[rows] for array in samples(1, 20))
    chosen, first = (learned(ours, features, labels)[0] for ours in (head(*weights), head(weights[0])))
    np.testing.assert_array_equal(chosen.weights, first.weights)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=CLASSES), st.sampled_from([0, 1e-6, 1, 1e6]), st.booleans())
def test_any_classes_get_the_finite_solution_of_one_of_the_weights(sizes, scale, copies):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    features = np.float32(scale) * samples(1, CLASSES)[0][labels if copies else slice(len(labels))]
    chosen, *plain = (learned(ours, features, labels)[0].weights for ours in (head(4, 16), head(4), head(16)))
    assert np.isfinite(chosen).all()
    assert any(np.array_equal(chosen, weights) for weights in plain)


def test_the_footprint_covers_the_choice_among_many_classes():
    ours, labels = head(4, 16), np.repeat(np.arange(800), 2)
    sums = ours.lda.summed(np.random.default_rng(0).standard_normal((len(labels), 2 * TAP), np.float32), labels)
    tracemalloc.start()
    ours.choose_directions(sums)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert head(4).footprint(2 * TAP, 1, 800).memory < peak < ours.footprint(2 * TAP, 1, 800).memory


@pytest.mark.parametrize("weights", [(0,), (4, -1), (np.nan,), (np.inf,)])
def test_weights_that_mean_nothing_are_refused(weights):
    with pytest.raises(UserError, match="last_weight"):
        learned(head(*weights), *samples(1, 2))


def test_one_pass_chooses_and_lda_does_not(backbone):
    built = (config.resolved(config.defaults(name), synthetic.settings(backbone)) for name in ("one-pass", "lda"))
    drifting, plain = (methods.build(each).main.head for each in built)
    assert (drifting.lda.last_weight, drifting.other_weights, type(plain)) == (4, (16,), Discriminant)
