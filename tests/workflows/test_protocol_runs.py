import json

import numpy as np
import pytest

from boostcl_jax import config, learn, load, methods, train
from boostcl_jax.datasets.sources import Task
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import protocols
from boostcl_jax.images.sets import ImageSet
from tests import synthetic


def tasks_of(*labels):
    return [Task(*[ImageSet([None] * len(own), own)] * 2) for own in labels]


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    clear = synthetic.write_benchmark(folder / "clear", classes=3, train=6, test=4)
    noisy = synthetic.write_benchmark(folder / "noisy", classes=3, train=6, test=4, noise=60)
    return {"data.source": f"{clear},{noisy}", "data.shared_classes": True}


def test_overall_counts_images_where_faa_counts_tasks(backbone, tmp_path):
    data = synthetic.write_benchmark(tmp_path / "data", train=4, test=5, noise=200)
    settings = synthetic.settings(backbone, data__source=data, data__num_tasks=3, data__first_task=4, data__shots=1)
    told = []
    results = train("folder:ncm", tmp_path / "run", overrides=settings, callback=told.append)
    with np.load(tmp_path / "run" / "analysis.npz") as found:
        assert results["overall"][-1] == pytest.approx(100 * np.mean(found["labels"] == found["predictions"]))
        assert found["owners"].tolist() == [0, 0, 0, 0, 1, 2]
    assert abs(results["overall"][-1] - results["faa"]) > 1
    assert [metrics["overall"] for metrics in told] == results["overall"]
    assert [metrics["images"] for metrics in told] == [16, 1, 1]
    assert json.loads((tmp_path / "run" / "results.json").read_text())["overall"] == results["overall"]
    with pytest.raises(UserError, match=r"data\.shots"):
        train("folder:ncm", tmp_path / "run", overrides=settings | {"data.shots": 2})


@pytest.mark.parametrize("method", ["ncm", "one-pass"])
def test_testing_only_at_the_end_gives_the_same_last_row_and_no_history(backbone, tmp_path, method):
    def stop(metrics):
        if "classes" in metrics:
            told.append(metrics)
            raise KeyboardInterrupt

    data, told = synthetic.write_benchmark(tmp_path / "data", train=4, test=5, noise=200), []
    settings = synthetic.settings(backbone, data__source=data, data__num_tasks=3, train__epochs=1)
    every = train(f"folder:{method}", tmp_path / "every", overrides=settings)
    settings["test.every_task"] = False
    with pytest.raises(KeyboardInterrupt):
        train(f"folder:{method}", tmp_path / "last", overrides=settings, callback=stop)
    last = train(f"folder:{method}", tmp_path / "last", overrides=settings)
    assert told[0].keys() == {"task", "images", "classes", "seconds"}
    assert last["accuracy"] == every["accuracy"][-1:] and last["overall"] == every["overall"][-1:]
    assert (last["steps"], last["caa"], last["ffm"]) == (3, None, None)


def test_domains_resume_and_leave_a_model_of_the_shared_classes(backbone, domains, tmp_path):
    def stop(metrics):
        raise KeyboardInterrupt

    settings = synthetic.settings(backbone) | domains
    with pytest.raises(KeyboardInterrupt):
        train("folder:ncm", tmp_path / "run", overrides=settings, callback=stop)
    results = train("folder:ncm", tmp_path / "run", overrides=settings)
    assert len(results["accuracy"]) == 2 and min(results["accuracy"][-1]) > 60
    assert sorted(load(tmp_path / "run").classes) == ["class-0", "class-1", "class-2"]
    with np.load(tmp_path / "run" / "analysis.npz") as found:
        assert found["owners"].tolist() == [0, 0, 0]
        assert found["feature_tasks"].tolist() == [0] * 12 + [1] * 12


def test_a_method_that_would_be_half_trained_is_refused_before_it_starts(backbone, domains, tmp_path):
    with pytest.raises(UserError, match="task 2 brings no new class"):
        train("folder:l2p", tmp_path / "run", overrides=synthetic.settings(backbone) | domains)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name",
    ["slca+boost", "coda", "sprompt", "hide", "ranpac", "lda", "boostcl", "cpp", "layup", "anacp", "ease", "one-pass"],
)
def test_which_methods_take_a_task_of_known_classes(backbone, caplog, name):
    method = methods.build(config.resolved(config.defaults(name), synthetic.settings(backbone)))
    caplog.clear()
    protocols.check_domains(name, method, [[task] for task in tasks_of([0, 1], [1, 2])])
    assert not caplog.text
    steps = [[task] for task in tasks_of([0, 1], [1, 2], [0, 2])]
    if name in ("slca+boost", "coda", "sprompt", "hide"):
        with pytest.raises(UserError, match="task 3 brings"):
            protocols.check_domains(name, method, steps)
    else:
        protocols.check_domains(name, method, steps)
        assert ("no prompt" in caplog.text) == (name in ("boostcl", "cpp", "ease", "one-pass"))


def test_one_prompt_for_all_domains_has_no_task_accuracy(backbone, domains, tmp_path):
    settings = synthetic.settings(backbone, train__epochs=0, head__views=2) | domains
    results = train("folder:boostcl", tmp_path, overrides=settings)
    assert results["task_accuracy"] is None and min(results["accuracy"][-1]) > 60


@pytest.mark.parametrize("key", ["data.first_task", "data.shots", "data.shared_classes", "test.every_task"])
def test_learn_refuses_the_keys_of_a_protocol(dataset, tmp_path, key):
    with pytest.raises(UserError, match=f"{key} is for `train`"):
        learn(tmp_path / "model", dataset / "train", overrides={key: "1"})


def test_the_published_split_of_imagenet_r_is_taken_where_a_user_has_it(backbone, tmp_path, caplog):
    settings = synthetic.settings(backbone, data__data_dir=tmp_path, data__num_tasks=1)
    data = config.updated(config.load("imagenet_r", "ncm"), settings).data
    assert protocols.choose_source(data, None) == "tfds:imagenet_r"
    assert "differs from that of LAMDA-PILOT" in caplog.text

    synthetic.write_benchmark(tmp_path / "imagenet-r", classes=2, train=2, test=1)
    assert train("imagenet_r:ncm", tmp_path / "run", overrides=settings)["config"]["data"]["source"] == "imagenet-r"
    assert protocols.choose_source(data, "tfds:imagenet_r") == "tfds:imagenet_r"
