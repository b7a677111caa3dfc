"""Models that a release stored open in every later one, with the same answers, and go on learning.

The fixtures must never be rewritten. They learned `synthetic.image`s on the backbone that `synthetic.write_backbone`
makes: classes 0-2 and then 3-4, or, for the workdir, two of the three tasks of `synthetic.write_benchmark`.
Those under release-0.1 were written by that release itself (commit ba8b9a4).
"""

import contextlib
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from boostcl_jax import (
    DamagedModel,
    UserError,
    config,
    defaults,
    export,
    forget,
    info,
    learn,
    load,
    rename,
    rollback,
    train,
)
from boostcl_jax.storage import arrays, migrations
from boostcl_jax.storage.record import Record
from tests import synthetic

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((FIXTURES / "format-1" / "expected.json").read_text())
RELEASED = json.loads((FIXTURES / "release-0.1" / "stored.json").read_text())
IMAGES = [synthetic.image(number % 5, 900 + number, noise=100) for number in range(20)]
PROBES = [synthetic.image(number % 6, number, noise=90) for number in range(12)]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_kind_of_state_gives_the_same_probabilities(backbone, name):
    model = load(FIXTURES / "format-1" / name, backbone=backbone)
    assert model.classes == [f"class-{label}" for label in range(5)]
    np.testing.assert_allclose(model.predict_proba(IMAGES), EXPECTED[name]["probabilities"], atol=2e-3)
    assert set(arrays.flatten(model.state)) >= set(EXPECTED[name]["arrays"])  # those that an export leaves out too


def test_a_prompted_model_rolls_back_and_learns_on(boostcl, backbone, tmp_path):
    model = shutil.copytree(FIXTURES / "format-1" / "model", tmp_path / "model")
    boostcl("rollback", model)
    folder = synthetic.write_classes(tmp_path / "images", [3, 4], count=12)
    boostcl("learn", model, folder, f"--config.backbone.name={backbone}")
    clean = [synthetic.image(label, 900) for label in range(5)]
    assert load(model).predict(clean) == [f"class-{label}" for label in range(5)]


@pytest.mark.parametrize("name", ["learned", "exported", "workdir"])
def test_what_the_release_wrote_opens_and_exports_with_its_answers(unpacked, name, undoubting):
    path = unpacked(name)
    assert info(path)["format_version"] == 1
    export(path, "again")
    for model in (load(path), load("again")):
        np.testing.assert_allclose(model.predict_proba(PROBES), RELEASED[name], atol=1e-3)
        assert model.record.config["backbone"]["legacy"]


def test_the_releases_model_keeps_its_method_and_learns_on(unpacked, tmp_path, undoubting):
    model = unpacked("learned")
    with pytest.raises(UserError, match="these very images"):
        learn(model, synthetic.write_classes(tmp_path / "again", [3, 4], 12))
    assert learn(model, synthetic.write_classes(tmp_path / "again", [5], 12))["repeats"] == 24
    facts = info(model)
    assert (facts["method"], facts["format_version"]) == ("ridge", migrations.FORMAT_VERSION)
    assert [len(step["classes"]) for step in facts["history"]] == [3, 2, 1]
    assert load(model).method.main.head.procedure == "sums"
    assert load(model).predict([synthetic.image(label, 99) for label in range(6)]) == facts["classes"]
    rollback(model)
    rename(model, "class-0", "rose")
    np.testing.assert_allclose(load(model).predict_proba(PROBES), RELEASED["learned"], atol=1e-3)


def test_the_releases_run_resumes_to_the_end_that_it_would_have_had(unpacked, tmp_path, undoubting):
    workdir, _ = unpacked("workdir"), synthetic.write_benchmark(tmp_path / "data")
    sizes = {"head.width": 32, "head.views": 2, "adapter.rank": 1, "data.source": "data", "data.num_tasks": 3}
    settings = synthetic.settings("backbone") | sizes
    del settings["backbone.dtype"], settings["train.patch_dropout"]  # whose defaults have changed since
    with pytest.raises(UserError, match="patch_dropout"):
        train("folder:boostcl-plus", workdir, overrides=settings | {"train.patch_dropout": 0.9})
    for _ in range(2):
        train("folder:boostcl-plus", workdir, overrides=settings)
    np.testing.assert_allclose(load(workdir).predict_proba(PROBES), RELEASED["workdir, finished"], atol=5e-3)


