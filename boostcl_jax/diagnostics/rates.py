"""How fast a method trains here, and whether the host keeps its devices fed."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning.method import Method, Stage
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.training.stage import Descent, TaskData, Training, prepare_descent, propose


class Rates(NamedTuple):
    """What a few steps of one stage showed. Rates are images a second over all hosts, by this host's clock.

    Attributes:
        images_a_second: The rate of training as a run does it.
        step_rate: The rate of the steps alone, on a batch that is ready.
        input_rate: The rate at which batches reach the devices when no step holds them up.
        waiting: The share of training that the input costs, from 0 to 1. It is 1 - images_a_second / step_rate.
        compile_seconds: What the first step took beyond a later one, to be traced and compiled.
        batch_size: The images of a step.
        loss: The last step's loss.
    """

    images_a_second: float
    step_rate: float
    input_rate: float
    waiting: float
    compile_seconds: float
    batch_size: int
    loss: float


def measure(method: Method, data: ImageSet, *, steps: int = 10, hosts: Hosts = ALONE) -> dict[str, Rates]:
    """Trains each stage of a new model for a few steps, by the loop that a run uses, and keeps nothing.

    Args:
        method: What is trained.
        data: The images of a task. Only as many are read as the steps need.
        steps: The number of timed steps. A stage takes `2 * (steps + 3)` in all.
        hosts: They must all make this call.

    Returns:
        The rates of each stage that trains, by its name. A method on a frozen backbone has none.

    Raises:
        UserError: An image cannot be read.
        NumericalError: A loss is not finite.
    """
    if steps < 1:
        raise UserError(f"Timing needs at least 1 step, not {steps}.")
    found = {}
    for name, stage in method.stages.items():
        if isinstance(stage, Stage) and stage.training:
            task = _sample_task(method, name, data, stage.training.batch_size, steps + loop.LAG + 1)
            whole_batches = replace(stage.training, epoch_share=1.0)
            rates = _measure_stage(stage, whole_batches, task, steps, hosts)
            if rates:
                found[name] = rates
    return found


def _sample_task(method: Method, name: str, data: ImageSet, batch_size: int, batches: int) -> TaskData:
    """A first task of at most this many batches, all full if one is. Queries are noise, which takes as long."""
    rng, count = np.random.default_rng(0), min(len(data) // batch_size, batches) * batch_size or len(data)
    queries = rng.standard_normal((count, method.dim("query")), np.float32) if method.query and name == "main" else None
    images = data.subset(rng.permutation(len(data))[:count])
    return TaskData(images, np.zeros(count, np.int32), queries, True, (method.seed,), name)


def _measure_stage(stage: Stage, training: Training, task: TaskData, steps: int, hosts: Hosts) -> Rates | None:
    encoder, backbone, rng = stage.encoder, stage.encoder.backbone, np.random.default_rng(0)
    states = encoder.adapter.init(backbone.vit.architecture, backbone.params), stage.head.init(encoder.dim)
    state, params = propose(encoder, stage.head, training, states, task, rng)
    if params is None:
        return None
    noise = rng.standard_normal((len(task.data), backbone.dim), np.float32)
    params["head"] = training.criterion.start(params["head"], noise.__getitem__, task.data.labels)
    count, batch_size = steps + loop.LAG + 1, min(training.batch_size, len(task.data))

    def start_descent() -> Descent:
        """Each timing has its own, so that none finds the images that another has decoded."""
        whole = prepare_descent(
            encoder, training, state, params, Clusters.none(backbone.dim), task, rng, Context(hosts)
        )
        return whole._replace(epochs=_take_batches(whole.epochs, count))

    ready = start_descent()
    batch = next(ready.epochs.epoch(0))
    repeated = replace(ready.epochs, epoch=lambda _: itertools.repeat(batch, count))
    first, alone, _ = _time_steps(ready._replace(epochs=repeated), steps, hosts)
    _, fed, loss = _time_steps(start_descent(), steps, hosts)
    return Rates(
        images_a_second=batch_size / fed,
        step_rate=batch_size / alone,
        input_rate=batch_size / _time_input(start_descent().epochs),
        waiting=max(1 - alone / fed, 0.0),
        compile_seconds=max(first - alone, 0.0),
        batch_size=batch_size,
        loss=loss,
    )


def _take_batches(epochs: loop.Loop, count: int) -> loop.Loop:
    """A loop's first `count` batches, through as many of its epochs as that takes."""

    def epoch(_: int) -> Iterator[loop.Batch]:
        return itertools.islice(itertools.chain.from_iterable(map(epochs.epoch, itertools.count())), count)

    return replace(epochs, epochs=1, examples=count * epochs.batch_size, epoch=epoch)


def _time_steps(run: Descent, steps: int, hosts: Hosts) -> tuple[float, float, float]:
    """The seconds until the first loss, those of a later step, and the last loss."""
    times, losses = [time.perf_counter()], []

    def record(name: str, loss: float, step: int) -> None:
        times.append(time.perf_counter())
        losses.append(loss)

    loop.fit(*run, Context(hosts, Monitor(record=record)))
    # The last few losses are left out: no batch is waited for between them.
    return times[1] - times[0], (times[1 + steps] - times[1]) / steps, losses[-1]


def _time_input(epochs: loop.Loop) -> float:
    """The mean seconds for a batch to reach the devices."""
    start = time.perf_counter()
    with closing(loop.send_batches(epochs)) as batches:
        for batch in batches:
            jax.block_until_ready(batch)
    return (time.perf_counter() - start) / epochs.per_epoch
