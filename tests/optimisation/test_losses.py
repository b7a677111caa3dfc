"""Each loss against a calculation by hand or by plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.heads.linear import Alignment, Classifier
from boostcl_jax.optimisation import losses
from boostcl_jax.training import criteria
from boostcl_jax.training.distillation import Distillation, Distilled, Teacher

ROWS = np.random.default_rng(0).standard_normal((7, 4), np.float32)
REAL = np.arange(7) < 6


def cosine(left, right):
    return left @ right / np.linalg.norm(left) / np.linalg.norm(right)


def test_cross_entropy_ignores_other_classes():
    value = losses.cross_entropy(jnp.log(jnp.array([[1.0, 3, 50]])), jnp.array([1]), jnp.array([True, True, False]))
    assert value == pytest.approx(-np.log(3 / 4))


def test_repulsion_by_hand_and_its_gradient_on_large_features():
    means, known = jnp.array([[1.0, 0], [0, 2], [0, 0]]), jnp.array([True, True, False])
    features = jnp.array([[30.0, 40]])
    own, rivals = np.exp(1 / 0.8), np.exp(0.6 / 0.8) + np.exp(0.8 / 0.8)
    assert losses.repulsion(features, means, known, 0.8) == pytest.approx(-np.log(own / (own + rivals)))
    assert losses.repulsion(features, means, known & False, 0.8) == 0
    assert jnp.abs(jax.grad(lambda x: losses.repulsion(x, means, known, 0.8).sum())(features)).max() > 1e-4


def test_hides_regulariser_takes_raw_dot_products():
    rows = ROWS[:6]
    expected = -np.mean([np.log(np.exp(row @ row / 0.8) / np.exp(rows @ row / 0.8).sum()) for row in rows])
    assert losses.spread(ROWS, REAL, 0.8) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("group", [0, 2, 3, 4, 100])
@pytest.mark.parametrize("old", [0, 2])
def test_hides_images_push_only_their_own_group_and_padding_pushes_none(group, old):
    centroids, features, mask = ROWS[5:], np.float32(ROWS / 2), np.arange(7) < 5
    known = criteria.TaskClasses(np.ones(1, bool), Clusters(centroids, centroids, np.arange(2)), np.arange(2) < old)
    criterion = criteria.Spread(weight=1.0, group=group)
    head = criterion.init(np.random.default_rng(0), ROWS.shape[1], 1)  # with one class, cross-entropy is zero

    def each(features):
        return criterion(head, known, criteria.Labelled(features, np.zeros(7, int), jnp.zeros(7, np.uint32)), mask)

    groups = np.split(features[:5], range(group, 5, group) if group else [])
    rows = [np.vstack([centroids[:old], images]) for images in groups for _ in images]
    expected = [-log_softmax(one @ one.T / 0.8, axis=1).diagonal().mean() for one in rows]
    ours, pull_back = jax.vjp(each, features)
    np.testing.assert_allclose(ours[:5], expected, atol=1e-5)
    gradient = pull_back(np.float32(mask))[0]
    assert np.isfinite(gradient).all() and not gradient[5:].any()


def test_cpps_loss_leaves_the_own_class_out_of_the_denominator():
    labels, terms = np.array([0, 0, 0, 1, 1, 2, 2]), []
    for anchor in range(5):  # row 5 has no other real row in its class
        logits = np.array([cosine(ROWS[anchor], row) / 0.6 for row in ROWS[:6]])
        same = labels[:6] == labels[anchor]
        terms.append(np.log(np.exp(logits[~same]).sum()) - logits[same & (np.arange(6) != anchor)].mean())
    assert losses.prototype_contrast(ROWS, labels, REAL, 0.6) == pytest.approx(np.mean(terms), rel=1e-4)


def test_an_experts_head_starts_at_the_class_means():
    features, labels = np.random.default_rng(0).standard_normal((6, 4), np.float32), np.array([7, 9, 7, 9, 9, 8])
    criterion, present = criteria.FromMeans(scale=3.0), np.arange(8) < 3
    directions = criterion.start(criterion.init(None, 4, 8), features.__getitem__, labels)
    ours = criterion(
        directions, criteria.TaskClasses(present, None, None), criteria.Labelled(features, labels - 7, None), None
    )
    means = np.stack([features[[0, 2]].mean(0), features[5], features[[1, 3, 4]].mean(0)])
    logits = 3 * features @ means.T / np.outer(np.linalg.norm(features, axis=1), np.linalg.norm(means, axis=1))
    np.testing.assert_allclose(ours, np.log(np.exp(logits).sum(1)) - logits[range(6), labels - 7], atol=1e-5)


def test_ranpacs_first_task_trains_through_scaled_cosines():
    params, known = {"directions": ROWS[:3], "scale": 2.5}, criteria.TaskClasses(np.arange(3) < 2, None, None)
    value = criteria.CosineCrossEntropy()(params, known, criteria.Labelled(ROWS[3:4], np.array([1]), None), None)
    assert value == pytest.approx(-log_softmax([2.5 * cosine(ROWS[3], row) for row in ROWS[:2]])[1], rel=1e-4)


def test_slca_divides_logits_by_their_mean_norm_over_tasks():
    head = Classifier({"kernel": np.eye(4, dtype=np.float32), "bias": np.zeros(4, np.float32)})
    blocks = np.equal.outer([0, 0, 0, 1], np.arange(3))  # the third task is padding
    value, _ = Alignment(0.1).score({"head": head}, blocks, (np.array([[1.0, 2, 2, 5]]), np.array([1])), None)
    assert value == pytest.approx(-log_softmax(np.array([1, 2, 2, 5]) / (0.1 * (3 + 5) / 2))[1], rel=1e-4)


def test_self_distillation_is_the_mean_over_pairs_of_different_views():
    student, teacher = ROWS[:5] / 10, ROWS[5:] / 10
    pairs = [-softmax(teacher[t] / 0.04) @ log_softmax(student[s] / 0.1) for t in range(2) for s in range(5) if s != t]
    assert losses.self_distillation(student[None], teacher[None]) == pytest.approx(np.mean(pairs), rel=1e-4)
    assert not jax.grad(lambda t: losses.self_distillation(student[None], t).sum())(teacher[None]).any()


@pytest.mark.parametrize(("done", "momentum"), [(0.0, 0.9), (0.5, 0.95), (1.0, 1.0)])
def test_the_teacher_and_its_centre_are_moving_averages(done, momentum):
    objective = Distilled(None, None, None, Distillation(momentum=0.9), warmup=0.0)
    params = {"head": Classifier(None, 3.0), "projector": 5.0, "teacher": Teacher((1.0, 1.0), 2.0, 0.0)}
    teacher = objective.follow(params, 12.0, done)["teacher"]
    assert teacher.network == pytest.approx([momentum + (1 - momentum) * student for student in (3, 5)])
    assert teacher.centre == pytest.approx(3.0)
