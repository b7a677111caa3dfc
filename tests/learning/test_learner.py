from collections import Counter

import jax
import numpy as np
import pytest

from boostcl_jax import UserError, config, methods
from boostcl_jax.adapters.experts import MEAN
from boostcl_jax.adapters.task_prompts import SLOTS, TaskPrompts
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.diagnostics import budget
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads import calibration
from boostcl_jax.heads.linear import Linear
from boostcl_jax.heads.ridge.head import Ridge
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner, policies
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime.context import Context
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows import train as benchmark
from tests import synthetic


def settings(backbone, dataset, name="boostcl", **more):
    more = {"data__source": str(dataset), "data__num_tasks": 3, "head__views": 3, **more}
    return config.resolved(config.defaults(name), synthetic.settings(backbone, **more))


def test_old_prompts_are_bit_identical_after_a_new_task(backbone, dataset, tmp_path):
    benchmark.train(settings(backbone, dataset), str(tmp_path))
    one, two, three = (Store(tmp_path).state(task)["stages.main.adapter.prompts"] for task in (1, 2, 3))
    assert one[0].tobytes() == two[0].tobytes() == three[0].tobytes()
    assert two[1].tobytes() == three[1].tobytes()
    assert np.abs(three[2] - three[1]).max() > 0.01


@pytest.fixture
def passes(monkeypatch):
    """Counts each (adapter, images, row, task) that is encoded."""
    counts, encode = Counter(), Encoder.__call__

    def counting(self, state, images, rows, tasks, *more):
        counts.update(
            (type(self.adapter), np.asarray(images[row]).tobytes(), task) for row, task in zip(rows, tasks, strict=True)
        )
        return encode(self, state, images, rows, tasks, *more)

    monkeypatch.setattr(Encoder, "__call__", counting)
    return counts


def test_more_images_of_a_known_class_go_under_its_own_prompt(backbone, dataset, passes):
    method, context = methods.build(settings(backbone, dataset)), Context()
    state = learner.init(method)
    for number, labels in enumerate([[0, 1], [2, 3], [0, 3, 4, 5]]):
        passes.clear()
        images = [synthetic.image(label, number) for label in labels]
        state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)
    assert [task for kind, _, task in passes if kind is TaskPrompts] == [0, 1, 2, 2]


def test_one_pass_watches_a_task_only_if_that_moves_what_it_knows(backbone, dataset, passes):
    method, context = methods.build(settings(backbone, dataset, "one-pass")), Context()
    state, counts = learner.init(method), []
    for number, labels in enumerate([[0, 1], [2, 3], [4, 4], [0, 1]]):
        passes.clear()
        images = [synthetic.image(label, 2 * number + row) for row, label in enumerate(labels)]
        state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)
        counts.append(passes.total() / 2)
    assert counts == [2, 4, 1, 1]  # training starts from class means, which takes a pass too
    assert Predictor(method, state)(images).passes == 1


def learned_plus(backbone, dataset, tasks):
    method, context = methods.build(settings(backbone, dataset, "boostcl-plus")), Context()
    states = [learner.init(method)]
    for number, labels in enumerate(tasks):
        images = [synthetic.image(label, 100 * number + row) for row, label in enumerate(labels)]
        states.append(learner.learn_task(method, states[-1], ImageSet(images, labels), context)[0])
    return method, states[1:]


def test_plus_answers_with_the_first_expert_the_mean_and_the_picked_one(backbone, dataset):
    method, (*_, state) = learned_plus(backbone, dataset, [[0, 1] * 6, [2, 3] * 3, [4] * 4, [0] * 2])
    experts, images = state.stages["main"].adapter, [synthetic.image(label, 900) for label in range(5)]
    assert experts.images.tolist() == [12, 6, 0]  # a lone class trains nothing, and known ones add no expert

    def scores(name, tasks):
        features = method.main.encoder(experts, images, np.arange(5), np.broadcast_to(tasks, 5), Context())
        return method.main.head.apply(state.stages[name].head, features)

    two = scores("first", 0) + scores("shared", MEAN)
    tasks, prediction = state.owners[two.argmax(axis=1)], Predictor(method, state)(images, Context())
    np.testing.assert_allclose(prediction.decision.scores, (two + scores("main", tasks)) / 3, atol=1e-5)
    assert 2 < prediction.passes == 2 + np.mean(tasks > 0) < 3


