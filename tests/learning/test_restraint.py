"""A later task moves one-pass's features only as far as its head can follow."""

import jax
import numpy as np
import pytest

from boostcl_jax import UserError, config, methods
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.heads.drift.step import measure_drift
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import drift, learner
from boostcl_jax.runtime.context import Context
from tests import synthetic

LABELS = np.repeat([2, 3, 4], 6)
IMAGES = [synthetic.image(label, row, noise=150) for row, label in enumerate(LABELS)]


def second_task(backbone, max_drift):
    """The adapter's states before and after it, and how far its own images have moved."""
    overrides = synthetic.settings(backbone, one_pass__max_drift=max_drift)
    method = methods.build(config.resolved(config.defaults("one-pass"), overrides))
    first = ImageSet([synthetic.image(row % 2, row, noise=150) for row in range(8)], np.arange(8) % 2)
    states, context, encoder = [learner.init(method)], Context(), method.main.encoder
    for data in (first, ImageSet(IMAGES, LABELS)):
        states.append(learner.learn_task(method, states[-1], data, context)[0])
    old, new = (state.stages["main"].adapter for state in states[1:])
    before, after = (encoder(state, IMAGES, np.arange(18), np.ones(18, np.int32), context) for state in (old, new))
    return old, new, measure_drift(after - before, before, LABELS, encoder.backbone.dim)


def flat(tree):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def test_a_step_is_shortened_to_the_limit_and_the_trained_copy_keeps_all_of_it(backbone):
    old, free, moved = second_task(backbone, 1e9)
    whole = flat(free.params) - flat(old.params)
    np.testing.assert_allclose(whole, 18 / 26 * (flat(free.memory.params) - flat(old.params)), atol=1e-7)
    assert moved > 1e-3
    for share in (0, 0.25):
        _, held, less = second_task(backbone, float(share * moved / np.sqrt(3)))
        np.testing.assert_allclose(flat(held.params) - flat(old.params), share * whole, atol=1e-6)
        np.testing.assert_array_equal(flat(held.memory), flat(free.memory))
        assert less == pytest.approx(share * moved, rel=0.2)


def test_small_tasks_stop_moving_the_features_when_their_budget_is_spent_and_a_larger_one_goes_on(
    backbone, monkeypatch
):
    monkeypatch.setattr(drift, "FULL_MOVES", 4)
    limit = 1e-3
    overrides = synthetic.settings(backbone, one_pass__max_drift=limit)
    method = methods.build(config.resolved(config.defaults("one-pass"), overrides))
    state, context, adapters, spent = learner.init(method), Context(), [], []
    for classes in [*np.arange(20).reshape(10, 2), np.arange(20, 26)]:
        labels = np.repeat(classes, 4)
        images = [synthetic.image(label, row, noise=150) for row, label in enumerate(labels)]
        state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)
        adapters.append(flat(state.stages["main"].adapter.params))
        spent.append(state.stages["main"].head.memory.blur.max(initial=0))
    assert spent[9] == pytest.approx(drift.FULL_MOVES * 2 * limit**2, rel=0.1)
    moves = np.linalg.norm(np.diff(adapters, axis=0), axis=1)
    assert moves[8] < 0.05 * min(*moves[:3], moves[9])


def test_a_step_that_is_slight_beside_the_earlier_ones_is_not_taken(backbone):
    overrides = synthetic.settings(backbone, one_pass__max_drift=1000.0)
    method = methods.build(config.resolved(config.defaults("one-pass"), overrides))

    def learn(state, classes, context):
        labels = np.repeat(classes, 4)
        images = [synthetic.image(label, row, noise=150) for row, label in enumerate(labels)]
        return learner.learn_task(method, state, ImageSet(images, labels), context)[0]

    for spent, moves in [(0, True), (1e4, False)]:
        first = learn(learner.init(method), [0, 1], context := Context())
        main = first.stages["main"]
        head = main.head._replace(memory=main.head.memory._replace(blur=np.full(2, spent, np.float32)))
        second = learn(first._replace(stages={"main": main._replace(head=head)}), [2, 3], context)
        assert (flat(second.stages["main"].adapter.params) != flat(main.adapter.params)).any() == moves


def test_an_adapter_moves_only_its_weights_part_of_the_way():
    old, new = (np.zeros(2), np.array(1), np.zeros((1, 2))), (np.full(2, 4.0), np.array(2), np.ones((2, 2)))
    assert [array.tolist() for array in Frozen().between(old, new, 0.25)] == [[1, 1], 2, [[1, 1], [1, 1]]]


def test_a_negative_limit_is_refused(backbone):
    with pytest.raises(UserError, match=r"max_drift is -0\.1"):
        second_task(backbone, -0.1)


def test_a_plain_discriminant_follows_the_drift_of_its_stage(backbone):
    main = methods.build(config.resolved(config.defaults("one-pass"), synthetic.settings(backbone))).main
    assert methods.Stage(main.encoder, main.head.lda, main.training, drifts=True).follows
    assert methods.Stage(main.encoder, main.head.lda, main.training).head is main.head.lda
