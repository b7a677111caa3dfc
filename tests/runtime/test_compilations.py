"""Later tasks of other sizes reuse the programs of the first."""

import jax
import numpy as np
import pytest

from boostcl_jax import train
from boostcl_jax.heads import clusters, tiling
from boostcl_jax.heads.contrastive import ContrastiveProjection
from boostcl_jax.heads.discriminant.head import Discriminant
from boostcl_jax.heads.ridge.head import Ridge
from boostcl_jax.workflows import train as benchmark
from tests import synthetic

CLASSES = [10, 5, 14, 9, 12, 3, 16, 7, 13, 11]
SAMPLES = [40, 25, 70, 33, 110, 21, 66, 50, 88, 64]
OTHERS = ["hide", "l2p", "coda", "cpp", "slca", "ranpac", "lda", "layup", "anacp", "ease", "one-pass"]
slow = pytest.mark.slow


@pytest.fixture
def compiled():
    """The name of each program that goes to XLA. JAX reports those that its persistent cache holds too."""
    names = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.clear_caches()  # or another test's programs would serve
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def ridge(**settings):
    return Ridge(views=2, width=80, kernels="xla", combine="vote", **settings)


@pytest.mark.parametrize(
    ("head", "compiling"),
    [
        # Task 3 is the first with several tiles, and task 5 the first that has lambda chosen in the primal.
        (ridge(procedure="paper", schedule="batched"), [1, 3, 5]),
        pytest.param(ridge(procedure="paper", schedule="sequential"), [1, 3, 5], marks=slow),
        pytest.param(ridge(procedure="sums", schedule="batched"), [1, 3], marks=slow),
        pytest.param(ridge(procedure="sums", schedule="sequential"), [1], marks=slow),
        (Discriminant(width=20, kernels="xla"), [1]),
        (ContrastiveProjection(views=2, width=20, samples=2, kernels="xla"), [1]),
    ],
)
def test_a_head_learns_and_scores_ten_unequal_tasks(compiled, monkeypatch, head, compiling):
    monkeypatch.setattr(tiling, "ROWS", 52)
    state, ledger, known, found = head.init(12), {}, 0, {}
    for task, (samples, classes) in enumerate(zip(SAMPLES, CLASSES, strict=True), start=1):
        compiled.clear()
        state, _ = head.update(state, *synthetic.blobs(samples, classes, first=known), ledger)
        known += classes
        head.apply(state, synthetic.blobs(7 * known, known)[0])
        found |= {task: list(compiled)} if compiled else {}
    assert list(found) == compiling, found


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Ten sources, which are one task each."""
    root, labels = tmp_path_factory.mktemp("uneven"), np.split(np.arange(100), np.cumsum(CLASSES)[:-1])
    for task, own in enumerate(labels):
        synthetic.write_classes(root / str(task) / "train", own.tolist(), count=3 + task % 3)
        synthetic.write_classes(root / str(task) / "test", own.tolist(), count=1, first=1000)
    return ",".join(str(root / str(task)) for task in range(10))


@pytest.fixture
def run(compiled, tmp_path, monkeypatch):
    """Trains a method on ten tasks, and returns the programs of each task and of each test that compiles any."""
    backbone = synthetic.write_backbone(tmp_path / "backbone", synthetic.backbone_tensors(depth=1), depth=1)
    commit_task, test, by_task, by_test = benchmark.commit_task, benchmark._test, [], []

    def counted(function, into):
        def call(*arguments, **more):
            before, result = len(compiled), function(*arguments, **more)
            into.append(compiled[before:])
            return result

        return call

    monkeypatch.setattr(benchmark, "commit_task", counted(commit_task, by_task))
    monkeypatch.setattr(benchmark, "_test", counted(test, by_test))
    quick = {"train__epochs": 1, "replay__epochs": 1, "head__views": 2, "head__kernels": "xla"}

    def trained(method, **more):
        train(f"folder:{method}", tmp_path / "run", overrides=synthetic.settings(backbone, **quick, **more))
        assert len(by_task) == len(by_test) == 10
        return [{task: names for task, names in enumerate(found, start=1) if names} for found in (by_task, by_test)]

    return trained


@pytest.mark.parametrize(
    "method",
    ["boostcl", *(pytest.param(name, marks=slow) for name in OTHERS)],
)
def test_a_whole_run_of_ten_unequal_tasks(run, uneven, method):
    by_task, by_test = run(method, data__source=uneven, replay__clusters=1)
    assert list(by_task) == ([1, 2] if method in ("hide", "slca") else [1]), by_task  # their replay starts in task 2
    assert not by_test.keys() - {1}, by_test


@slow
@pytest.mark.parametrize(("method", "compiling"), [("boostcl", [1, 7]), ("hide", [1, 2, 3, 7])])
def test_two_hundred_classes_as_in_imagenet_r(run, tmp_path, monkeypatch, method, compiling):
    """Task 7 passes 128 classes. With ten centroids a class, task 3 passes 256 of those, and task 7 passes 1,024."""
    monkeypatch.setattr(clusters, "_assign", lambda features, count, _: np.arange(len(features)) % count)  # for speed
    for label in range(200):
        synthetic.write_classes(tmp_path / "data" / "train", [label], count=20 + label % 7)
    synthetic.write_classes(tmp_path / "data" / "test", range(200), count=1, first=1000)
    like_a_chip = {"data__pipeline": "device", "train__batch_size": 128}
    by_task, _ = run(method, data__source=tmp_path / "data", data__num_tasks=10, **like_a_chip)
    assert list(by_task) == compiling, by_task
