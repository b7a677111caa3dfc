"""The memory and disk that learning will need, checked before it starts."""

import bisect
import dataclasses
import functools
import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from humanize import naturalsize

from boostcl_jax.datasets.sources import Benchmark, Task
from boostcl_jax.diagnostics import step_memory
from boostcl_jax.diagnostics.step_memory import size
from boostcl_jax.errors import UserError
from boostcl_jax.heads.protocol import Head
from boostcl_jax.images import feed
from boostcl_jax.learning.method import Method, Readout, Stage
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.storage import arrays, writer
from boostcl_jax.storage.store import Store
from boostcl_jax.training.stage import Training

logger = logging.getLogger(__name__)

RUNTIME = 1.6e9  # on a host: Python, JAX and the compiler
PROGRAMS = 0.5e9  # on an accelerator: compiled code, and the scratch space of its libraries
WIDTH_STEP = 100  # a suggested width is a multiple of this
FEATURE_BYTES = 3 * 4  # for each entry of a task's features: room for three copies in float32
_MICRO_BATCH, _WIDTH = "train.micro_batch", "head.width"
_SEQUENTIAL = {"head.schedule": "sequential"}

Changes = Mapping[str, Any]
"""A lower limit for `train.micro_batch`, and other values for the `head` keys."""


class Budget(NamedTuple):
    """Estimated bytes."""

    memory: float  # on one host, its CPU devices included
    generation: float  # one task's folder, with its Gram matrices
    state: float  # the same without them
    device: float = 0.0  # on the busiest accelerator, if there is one


def estimate(method: Method, samples: int, classes: int, tasks: int) -> Budget:
    """Returns the needs of a task of `samples` images that brings the model to `classes` classes in `tasks` tasks."""
    return _make_estimator(method, samples, classes, tasks)({})


def fit_to_memory(
    method: Method, samples: int, classes: int, tasks: int, hosts: Hosts = ALONE, begun: bool = False
) -> tuple[Method, Budget]:
    """Returns the method with micro-batches that fit every device, and its `estimate`. Every host must call it.

    A smaller micro-batch changes no result, and a step's estimate errs on the high side. So a step is cut to fit,
    where a refusal might turn away a run that would have worked.

    Args:
        method: What learns.
        samples: The images of the largest task.
        classes: The classes in the end.
        tasks: The tasks in the end.
        hosts: The smallest decides for all.
        begun: Whether the model has learned before, so that only settings that keep its results may change.

    Raises:
        UserError: It cannot fit even one image at a time. The message names settings with which it would.
    """
    needs = _make_estimator(method, samples, classes, tasks)

    def find_shortages(changes: Changes) -> list[tuple[float, str, float]]:
        """(bytes needed, where, bytes there) for all that is short. Every host finds the same, and searches alike."""
        found = needs(changes)
        own = [[found.device, devices.device_memory()], [found.memory, devices.host_memory()]]
        return [
            (wanted, where, there)
            for host in hosts.gather(np.array(own, np.float32)).tolist()
            for where, (wanted, there) in zip(("each device", "a host"), host, strict=True)
            if wanted > there
        ]

    if not find_shortages({}):
        return method, needs({})
    sizes = sorted({1}.union(*map(_micro_batch_sizes, method.stages.values())))
    most = _find_largest(sizes, lambda most: not find_shortages({_MICRO_BATCH: most}))
    if most:
        logger.info("To fit in memory, a device trains on at most %d images at once. The results are the same.", most)
        return change_training(method, functools.partial(_limit_micro_batch, most=most)), needs({_MICRO_BATCH: most})

    wanted, where, there = find_shortages({_MICRO_BATCH: 1})[0]
    mend = "Use a smaller backbone or backbone.image_size, fewer images in a task, or a machine with more memory."
    changes = _suggest_changes(method, lambda changes: not find_shortages({**changes, _MICRO_BATCH: 1}), begun)
    if changes:
        flags = " ".join(f"--config.{key}={value}" for key, value in changes.items())
        mend = f"It fits with {flags}, which {'changes' if _WIDTH in changes else 'does not change'} the results."
    elif devices.on_cpu() and jax.local_device_count() > 1:
        mend += " Each CPU device holds a copy of the weights and of a step, so JAX_NUM_CPU_DEVICES=1 takes less."
    raise UserError(
        f"This needs about {naturalsize(wanted)} of memory on {where}, and there is {naturalsize(there)}. {mend}"
    )


def fit_run_to_memory(
    method: Method, benchmark: Benchmark, steps: list[list[Task]], hosts: Hosts, begun: bool
) -> tuple[Method, Budget]:
    """Returns `fit_to_memory` for the largest step, once all classes are known."""
    largest = max(sum(len(task.train) for task in step) for step in steps)
    return fit_to_memory(method, largest, len(benchmark.class_names), len(steps), hosts, begun)


def disk_needed(needs: Budget, steps: list[list[Task]], store: Store) -> float:
    """Returns the bytes that the rest of a run adds to its workdir, at their peak."""
    left = len(steps) - store.current()
    generations = min(left, 1 if store.current() else 2)  # the last task's Grams go once the next are written
    return generations * needs.generation + left * needs.state


def announce(budget: Budget, disk: float, store: Store) -> str:
    """Returns the start-up line. Refuses a run whose `disk`, the bytes that it adds at its peak, is not free."""
    check_disk(disk, store)
    found = devices.describe()
    return (
        f"{found['count']} x {found['kind']} on {found['hosts']} host{'s' * (found['hosts'] != 1)}; "
        f"needs about {describe_memory(budget)} and {naturalsize(disk)} of disk"
    )


