"""The gradient phase of a stage: one task's images train its adapter, and its head if that is trained too."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax import devices, fit
from boostcl_jax.base import Head, Inputs, PyTree, Switching, TrainedHead, bucket, padded
from boostcl_jax.context import Context
from boostcl_jax.criteria import Criterion, FromMeans, Known
from boostcl_jax.data.loader import batches
from boostcl_jax.data.sets import ImageSet
from boostcl_jax.data.transforms import Transform
from boostcl_jax.encoder import Encoder
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.heads.linear import COLUMNS
from boostcl_jax.objective import Constants, Distillation, Distilled, Examples, Objective
from boostcl_jax.optimiser import Optimiser
from boostcl_jax.vit.backbone import Backbone


@dataclass(frozen=True)
class Training:
    criterion: Criterion
    epochs: int
    batch_size: int
    optimiser: Optimiser
    augmentation: Callable[[int], Transform]  # by image size
    micro_batch: int = 0  # the most images on a device at once; 0: chosen for the device
    distillation: tuple[Distillation, Backbone] | None = None  # with the backbone at the size of the local crops

    def layout(self, tokens: int) -> devices.Layout:
        return devices.training_layout(self.batch_size, self.micro_batch or devices.micro_batch(tokens))


class Material(NamedTuple):
    """One task, as training takes it."""

    data: ImageSet
    tasks: Int[np.ndarray, " n"]  # the task of each image's class
    queries: Float[np.ndarray, "n query"] | None
    has_new_classes: bool
    seed: Sequence[int]
    name: str


def train(
    encoder: Encoder,
    head: Head,
    training: Training,
    states: tuple[PyTree, PyTree],
    old: Clusters,
    task: Material,
    context: Context,
) -> tuple[PyTree, PyTree]:
    """The adapter's and the head's states after the task. Only new classes give the adapter something to train."""
    (adapter_state, head_state), backbone, rng = states, encoder.backbone, np.random.default_rng(task.seed)
    present, params = np.unique(task.data.labels), dict[str, PyTree](adapter=None)
    if task.has_new_classes:
        adapter_state, params["adapter"] = encoder.adapter.propose(rng, adapter_state)
    if isinstance(head, TrainedHead):
        params["head"] = head.propose(head_state, present)
    elif params["adapter"] is None:
        return adapter_state, head_state
    else:
        params["head"] = training.criterion.init(rng, backbone.dim, bucket(len(present), COLUMNS))

    if len(present) > 1:  # one class alone teaches nothing
        objective = Objective(backbone.vit, encoder.adapter, training.criterion)
        constants = Constants(backbone.weights, adapter_state, known(len(present), old))
        if isinstance(encoder.adapter, Switching):  # images of known classes train the new task's part too
            task = task._replace(tasks=np.full_like(task.tasks, task.tasks.max()))
            constants = constants._replace(adapter=encoder.adapter.only(adapter_state, int(task.tasks[0])))
            adapter_state = encoder.adapter.credit(adapter_state, len(task.data))
        if isinstance(criterion := training.criterion, FromMeans):
            labels = task.data.labels
            rows = np.concatenate([np.flatnonzero(labels == label)[: criterion.samples] for label in present])
            features = encoder(adapter_state, task.data.images, rows, task.tasks[rows], context)
            params["head"] = criterion.started(params["head"], features, labels[rows])
        views = [training.augmentation(backbone.image_size)]
        if training.distillation:
            distillation, local = training.distillation
            objective = Distilled(
                backbone.vit, encoder.adapter, training.criterion, distillation, 1 / max(training.epochs, 1)
            )
            constants = constants._replace(local_positions=local.params["positions"])
            params |= distillation.init(rng, backbone.dim, params["head"])
            views += distillation.views(backbone.image_size, local.image_size)
        loop = _loop(training, task, views, training.layout(backbone.tokens), context)
        params = _fitted(objective, params, constants, training.optimiser, loop, context)

    if params["adapter"] is not None:
        adapter_state = jax.device_get(encoder.adapter.commit(adapter_state, params["adapter"]))
    if isinstance(head, TrainedHead):
        head_state = head.commit(head_state, params["head"], present)
    return adapter_state, head_state


def known(classes: int, old: Clusters) -> Known:
    rows = bucket(len(old.labels), 256)
    is_present, is_old = np.arange(bucket(classes, COLUMNS)) < classes, np.arange(rows) < len(old.labels)
    return Known(is_present, Clusters(*(padded(array, rows) for array in old)), is_old)


def _fitted(
    objective: Objective, params: PyTree, constants: Constants, optimiser: Optimiser, loop: fit.Loop, context: Context
) -> PyTree:
    run = functools.partial(fit.fit, objective, params, constants, optimiser, loop, context)
    if not context.shelf:
        return run()
    every_batch = itertools.chain.from_iterable(map(loop.epoch, range(loop.epochs)))
    return context.shelf.tree(itertools.chain([objective, params, constants, optimiser], every_batch), params, run)


def _loop(
    training: Training, task: Material, views: list[Transform], layout: devices.Layout, context: Context
) -> fit.Loop:
    """An image's order, views and seed depend on the epoch and its position, and on no device or host."""
    data, hosts = task.data, context.hosts
    labels = np.unique(data.labels, return_inverse=True)[1].astype(np.int32)

    def epoch(number: int) -> Iterator[fit.Batch]:
        seed = (*task.seed, number + 1)
        rng = np.random.default_rng(seed)
        order, seeds = rng.permutation(len(data)), rng.integers(0, 2**32, len(data), np.uint32)
        streams = [
            batches(
                data.images, order, view, batch_size=training.batch_size, rows=layout.rows,
                seed=(*seed, which), host=hosts.index, hosts=hosts.count,
            )
            for which, view in enumerate(views)
        ]  # fmt: skip
        for (pixels, rows, mask), *crops in zip(*streams, strict=True):
            inputs = Inputs(pixels, task.tasks[rows], None if task.queries is None else task.queries[rows], seeds[rows])
            yield Examples(inputs, labels[rows], tuple(crop.pixels for crop in crops)), mask

    return fit.Loop(f"{task.name} stage", training.epochs, len(data), training.batch_size, layout, epoch)
