import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode


def colours(images):
    return [decode(image).getpixel((0, 0)) for image in images.images]


def test_the_default_order_is_the_published_one(make_source):
    names = load_benchmark(make_source(classes=100, train=1, test=1), num_tasks=2, num_classes=10).class_names
    assert names == [f"c{label:03}" for label in (68, 56, 78, 8, 23, 84, 90, 65, 74, 76)]


@pytest.mark.parametrize("seed", [None, -1])
def test_natural_order(make_source, seed):
    benchmark = load_benchmark(make_source(classes=3), num_tasks=1, class_order_seed=seed)
    assert benchmark.class_names == ["c000", "c001", "c002"]


def test_labels_follow_the_order_learned_and_name_the_right_images(make_source):
    source = make_source(classes=8)
    benchmark = load_benchmark(source, num_tasks=3)
    for task, labels in zip(benchmark.tasks, [[0, 1, 2], [3, 4, 5], [6, 7]], strict=True):
        for part, (images, count) in enumerate([(task.train, 4), (task.test, 2)]):
            assert sorted(images.labels) == sorted(labels * count)
            shown = [(f"c{red:03}", green) for red, green, _ in colours(images)]
            assert shown == [(benchmark.class_names[label], part) for label in images.labels]


def test_a_class_may_lack_test_images_but_a_task_may_not(make_source):
    source = make_source(classes=3)
    shutil.rmtree(Path(source, "test", "c000"))
    (task,) = load_benchmark(source, num_tasks=1, class_order_seed=None).tasks
    assert task.test.labels.tolist() == [1, 1, 2, 2]
    with pytest.raises(UserError, match=r"no images to test on.*c000"):
        load_benchmark(source, num_tasks=3)


def test_a_test_class_must_be_in_train(make_source):
    source = make_source()
    shutil.rmtree(Path(source, "train", "c002"))
    with pytest.raises(UserError, match=r"train/ lacks.*c002"):
        load_benchmark(source, num_tasks=1)


def test_several_sources_are_one_task_each(make_source):
    sources = [make_source(name, classes=2) for name in ("pets", "red, green", "old/pets")]
    benchmark = load_benchmark(",".join(sources), num_tasks=99, class_order_seed=None)
    assert benchmark.class_names[::2] == ["pets/c000", "red, green/c000", "pets/c000 (2)"]
    assert [set(task.train.labels) for task in benchmark.tasks] == [{0, 1}, {2, 3}, {4, 5}]


def test_a_folder_is_found_in_data_dir_whatever_its_commas_and_case(make_source, tmp_path):
    source = Path(make_source("a,b"))
    (source / "train").rename(source / "Train")
    assert len(load_benchmark("a,b", num_tasks=5, data_dir=str(tmp_path)).tasks) == 5


def test_validation_needs_no_test_split_and_ignores_other_settings(make_source):
    source = make_source(classes=2, train=10, test=0)
    (whole,) = load_benchmark(source, num_tasks=1, validation=0.3).tasks
    (capped,) = load_benchmark(source, num_tasks=1, validation=0.3, max_per_class=2, class_order_seed=5).tasks
    assert np.bincount(whole.test.labels).tolist() == [3, 3]
    assert len({*colours(whole.train), *colours(whole.test)}) == len(whole.train) + len(whole.test) == 20
    assert np.bincount(capped.train.labels).tolist() == [2, 2]
    assert colours(capped.test) == colours(whole.test)
    with pytest.raises(UserError, match="no test/ folder"):
        load_benchmark(source, num_tasks=1)


def test_digits():
    from sklearn.datasets import load_digits

    benchmark, digits = load_benchmark("digits", num_tasks=1), load_digits()
    (task,) = benchmark.tasks
    truth = {image.astype(np.uint8).tobytes(): str(n) for image, n in zip(digits.images, digits.target, strict=True)}
    assert len(task.train) + len(task.test) == 1797
    assert set(np.bincount(task.test.labels)) <= {44, 45, 46}
    for image, label in zip(task.test.images, task.test.labels, strict=True):
        assert truth[np.rint(image / 255 * 16).astype(np.uint8).tobytes()] == benchmark.class_names[label]


@pytest.mark.parametrize(
    "setting",
    [
        {"num_tasks": 6},
        {"num_tasks": 0},
        {"num_classes": 6},
        {"num_classes": -1},
        {"validation": 1.0},
        {"max_per_class": -1},
        {"class_order_seed": 2**32},
    ],
)
def test_a_bad_setting_is_named(make_source, setting):
    with pytest.raises(UserError, match=f"data.{next(iter(setting))}"):
        load_benchmark(make_source(train=1, test=1), **{"num_tasks": 1, **setting})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "empty.*train/CLASS"),
        ("digits,", "empty"),
        ("nowhere", "no folder nowhere, here or in /datasets.*train/CLASS"),
        ("notmnist", "Download .*https://.* in /datasets/notmnist "),
        ("cifar100-small", "Unpack cifar100-small.tar.gz in /datasets"),
        ("/sets/flowers102-small", "Unpack flowers102-small.tar.gz in /sets"),
        ("four-datasets-small/notmnist", r"Unpack four-datasets-small.tar.gz in /datasets\. "),
    ],
)
def test_a_missing_source_says_what_to_do(source, message):
    with pytest.raises(UserError, match=message):
        load_benchmark(source, num_tasks=1, data_dir="/datasets")


@pytest.mark.processes
def test_importing_loads_no_heavy_library():
    code = "import sys, boostcl_jax.datasets.sources, boostcl_jax.images.loader; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert not {"sklearn", "tensorflow_datasets", "tensorflow", "pillow_heif"} & set(modules.split())


@pytest.mark.parametrize("folder", ["notmnist", "notMNIST"])
def test_the_empty_files_that_notmnist_comes_with_are_left_out(make_source, tmp_path, caplog, folder):
    root = Path(make_source(folder, classes=2))
    for name in ("train/c000/RGVtb2NyYXRpY2FCb2xkT2xkc3R5bGUgQm9sZC50dGY=.png", "test/c001/0.png"):
        (root / name).write_bytes(b"")
    (task,) = load_benchmark("notmnist", num_tasks=1, class_order_seed=None, data_dir=str(tmp_path)).tasks
    assert [decode(image).getpixel((0, 0))[0] for image in task.train.images] == task.train.labels.tolist()
    assert (np.bincount(task.train.labels).tolist(), np.bincount(task.test.labels).tolist()) == ([4, 4], [2, 1])
    assert "empty" in caplog.text and "c001/0.png" in caplog.text


@pytest.mark.parametrize(("folder", "emptied"), [("photos", 1), ("notmnist", 4)])
def test_empty_files_of_another_source_or_of_a_whole_class_stay_to_be_reported(make_source, folder, emptied):
    root = Path(make_source(folder, classes=2))
    for number in range(emptied):
        (root / f"train/c000/{number}.png").write_bytes(b"")
    assert len(load_benchmark(str(root), num_tasks=1).tasks[0].train) == 8
