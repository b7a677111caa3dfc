"""`layup`, `anacp` and `ease` give what their authors' code gave for the same weights, images and random draws."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from boostcl_jax import config, methods
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.runtime.context import Context
from boostcl_jax.training.criteria import Labelled
from boostcl_jax.training.stage import task_classes
from tests import synthetic
from tests.reference import authors

RECORDED = json.loads((Path(__file__).parent / "recorded" / "authors.json").read_text())


@pytest.fixture
def build(backbone):
    def build(name, **more):
        values = {"backbone__normalize": "unit", "adapter__width": 4, "adapter__rank": 4} | more
        return methods.build(config.resolved(config.defaults(name), synthetic.settings(backbone, **values)))

    return build


def predictor(method, tasks):
    """The method after these tasks, with `authors.adapter` in place of each that it would train."""
    method = replace(method, main=replace(method.main, training=None))
    state, context, adapter = learner.init(method), Context(), method.main.encoder.adapter
    for number, (images, labels) in enumerate(tasks):
        main = state.stages["main"]
        learned, params = adapter.propose(np.random.default_rng(0), main.adapter)
        learned = learned if params is None else adapter.commit(learned, authors.adapter(number))
        state = state._replace(stages={"main": main._replace(adapter=learned)})
        state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)
    return Predictor(method, state)


def test_layup_chooses_the_same_lambdas_and_gives_the_same_scores(build):
    ours = predictor(build("layup", layup__blocks=2, adapter__kind="bottleneck"), authors.image_tasks(50))
    np.testing.assert_allclose(ours.state.stages["main"].head.ridges, RECORDED["layup"]["ridges"])
    np.testing.assert_allclose(ours(authors.PROBES).decision.scores, RECORDED["layup"]["scores"], atol=1e-3)


def test_anacps_adapter_gives_the_same_features(build):
    encoder = build("anacp", adapter__kind="linear").main.encoder
    start = encoder.adapter.init(encoder.backbone.vit.architecture, encoder.backbone.params)
    state, first = encoder.adapter.commit(start, authors.linear_adapter()), np.zeros(1, np.int32)
    found = encoder(state, authors.PROBES, first, first, Context())
    np.testing.assert_allclose(found, RECORDED["anacp"]["features"], atol=5e-5)


def test_anacps_head_gives_the_same_scores(build):
    head, ledger = build("anacp", head__width=48, head__ridge=2, anacp__samples=20).main.head, {}
    state = head.init(6)
    for task in authors.feature_tasks():
        state, _ = head.update(state, *task, ledger)
    found = head.apply(state, synthetic.blobs(4, 4, dim=6, seed=2)[0])
    np.testing.assert_allclose(found, RECORDED["anacp"]["scores"], atol=5e-5)


@pytest.mark.parametrize(("key", "others", "frozen"), [("scores", 0.1, 0), ("scores with frozen", 1, 0.5)])
def test_ease_gives_the_same_scores_over_the_sum_of_its_weights(build, key, others, frozen):
    method = build("ease", ease__others=others, ease__frozen=frozen, adapter__kind="bottleneck")
    found = predictor(method, authors.image_tasks(12))(authors.PROBES)
    np.testing.assert_allclose((1 + others + frozen) * found.decision.scores, RECORDED["ease"][key], atol=5e-5)
    assert found.passes == 3 + bool(frozen)


@pytest.mark.parametrize("name", ["layup", "ease"])
def test_training_has_the_same_loss(build, name):
    method, (features, labels, directions) = build(name), authors.cosine_batch()
    criterion, known = method.main.training.criterion, task_classes(3, learner.init(method).stages["main"].memory)
    params = criterion.init(np.random.default_rng(0), 12, len(known.present))
    params["directions"][:3] = directions
    losses = jax.jit(lambda x, seeds: criterion(params, known, Labelled(x, labels, seeds), seeds == 0))
    np.testing.assert_allclose(losses(features, np.zeros(5, np.uint32)), RECORDED[name]["losses"], atol=5e-5)