def describe_memory(budget: Budget) -> str:
    """Returns a phrase for the memory that is needed."""
    on_devices = f", {naturalsize(budget.device)} on each device" if budget.device else ""
    return f"{naturalsize(budget.memory)} of memory{on_devices}"


def check_disk(disk: float, store: Store) -> int | None:
    """Returns the free bytes where a model is kept, or None for a bucket. Refuses a run that adds more than those."""
    if arrays.is_remote(store.path):
        return None
    folder = Path(store.path)
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    free += store.leftover_bytes()
    if disk > free:
        raise UserError(
            f"This needs about {naturalsize(disk)} of disk, and {naturalsize(free)} is free. "
            "Lower head.width or head.views, or make room."
        )
    return free


def change_training(method: Method, change: Callable[[Training, int], Training]) -> Method:
    """Returns the method with `change(training, tokens)` in each stage that trains, where an image has these tokens."""

    def apply(stage: Any) -> Any:
        if not (stage and stage.training):
            return stage
        return dataclasses.replace(stage, training=change(stage.training, stage.encoder.backbone.tokens))

    return dataclasses.replace(method, main=apply(method.main), first=apply(method.first))


def _make_estimator(method: Method, samples: int, classes: int, tasks: int) -> Callable[[Changes], Budget]:
    """`estimate` as a function of changes to the config. What none of them affects is worked out once."""
    weights = sum(size(backbone.params) for backbone in {encoder.backbone for encoder in method.encoders.values()})
    stages = [stage for stage in method.stages.values() if isinstance(stage, Stage)]
    adapters = sum(first + growth * (tasks - 1) for first, growth in map(_adapter_bytes, stages))
    passes = adapters + max(map(step_memory.of_pass, method.encoders.values()))
    steps = [
        (stage.training, stage.encoder.backbone.tokens, step_memory.of_step(method, stage, stage.training, classes))
        for stage in stages
        if stage.training
    ]
    features = FEATURE_BYTES * samples * max(method.dim(name, tasks) for name in method.stages)
    keeps_images = any(stage.training and stage.encoder.renders for stage in stages)
    images = feed.KEPT_SHARE * devices.host_memory() * keeps_images  # their sizes are not known, only this limit

    def needs(changes: Changes) -> Budget:
        heads = [
            _change_head(stage.head, changes).footprint(method.dim(name, tasks), samples, classes)
            for name, stage in method.stages.items()
        ]
        working = passes
        for training, tokens, step in steps:
            layout = _limit_micro_batch(training, tokens, changes.get(_MICRO_BATCH, training.batch_size)).layout(tokens)
            working = max(working, step.total(layout) + step.queued)
        state = adapters + sum(head.state for head in heads)
        generation = state + sum(head.ledger for head in heads)
        learning = features + max(head.memory for head in heads)
        process = RUNTIME + images + min(generation, writer.room())  # with what may be waiting to be written
        if devices.on_cpu():
            count = jax.local_device_count()
            return Budget(process + weights * (1 + count) + max(learning, working * count), generation, state)
        device = weights + sum(head.resident for head in heads) + max(working, *(head.device for head in heads))
        return Budget(process + weights + state + learning, generation, state, PROGRAMS + device)

    return needs


def _change_head(head: Any, changes: Changes) -> Head:
    """The head with those of the changes for which it has a setting."""
    fields = [field.name for field in dataclasses.fields(head)] if dataclasses.is_dataclass(head) else []
    own = {name: changes[f"head.{name}"] for name in fields if f"head.{name}" in changes}
    return dataclasses.replace(head, **own) if own else head


def _suggest_changes(method: Method, fits: Callable[[Changes], bool], begun: bool) -> Changes | None:
    """The mildest changes with which a head fits. Only a narrower one alters the results, and so that comes last."""
    for changes in (_SEQUENTIAL, _SEQUENTIAL | {"head.kernels": "blas"}):
        if fits(changes):
            return changes
    widths = range(WIDTH_STEP, max(getattr(stage.head, "width", 0) for stage in method.stages.values()), WIDTH_STEP)
    width = None if begun else _find_largest(widths, lambda width: fits({**_SEQUENTIAL, _WIDTH: width}))
    if not width:
        return None
    return {_WIDTH: width} if fits({_WIDTH: width}) else {_WIDTH: width, **_SEQUENTIAL}


def _find_largest(values: Sequence[int], fits: Callable[[int], bool]) -> int | None:
    """The last of some rising values that fits."""
    fitting = bisect.bisect(values, False, key=lambda value: not fits(value))
    return values[fitting - 1] if fitting else None


def _limit_micro_batch(training: Training, tokens: int, most: int) -> Training:
    return dataclasses.replace(training, micro_batch=min(training.layout(tokens).micro, most))


def _micro_batch_sizes(stage: Stage | Readout) -> set[int]:
    """The sizes, up to its own, into which a stage's batch can be cut evenly."""
    if not (isinstance(stage, Stage) and stage.training):
        return set()
    own = stage.training.layout(stage.encoder.backbone.tokens).micro
    return {devices.training_layout(stage.training.batch_size, most).micro for most in range(1, own + 1)}


def _adapter_bytes(stage: Stage) -> tuple[int, int]:
    """The bytes of an adapter's state with one task, and those that a second task adds."""
    adapter, backbone, rng = stage.encoder.adapter, stage.encoder.backbone, np.random.default_rng(0)
    start = adapter.init(backbone.vit.architecture, backbone.params)
    if not stage.training:
        return size(start), 0
    one, _ = adapter.propose(rng, start)
    return size(one), size(adapter.propose(rng, one)[0]) - size(one)
