import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import config
from boostcl_jax.datasets.plans import ClassOrder, plan_domains, plan_split
from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.defaults import BENCHMARK
from boostcl_jax.errors import UserError


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 13))
def test_a_large_first_task_keeps_the_order_and_the_rest_is_shared_evenly(classes, tasks, first):
    given_names, order = list("abcdefghijkl"[:classes]), ClassOrder(1993, 0)
    if not (first == classes if tasks == 1 else tasks - 1 <= classes - first):
        with pytest.raises(UserError, match=r"data\.(num_tasks|first_task)"):
            plan_split("s", given_names, order, tasks, first)
        return
    names, plans = plan_split("s", given_names, order, tasks, first)
    head, *rest = (len(plan.classes) for plan in plans)
    assert (head, len(rest), sum(rest)) == (first, tasks - 1, classes - first)
    assert rest == sorted(rest, reverse=True) and np.ptp(rest or [0]) <= 1
    assert names == plan_split("s", given_names, order, 1, 0)[0]
    assert [given_names[index] for plan in plans for index in plan.classes] == names


@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), min_size=2, max_size=4))
def test_domains_give_a_name_one_label_and_new_labels_follow_on(domains):
    names, plans = plan_domains([("s", domain) for domain in domains], ClassOrder(0, 0))
    for domain, plan in zip(domains, plans, strict=True):
        assert sorted(plan.classes) == list(range(len(domain)))
        assert [domain[index] for index in plan.classes] == [names[label] for label in plan.labels]
    assert list(dict.fromkeys(label for plan in plans for label in plan.labels)) == list(range(len(names)))
    assert len(set(names)) == len(names)


def test_shots_thin_only_the_later_training_sets_and_ignore_the_order(make_source):
    source = make_source(classes=6)

    def load(**more):
        return load_benchmark(source, num_tasks=3, first_task=1, shots=2, **more).tasks

    assert [(len(task.train), len(task.test)) for task in load()] == [(4, 2), (6, 6), (4, 4)]
    assert [len(task.train) for task in load(max_per_class=3)] == [3, 6, 4]
    one, other = (
        {path for task in load(class_order_seed=seed)[1:] for path in task.train.images} for seed in (-1, 1993)
    )
    assert len(one & other) >= 2 * 4


def test_shared_classes_keep_the_same_first_classes_in_every_domain(make_source):
    sources = f"{make_source('photo', classes=5)},{make_source('sketch', classes=4)}"
    benchmark = load_benchmark(sources, num_tasks=9, num_classes=3, class_order_seed=-1, shared_classes=True)
    assert benchmark.class_names == ["c000", "c001", "c002"]
    for task, domain in zip(benchmark.tasks, ["photo", "sketch"], strict=True):
        pairs = zip(task.test.images, task.test.labels, strict=True)
        found = {(path.parts[-4], path.parts[-2], label) for path, label in pairs}
        assert found == {(domain, f"c00{label}", label) for label in range(3)}


def test_settings_that_do_not_fit_are_refused(make_source):
    one, other = make_source("one"), make_source("other")
    for split in ("train", "test"):
        Path(other, split, "c001").rename(Path(other, split, "C001"))
    for source, settings, message in [
        (one, {"shots": -1}, "data.shots is -1"),
        (one, {"first_task": -1}, "data.first_task is -1"),
        (one, {"shared_classes": True}, "needs several sources"),
        (f"{one},{other}", {"first_task": 2}, "cuts one source"),
        (f"{one},{other}", {"shared_classes": True}, "'C001' and 'c001'"),
    ]:
        with pytest.raises(UserError, match=message):
            load_benchmark(source, num_tasks=2, **settings)


@pytest.mark.parametrize(
    ("name", "folder", "tasks"),
    [
        ("imagenet_a", "imagenet-a", 10),
        ("objectnet", "objectnet", 10),
        ("omnibenchmark", "omnibenchmark", 10),
        ("vtab", "vtab", 5),
        ("vtab", "vtab-cil/vtab", 5),
    ],
)
def test_a_config_reads_the_folder_that_its_users_have(make_source, tmp_path, name, folder, tasks):
    data = config.updated(config.load(name, "ncm"), {"data.data_dir": tmp_path}).data
    source = make_source(folder, classes=10, train=1, test=1)
    benchmark = load_benchmark(**{key: data[key] for key in BENCHMARK})
    assert len(benchmark.tasks) == tasks
    assert (benchmark.class_names == sorted(benchmark.class_names)) == (name == "vtab")
    shutil.rmtree(source)
    with pytest.raises(UserError, match="LAMDA-PILOT"):
        load_benchmark(**{key: data[key] for key in BENCHMARK})
