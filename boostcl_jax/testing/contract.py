"""The contract that every method keeps."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict

from boostcl_jax import config, methods
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.model import Model, load
from boostcl_jax.runtime.context import Context
from boostcl_jax.storage import arrays
from boostcl_jax.storage.store import Store
from boostcl_jax.testing import synthetic
from boostcl_jax.workflows.export import export
from boostcl_jax.workflows.train import train

_SMALL = {"data.num_tasks": 2, "replay.epochs": 3, "distill.outputs": 64, "distill.hidden": 32, "prompt.mlp_width": 32}


@functools.cache
def _write_inputs(folder: Path) -> dict[str, Any]:
    """The settings that name the backbone and the images, which are written once for all methods."""
    values = synthetic.tiny_settings(synthetic.write_backbone(folder / "backbone"))
    return values | {"data.source": str(synthetic.write_benchmark(folder / "data"))}


class Run(NamedTuple):
    """A finished benchmark of two tasks of three classes."""

    workdir: Path
    accuracy: list[list[float]]
    model: Model


class Contract:
    """Inherit from it in a test file, and pytest holds your method to what all of ours keep.

    Example:
        ```python
        class TestMyMethod(Contract):
            method = "my-method"
        ```

    Attributes:
        method: The method's name.
        overrides: Any config values that it needs to learn six easy classes on a tiny random backbone.
    """

    method: ClassVar[str]
    overrides: ClassVar[Mapping[str, Any]] = {}

    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls, tmp_path_factory: pytest.TempPathFactory) -> ConfigDict:
        """The method's config, on a tiny backbone and tiny images."""
        values = _write_inputs(tmp_path_factory.getbasetemp() / "boostcl-contract") | _SMALL
        if "head.views" not in methods.recipe(cls.method).fixed:
            values["head.views"] = 3
        return config.resolved(config.defaults(cls.method), values | dict(cls.overrides))

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, settings: ConfigDict, tmp_path_factory: pytest.TempPathFactory) -> Run:
        """An unbroken run."""
        workdir = tmp_path_factory.mktemp("run")
        return Run(workdir, train(settings, workdir)["accuracy"], load(workdir))

    def test_it_learns_two_tasks_well_above_chance(self, run: Run) -> None:
        """Chance is 17%."""
        assert min(run.accuracy[-1]) > 60, f"The final accuracies are {run.accuracy[-1]}."

    def test_training_moves_every_array_of_its_adapter(self, run: Run, settings: ConfigDict) -> None:
        """An array that no epoch changes gets no gradient."""
        idle = config.updated(config.from_dict(settings.to_dict()), {"train.epochs": 0, "replay.epochs": 0})
        method, context = methods.build(idle), Context()
        state = learner.init(method)
        for labels in np.split(np.repeat(range(6), 2), len(run.accuracy)):
            images = [synthetic.image(label, row) for row, label in enumerate(labels)]
            state, _ = learner.learn_task(method, state, ImageSet(images, labels), context)
        trained, start = arrays.flatten(run.model.state), arrays.flatten(state)
        floats = [key for key in start if key.startswith("stages.main.adapter") and start[key].dtype == np.float32]
        assert bool(floats) == bool(method.main.training), "An adapter has float32 arrays if and only if it trains."
        idle_arrays = [key for key in floats if np.array_equal(start[key], trained[key])]
        assert not idle_arrays, f"Training leaves {idle_arrays} as they start."

    def test_it_resumes_exactly(self, run: Run, settings: ConfigDict, tmp_path: Path) -> None:
        """All that it learns is in its state, and all its randomness comes from the seed."""

        def stop_after_a_task(metrics: Mapping[str, float]) -> None:
            if "accuracy" in metrics:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(settings, tmp_path, callback=stop_after_a_task)
        assert Store(tmp_path).current() == 1
        assert train(settings, tmp_path)["accuracy"] == run.accuracy
        np.testing.assert_equal(Store(tmp_path).state(len(run.accuracy)), arrays.flatten(run.model.state))

    def test_an_image_gets_the_same_answer_alone_shuffled_or_among_other_tasks(self, run: Run) -> None:
        """No image sees another."""
        predict, images = run.model.predict_proba, [synthetic.image(number % 6, number, 90) for number in range(40)]
        together, order = predict(images), np.random.default_rng(0).permutation(40)
        assert set(together.argmax(axis=1) // 3) == {0, 1}, "It must answer with classes of both tasks."
        np.testing.assert_allclose(predict([images[row] for row in order]), together[order], atol=1e-4)
        np.testing.assert_allclose([predict([image])[0] for image in images[:12]], together[:12], atol=1e-4)

    def test_it_survives_one_class_two_images_a_class_and_known_classes(self, run: Run) -> None:
        """People teach a classifier in small and awkward steps."""
        method, context = run.model.method, Context()
        state, probes = learner.init(method), [synthetic.image(label, 99, noise=5) for label in range(6)]
        for number, labels in enumerate([[0, 0], [1, 1, 2, 2], [3, 3], [1, 1], [0, 4, 4, 5, 5]]):
            images = [synthetic.image(label, 10 * number + row, noise=5) for row, label in enumerate(labels)]
            state, _ = learner.learn_task(method, state, ImageSet(images, np.array(labels)), context)
            if number == 2:
                answers = Predictor(method, state)([probes[0], probes[3]]).decision.scores.argmax(axis=1)
                assert answers.tolist() == [0, 3], "The classes that came alone must be known too."
        assert state.owners.tolist() == [0, 1, 1, 2, 3, 3]
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)), "Its state holds NaN or infinity."
        scores = Predictor(method, state)(probes).decision.scores
        assert scores.shape == (6, 6)
        assert np.isfinite(scores).all()

    def test_an_export_predicts_the_same_without_what_only_learning_needs(self, run: Run, tmp_path: Path) -> None:
        """Prediction reads no field named `memory`."""
        export(run.workdir, tmp_path / "out")
        exported, images = load(tmp_path / "out"), [synthetic.image(label, 0, noise=90) for label in range(6)]
        np.testing.assert_array_equal(exported.predict_proba(images), run.model.predict_proba(images))
        assert not arrays.flatten(exported.state)["stages.main.calibration.memory"].any()
