"""Real training steps: images a second, the share spent waiting for input, and the time to compile."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from boostcl_jax import config, methods
from boostcl_jax.bench import input as input_bench
from boostcl_jax.bench.timing import Comparison, Ratio
from boostcl_jax.diagnostics import budget, rates
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import run_plan
from boostcl_jax.images.sets import ImageSet, join_sets
from boostcl_jax.runtime.hosts import Hosts

WAITING = "share spent waiting for input"


def of_config(name: str, overrides: Mapping[str, Any], steps: int, hosts: Hosts) -> Iterator[Comparison]:
    """Yields the rates of each stage that a config trains, on its first task."""
    settings, _ = run_plan.plan_run(name, None, overrides)
    method = methods.build(settings, hosts)  # before the data, as it checks the settings
    first = run_plan.steps_of(run_plan.load_data(settings), settings.method)[0]
    yield from _measure(settings, method, join_sets([task.train for task in first]), steps, hosts)


def of_defaults(overrides: Mapping[str, Any], steps: int, hosts: Hosts) -> Iterator[Comparison]:
    """Yields BoostCL's rates `on_small_images`, under its augmentation for CIFAR."""
    augmented = {"data.min_area": input_bench.MIN_AREA, "data.brightness": input_bench.BRIGHTNESS}
    yield from on_small_images(config.resolved(config.defaults(), {**augmented, **overrides}), steps, hosts)


def on_small_images(settings: ConfigDict, steps: int, hosts: Hosts) -> Iterator[Comparison]:
    """Yields a config's rates on files like CIFAR's, which it writes itself."""
    method = methods.build(settings, hosts)
    kind = input_bench.KINDS["cifar"]._replace(images=5000)
    with tempfile.TemporaryDirectory() as folder:
        paths = input_bench.write_images(Path(folder) / "images", kind)
        yield from _measure(settings, method, ImageSet(paths, np.arange(len(paths)) % 10), steps, hosts)


def _measure(
    settings: ConfigDict, method: methods.Method, data: ImageSet, steps: int, hosts: Hosts
) -> Iterator[Comparison]:
    method, _ = budget.fit_to_memory(method, len(data), len(np.unique(data.labels)), 1, hosts)
    if not (found := rates.measure(method, data, steps=steps, hosts=hosts)):
        raise UserError(f"{settings.method} takes no training steps. `boostcl bench backbone` times its passes.")
    for stage, measured in found.items():
        backbone = method.encoders[stage].backbone
        subject = f"{backbone.name}, {measured.batch_size} images of {backbone.image_size} px"
        figures = {
            "images a second": measured.images_a_second,
            "images a second of the steps alone": measured.step_rate,
            "images a second of the input alone": measured.input_rate,
            WAITING: measured.waiting,
            "seconds to compile": measured.compile_seconds,
        }
        ratios = [Ratio(name, value) for name, value in figures.items()]
        title = f"Training steps of {settings.method}'s {stage} stage: {subject}"
        yield Comparison(title, [], ratios, headline={"step": {stage: measured._asdict()}})