def test_plus_takes_one_pass_after_one_task_and_never_reuses_an_older_mean(backbone, dataset):
    method, states = learned_plus(backbone, dataset, [[0, 1] * 6, [2, 3] * 6, [4, 5] * 6])
    images, cache = [synthetic.image(label, 900) for label in range(6)], {}
    carried = [Predictor(method, state)(images, Context(), cache) for state in states]
    assert carried[0].passes == 1
    fresh = Predictor(method, states[-1])(images, Context())
    np.testing.assert_allclose(carried[-1].decision.scores, fresh.decision.scores, atol=1e-5)


def test_the_three_heads_of_plus_share_one_pass_in_the_first_task(backbone, dataset, passes):
    learned_plus(backbone, dataset, [[0, 1] * 6])
    assert passes.total() == 2 * 12  # training starts from class means, which takes the other


def second_task_of_plus(backbone, dataset):
    method, (state,) = learned_plus(backbone, dataset, [[0, 1] * 6])
    labels = np.array([2, 3] * 6)
    return method, state, ImageSet([synthetic.image(label, row, noise=150) for row, label in enumerate(labels)], labels)


def test_each_head_of_plus_learns_through_its_own_expert_and_their_mean_is_calibrated(backbone, dataset, monkeypatch):
    method, before, data = second_task_of_plus(backbone, dataset)
    updates, update = {}, Ridge.update

    def recording(self, state, features, *more):
        result = update(self, state, features, *more)
        updates[list(method.stages)[len(updates)]] = features, result[1].scores
        return result

    monkeypatch.setattr(Ridge, "update", recording)
    after, held_out = learner.learn_task(method, before, data, Context())
    for name, task in {"first": 0, "main": 1, "shared": MEAN}.items():
        expected = method.main.encoder(
            after.stages["main"].adapter, data.images, np.arange(12), np.full(12, task), Context()
        )
        assert [np.allclose(features, expected) for features, _ in updates.values()] == [
            other == name for other in updates
        ]
    np.testing.assert_allclose(held_out.scores, sum(scores for _, scores in updates.values()) / 3, atol=1e-6)
    expected = calibration.update(before.stages["main"].calibration, held_out, data.labels, 2)
    np.testing.assert_equal(after.stages["main"].calibration, expected)


def test_an_expert_trains_against_directions_that_start_at_the_class_means(backbone, dataset, monkeypatch):
    method, before, data = second_task_of_plus(backbone, dataset)
    starts = []
    monkeypatch.setattr(loop, "fit", lambda objective, params, *more: starts.append(params["head"]) or params)
    learner.learn_task(method, before, data, Context())
    features = method.main.encoder(
        before.stages["main"].adapter, data.images, np.arange(12), np.zeros(12, np.int32), Context()
    )
    means = features.reshape(6, 2, -1).mean(axis=0)
    np.testing.assert_allclose(starts[0][:2], means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)


def test_the_budget_of_plus_grows_by_an_expert_a_task(backbone, dataset):
    method = methods.build(settings(backbone, dataset, "boostcl-plus"))
    expert = sum(leaf.nbytes for leaf in jax.tree.leaves(learner.init(method).stages["main"].adapter))
    one, five = (budget.estimate(method, samples=10, classes=10, tasks=tasks).state for tasks in (1, 5))
    assert five - one == pytest.approx(4 * expert, rel=1e-3)


def test_plus_refuses_a_second_backbone(backbone, dataset):
    with pytest.raises(UserError, match="takes no first_backbone"):
        methods.build(settings(backbone, dataset, "boostcl-plus", first_backbone__image_size=24))