def test_a_run_keeps_the_plain_value_of_a_key_that_came_after_it_began(backbone, dataset, tmp_path, monkeypatch):
    settings = synthetic.settings(backbone, data__source=str(dataset), data__num_tasks=3)

    def run(last_task, **more):
        def stop(metrics):
            if metrics["task"] == last_task < 3:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            return train("folder:ncm", tmp_path, overrides=settings | more, callback=stop)

    run(1)
    monkeypatch.setitem(defaults.KEYS, "novelty", defaults.Key(0))
    completed = config.completed
    monkeypatch.setattr(config.settings, "completed", lambda given: config.updated(completed(given), {"novelty": 5}))
    run(2)  # which stores the key, so that its absence no longer tells
    assert run(3)["config"]["novelty"] == 0
    with pytest.raises(UserError, match="novelty"):
        run(3, novelty=5)


def test_a_record_of_format_3_keeps_its_sums_in_bfloat16():
    entries = {"config": {"backbone": {"legacy": False}}, "arithmetic": ["bfloat16"]}
    assert migrations.migrate("record", entries, 3)["rounded_sums"]
    assert not migrations.migrate("record", entries | {"arithmetic": ["float32"]}, 3)["rounded_sums"]


def test_a_record_with_an_entry_of_the_wrong_type_is_named():
    with pytest.raises(DamagedModel, match="classes"):
        Record.from_json(Record({}, {}, classes=[7]).to_json(), "record.json")


def test_info_misses_a_gram_matrix_of_format_1_too(unpacked):
    shutil.rmtree(unpacked("workdir") / "task-0002" / "grams" / "shared" / "view-01")
    with pytest.raises(DamagedModel, match="shared/view-01"):
        info("workdir")


def test_there_is_a_step_from_every_earlier_format():
    assert sorted(migrations.STEPS) == list(range(1, migrations.FORMAT_VERSION))


def test_a_new_state_field_needs_only_a_step(unpacked, monkeypatch):
    step = migrations.STEPS[1]
    monkeypatch.setitem(
        migrations.STEPS, 1, step._replace(state=lambda old: step.state(old) | {"threshold": np.array(7)})
    )
    assert [load(unpacked(name)).state.threshold for name in ("learned", "exported")] == [7, 7]


@pytest.mark.parametrize("version", [2, 3])
def test_one_pass_gives_its_answers_and_learns_on(unpacked, tmp_path, version, undoubting):
    model = unpacked("one-pass", f"format-{version}")
    expected = json.loads((FIXTURES / f"format-{version}" / "one-pass.json").read_text())
    export(model, "exported")
    for path in (model, "exported"):
        np.testing.assert_allclose(load(path).predict_proba(PROBES), expected, atol=1e-3)
    learn(model, synthetic.write_classes(tmp_path / "third", [5, 6], 12, noise=60))
    later = load(model)
    assert later.predict([synthetic.image(label, 99, noise=60) for label in range(7)]) == later.classes
    blur = later.state.stages["main"].head.memory.blur
    assert (blur[0] > blur[3]) == (version == 3) and blur[3] > blur[5] == 0  # format 2 noted no drift


def test_format_2_gives_its_answers_and_still_knows_its_images(unpacked, tmp_path):
    expected = json.loads((FIXTURES / "format-2" / "expected.json").read_text())
    model, exported = (unpacked(name, "format-2") for name in ("learned", "exported"))
    for path in (model, exported):
        np.testing.assert_allclose(load(path).predict_proba(PROBES), expected, atol=1e-3)
    second = synthetic.write_classes(tmp_path / "second", [3, 4], 12, noise=60)
    assert forget(model, second)["removed"] == ["class-3", "class-4"]
    learn(model, second)
    np.testing.assert_array_equal(load(model).predict_proba(PROBES).argmax(axis=1), np.argmax(expected, axis=1))


def test_the_releases_pickled_estimator_predicts_the_same_and_learns_on():
    head, (features, labels) = (
        pickle.loads((FIXTURES / "release-0.1" / "estimator.pickle").read_bytes()),
        synthetic.blobs(12, 4, seed=1),
    )
    expected = RELEASED["estimator"]
    np.testing.assert_allclose(head.predict_proba(features), expected, atol=2e-4)
    more, classes = synthetic.blobs(40, 2, first=2)
    head.partial_fit(more, np.array(list("abcd"))[classes])
    assert head.score(features, np.array(list("abcd"))[labels]) > 0.7
