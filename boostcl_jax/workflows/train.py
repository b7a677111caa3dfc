"""A benchmark run: learn each task, test on all so far, checkpoint, and write results.json."""

import contextlib
import functools
import io
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from boostcl_jax import methods, model
from boostcl_jax.config import differences
from boostcl_jax.datasets.sources import Benchmark, Task
from boostcl_jax.diagnostics import budget
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import benchmark_scores, protocols, run_plan
from boostcl_jax.evaluation.results import summarise, task_metrics
from boostcl_jax.heads.ridge.resident import Residence
from boostcl_jax.images.sets import ImageSet, join_sets
from boostcl_jax.learning import learner
from boostcl_jax.learning.prediction import Cache, Predictor
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.runtime.monitor import Callback, Monitor, notify_task
from boostcl_jax.storage import arrays, curves
from boostcl_jax.storage.cache import WorkCache
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import ANALYSIS, Store
from boostcl_jax.workflows.steps import check_images, options, same_data
from boostcl_jax.workflows.steps.commit_task import commit_task

logger = logging.getLogger(__name__)

RESIDENT_SHARE = 0.5  # of what a run leaves free on an accelerator, for Gram matrices between tasks


def train(
    config: str | os.PathLike[str] | ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    reuse: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Runs a benchmark task by task, or what is left of it in `workdir`. The workdir is then a model too.

    Example:
        ```python
        results = train("digits:ranpac", "runs/a", overrides={"seed": 1}, callback=print)
        results["faa"]
        ```

    Args:
        config: A shipped config's name or a Python file, either with an optional ":METHOD", or a ConfigDict, which
            is not changed. Keys that a ConfigDict lacks take its method's defaults.
        workdir: A folder or a gs:// path. By default it is runs/CONFIG-METHOD.
        overrides: Config values by dotted key. A mistyped key is refused before any data is loaded.
        callback: Receives a flat dict of numbers, always with `task`. After a training step it has `step` and the
            loss, as "main stage/loss". After a task is committed it has `images`, `classes` and `seconds`. If the task
            is tested, it also has `accuracy` (the FAA so far), `accuracy/task N`, `overall`, `caa`, `ffm`, `passes` and
            any routing scores. The leading host calls it on the caller's thread, while the next task may have begun.
        reuse: A local folder in which runs share the training and the backbone passes that they have in common.
        verbose: Whether to show progress bars.

    Returns:
        The content of results.json.

    Raises:
        UserError: The config, the data or the workdir is at fault. Nothing has been learned.
        NumericalError: A loss or a solve is not finite. The tasks before it are kept.
    """
    options.check(overrides, callback)
    hosts, overrides = Hosts.of_run(), overrides or {}
    asked, workdir = run_plan.plan_run(config, workdir, overrides)
    if reuse and arrays.is_remote(reuse):
        raise UserError("--reuse takes a local folder.")
    callback = callback if hosts.leads else None
    store = Store(workdir, hosts)
    store.agreed()
    settings, earlier = run_plan.resume(store, asked, overrides)
    for difference in differences(settings, asked, sides=("as begun", "in a new run")):
        logger.info("The run keeps its %s.", difference)
    current = model.create(settings, hosts, earlier)  # before the data, as it checks the parts' settings
    benchmark = run_plan.load_data(settings)
    tasks, test_images = benchmark.tasks, [len(task.test) for task in benchmark.tasks]
    steps = run_plan.steps_of(benchmark, settings.method)
    protocols.check_domains(settings.method, current.method, steps)
    method, needs = budget.fit_run_to_memory(current.method, benchmark, steps, hosts, bool(earlier))
    current = replace(current, method=method)
    line = budget.announce(needs, budget.disk_needed(needs, steps, store), store)
    logger.info("%d classes in %d tasks; %s", len(benchmark.class_names), len(tasks), line)
    fingerprints = same_data.fingerprint_steps(benchmark, steps, hosts, Monitor(verbose and hosts.leads))

    with store.writing(background=True), WorkCache(reuse, hosts) if reuse else contextlib.nullcontext() as shared:
        record = run_plan.check_same_config(store, settings, overrides)  # again, now that no other writer can come
        if record:
            same_data.check(record, fingerprints, store.path, "Choose another --workdir.")
            current = model.restore(store, record, current)
            logger.info("%s holds %d of %d tasks.", store.path, len(record.lessons), len(steps))
        cache: Cache = {}
        residence = None if devices.on_cpu() else Residence(RESIDENT_SHARE * (devices.device_memory() - needs.device))
        remaining = range(len(current.record.lessons), len(steps))
        for number in remaining:
            data = join_sets([task.train for task in steps[number]])
            tasks_so_far = [task for step in steps[: number + 1] for task in step]
            is_last = number == len(steps) - 1
            monitor = Monitor(verbose and hosts.leads, f"task {number + 1}/{len(steps)}")
            monitor.notify = functools.partial(_notify_once_committed, store, callback, number + 1)
            test = functools.partial(_test, current, tasks_so_far, cache, store if is_last else None)
            events = store.path / "tensorboard" / f"task-{number + 1}"
            with curves.tensorboard(events, hosts, store.writer) as monitor.record:
                current, _ = commit_task(
                    store,
                    current,
                    data,
                    benchmark.class_names[len(current.classes) : data.labels.max() + 1],
                    command="train",
                    fingerprint=fingerprints[number],
                    monitor=monitor,
                    test=test if settings.test.every_task or is_last else None,
                    cache=shared,
                    digests=_digest_images(current.method, benchmark, data, hosts, monitor),
                    residence=residence,
                )
            store.writer.write(functools.partial(_log_accuracy, monitor.heading, current.record))  # after the commit
            monitor.notify(task_metrics(current.record, test_images))
        store.writer.settle()
        if hosts.leads:
            store.prune(current.record)
        results = summarise(current.record, store, test_images)
        if hosts.leads and (remaining or not (store.path / "results.json").exists()):  # it names who did the work
            arrays.write_json(store.path / "results.json", results)
    return results


def _notify_once_committed(store: Store, callback: Callback | None, task: int, metrics: dict[str, float]) -> None:
    """Calls the callback, but only once the task before these metrics is safely on disk."""
    store.writer.once_committed(functools.partial(notify_task, callback, task, metrics))


def _log_accuracy(heading: str, record: Record) -> None:
    scores = record.lessons[-1].scores
    outcome = f"{np.mean(scores['accuracy']):.2f}% on" if scores else "learned"
    # The next task's bar may be on the terminal by now.
    with tqdm.external_write_mode(sys.stderr) if sys.stderr.isatty() else contextlib.nullcontext():
        logger.info("%s: %s the %d classes so far", heading, outcome, len(record.classes))


def _digest_images(
    method: methods.Method, benchmark: Benchmark, data: ImageSet, hosts: Hosts, monitor: Monitor
) -> list[bytes]:
    """Returns each image's digest, or none if the method could not forget images anyway."""
    if not method.additive:
        return []
    names, encoders = benchmark.class_names, method.encoders.values()
    return check_images.check(names, data, encoders, keep=False, hosts=hosts, monitor=monitor).digests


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
    images = join_sets([task.test for task in tasks]).images
    prediction = Predictor(current.method, state)(images, context, cache, leaky)
    if final:
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **benchmark_scores.details(prediction, tasks))
        if context.hosts.leads:
            (final.path / ANALYSIS).write_bytes(content.getvalue())
    return benchmark_scores.scores(prediction, tasks)