def test_a_run_repeats_no_pass_and_compiles_the_vit_once_for_each_use(backbone, tmp_path, monkeypatch):
    seen, traces, encode, features = Counter(), [], Encoder.encode, ViT.features

    def counting(self, state, inputs, count, layout):
        seen.update(
            (self.adapter, pixels.tobytes(), task)
            for pixels, task in zip(inputs.pixels[:count], inputs.tasks, strict=False)
        )
        return encode(self, state, inputs, count, layout)

    monkeypatch.setattr(Encoder, "encode", counting)
    monkeypatch.setattr(ViT, "features", lambda *a, **k: traces.append(len(a[2])) or features(*a, **k))
    noisy = synthetic.write_benchmark(tmp_path / "data", classes=9, noise=150)
    synthetic.write_classes(noisy / "train", [4], count=20)  # tasks differ in every size
    results = benchmark.train(
        settings(backbone, noisy, data__num_tasks=4, backbone__image_size=12), str(tmp_path / "run")
    )
    assert results["passes"] > 2, "some images must be routed again"
    assert max(seen.values()) == 1
    assert traces[0] == 1  # the memory check outlines one image's pass, and compiles nothing
    assert len(traces[1:]) == 3  # frozen, prompted, and the training step


def test_one_boosted_view_is_ridge(backbone, dataset, tmp_path):
    for name in ("ridge", "ridge+boost"):
        benchmark.train(settings(backbone, dataset, name, head__views=1), str(tmp_path / name))
    np.testing.assert_equal(Store(tmp_path / "ridge").state(3), Store(tmp_path / "ridge+boost").state(3))


QUICK = {"replay__epochs": 3, "distill__outputs": 64, "distill__hidden": 32}


@pytest.mark.parametrize(
    ("name", "least", "shapes"),
    [
        ("boostcl", 80, {"first.head.weights": (1, 16, 6), "main.head.weights": (3, 32, 6)}),
        ("hide-sdl", 50, {"first.head.classifier.trunk.scale": (16,)}),
        ("dualprompt", 50, {"main.adapter.keys": (SLOTS, 16)}),
    ],
)
def test_the_first_stage_may_have_another_backbone(backbone, dataset, tmp_path, name, least, shapes):
    other = synthetic.write_backbone(tmp_path / "other", synthetic.backbone_tensors(seed=1, dim=16, patch=8, grid=2))
    more = QUICK | {"first_backbone__name": str(other), "first_backbone__image_size": 24, "head__width": 0}
    results = benchmark.train(settings(backbone, dataset, name, **more), str(tmp_path / "run"))
    assert results["faa"] > least  # chance is 17
    state = Store(tmp_path / "run").state(3)
    assert {array: state[f"stages.{array}"].shape for array in shapes} == shapes


def test_the_threshold_weighs_unlearned_images_and_replayed_classes_equally(backbone, dataset, monkeypatch):
    method, context = methods.build(settings(backbone, dataset, "hide", routing__filter="train", **QUICK)), Context()
    state, updates, update = learner.init(method), [], Linear.update

    def recording(self, state, features, *more):
        updates.append((features, *update(self, state, features, *more)))
        return updates[-1][1:]

    monkeypatch.setattr(Linear, "update", recording)
    for labels in (np.repeat([0, 1], 20), np.repeat([2, 3], [20, 40])):
        images = [synthetic.image(label, row, noise=90) for row, label in enumerate(labels)]
        state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)

    learned, head, estimate = updates[-2]  # the second task's first stage
    features = method.first.encoder(None, images, np.arange(60), np.ones(60, np.int32), context)
    unseen = np.abs(features[:, None] - learned).max(axis=2).min(axis=1) > 1e-4
    assert np.bincount(labels[unseen]).tolist() == [0, 0, 2, 4]
    scores = [estimate.scores[estimate.labels == label] for label in (0, 1)]
    scores += [method.first.head.apply(head, features[unseen & (labels == label)]) for label in (2, 3)]
    mean = np.mean([rows.max(axis=1).mean() for rows in scores])
    assert state.threshold == pytest.approx(policies.threshold(np.full(sum(map(len, scores)), mean)), abs=1e-5)


@pytest.mark.parametrize("name", ["ncm", "cpp", "l2p"])
def test_a_method_that_cannot_filter_refuses_to(backbone, dataset, name):
    with pytest.raises(UserError, match=f"{name} has no first stage that could answer alone"):
        methods.build(settings(backbone, dataset, name, routing__filter="test"))
