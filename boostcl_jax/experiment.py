"""A benchmark run: learn each task, test on all so far, checkpoint, and write results.json."""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import itertools
import json
import logging
import platform
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from boostcl_jax import analysis, budget, config, config_keys, curves, devices, intake, learner, methods, metrics, model
from boostcl_jax.context import Context
from boostcl_jax.data.sets import joined
from boostcl_jax.data.sources import Benchmark, Task, load_benchmark
from boostcl_jax.errors import UserError
from boostcl_jax.hosts import ALONE, Hosts
from boostcl_jax.lessons import teach
from boostcl_jax.monitor import Monitor
from boostcl_jax.prediction import Cache, Prediction
from boostcl_jax.reuse import Shelf
from boostcl_jax.storage import arrays
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store

logger = logging.getLogger(__name__)

_PACKAGES = ("boostcl_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "pillow")


def train(
    settings: ConfigDict, workdir: str, hosts: Hosts = ALONE, verbose: bool = False, reuse: str | None = None
) -> dict[str, Any]:
    """Runs the benchmark, or what is left of it in `workdir`, and returns the results.

    Runs that name the same folder for `reuse` do their common training and backbone passes only once.
    """
    if reuse and (hosts.count > 1 or arrays.is_remote(reuse)):
        raise UserError("--reuse takes a local folder, in a run on one host.")
    store = Store(workdir, hosts)
    store.agreed()
    _check_same_config(store, settings)
    benchmark, current = _load_data(settings), model.create(settings, hosts)
    tasks = benchmark.tasks
    steps = [tasks] if methods.recipe(settings.method).all_at_once else [[task] for task in tasks]
    logger.info(_announcement(current.method, benchmark, steps, store))
    fingerprints = _fingerprints(benchmark, steps, hosts, Monitor(verbose and hosts.leads))

    with store.writing(), contextlib.closing(Shelf(reuse)) if reuse else contextlib.nullcontext() as shelf:
        if record := _check_same_config(store, settings):  # again, now that no other writer can interfere
            _check_same_data(record, fingerprints, store)
            current = model.restore(store, record, current)
            logger.info("%s holds %d of %d tasks.", store.path, len(record.lessons), len(steps))
        cache: Cache = {}
        for number in (remaining := range(len(current.record.lessons), len(steps))):
            data, seen = joined([task.train for task in steps[number]]), sum(map(len, steps[: number + 1]))
            monitor = Monitor(verbose and hosts.leads, f"task {number + 1}/{len(steps)}")
            with curves.tensorboard(store.path / "tensorboard" / f"task-{number + 1}", hosts) as monitor.record:
                current, _ = teach(
                    store,
                    current,
                    data,
                    benchmark.class_names[len(current.classes) : data.labels.max() + 1],
                    command="train",
                    fingerprint=fingerprints[number],
                    monitor=monitor,
                    test=functools.partial(_test, current, tasks[:seen], cache, store if seen == len(tasks) else None),
                    shelf=shelf,
                )
            row = current.record.lessons[-1].scores["accuracy"]
            logger.info("%s: %.2f%% on the %d classes so far", monitor.heading, np.mean(row), len(current.classes))
        if hosts.leads:
            store.prune(current.record)
        results = summarise(current.record, store)
        if hosts.leads and (remaining or not (store.path / "results.json").exists()):  # it names who did the work
            arrays.write_json(store.path / "results.json", results)
    return results


def summarise(record: Record, store: Store) -> dict[str, Any]:
    """The content of results.json."""
    accuracy, last = [lesson.scores["accuracy"] for lesson in record.lessons], record.lessons[-1].scores
    seconds: Counter[str] = Counter()
    for lesson in record.lessons:
        seconds.update(lesson.seconds)
    return {
        "method": record.config["method"],
        "seed": record.config["seed"],
        "accuracy": accuracy,
        "faa": metrics.final_average_accuracy(accuracy),
        "caa": metrics.cumulative_average_accuracy(accuracy),
        "ffm": metrics.final_forgetting(accuracy),
        **{key: last[key] for key in ("task_accuracy", "first_stage_accuracy", "filtered", "passes")},
        "protocol": "test-set threshold" if record.config["routing"]["filter"] == "test" else "per-image",
        "stored_bytes": store.sizes(),
        "seconds": {**seconds, "total": sum(seconds.values())},
        "config": record.config,
        "devices": devices.describe(),
        "versions": versions(),
    }


def versions(*more: str) -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in (*_PACKAGES, *more)}


def _test(
    current: model.Model,
    tasks: Sequence[Task],
    cache: Cache,
    final: Store | None,
    state: learner.State,
    context: Context,
) -> dict[str, Any]:
    """Tests on all tasks so far. After the last one, also writes analysis.npz to the store `final`."""
    leaky = current.record.config["routing"]["filter"] == "test"
    prediction = Prediction(current.method, state, joined([task.test for task in tasks]).images, context, cache, leaky)
    if final:
        np.savez(content := io.BytesIO(), allow_pickle=False, **analysis.details(prediction, tasks))
        if context.hosts.leads:
            (final.path / "analysis.npz").write_bytes(content.getvalue())
    return analysis.scores(prediction, tasks)


def _load_data(settings: ConfigDict) -> Benchmark:
    data = settings.data
    if not data.source:
        raise UserError("This config names no data. Add --config.data.source=FOLDER, with train/ and test/ inside.")
    return load_benchmark(**{key: data[key] for key in config_keys.BENCHMARK})


def _announcement(method: learner.Method, benchmark: Benchmark, steps: list[list[Task]], store: Store) -> str:
    largest = max(sum(len(task.train) for task in step) for step in steps)
    needs = budget.estimate(method, largest, len(benchmark.class_names), len(steps))
    left = len(steps) - store.current()
    generations = min(left, 1 if store.current() else 2)  # the last task's Grams go once the next are written
    line = budget.announce(needs, generations * needs.generation + left * needs.state, store)
    return f"{len(benchmark.class_names)} classes in {len(benchmark.tasks)} tasks; {line}"


def _check_same_config(store: Store, settings: ConfigDict) -> Record | None:
    """The record of the run that the workdir holds, if any."""
    if not store.current():
        return None
    record = store.record()
    if any(lesson.command != "train" for lesson in record.lessons):
        raise UserError(f"{store.path} holds a model that `learn` has added to. Choose another --workdir.")
    if changed := config.differences(config.from_dict(record.config), settings):
        raise UserError(
            f"{store.path} holds a run with another config: {'; '.join(changed)}. Choose another --workdir."
        )
    return record


def _check_same_data(record: Record, fingerprints: list[str], store: Store) -> None:
    for number, lesson in enumerate(record.lessons):
        if [lesson.fingerprint] != fingerprints[number : number + 1]:
            raise UserError(
                f"The classes or images of task {number + 1} have changed since {store.path} learned it. "
                "Choose another --workdir."
            )


def _fingerprints(benchmark: Benchmark, steps: list[list[Task]], hosts: Hosts, monitor: Monitor) -> list[str]:
    """One for each step, of its class names and its images."""
    sets = [images for step in steps for task in step for images in (task.train, task.test)]
    found, fingerprints = iter(intake.check_files(sets, hosts, monitor)), []
    for step in steps:
        names = [benchmark.class_names[label] for task in step for label in np.unique(task.train.labels)]
        outline = json.dumps([names, list(itertools.islice(found, 2 * len(step)))])
        fingerprints.append(hashlib.sha256(outline.encode()).hexdigest())
    return fingerprints


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
