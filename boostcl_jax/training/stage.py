"""The gradient phase of a stage: one task's images train its adapter, and its head if that is trained too."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.heads.linear import COLUMNS
from boostcl_jax.heads.protocol import Head, TrainedHead
from boostcl_jax.images.feed import Feed
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.images.views import Transform
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import PyTree, bucket, growing_bucket, padded
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.training.criteria import Criterion, TaskClasses
from boostcl_jax.training.distillation import Distillation, Distilled
from boostcl_jax.training.objective import Constants, Examples, Objective
from boostcl_jax.training.patch_dropout import count_kept


@dataclass(frozen=True)
class Training:
    """How a stage is trained on each task.

    Attributes:
        criterion: What the adapter is trained towards.
        epochs: The passes over the task's images.
        batch_size: The images of a step, over all devices and hosts.
        optimiser: How gradients become updates.
        augmentation: Gives the random view of an image, for an image size.
        micro_batch: The most images on a device at once. With 0 it is chosen for the kind of device.
        distillation: Self-distillation, with the backbone at the size of its small crops.
        patch_dropout: The share of an image's patches that a step leaves out.
        epoch_share: The share of the task's images that an epoch draws, each time anew.
    """

    criterion: Criterion
    epochs: int
    batch_size: int
    optimiser: Optimiser
    augmentation: Callable[[int], Transform]
    micro_batch: int = 0
    distillation: tuple[Distillation, Backbone] | None = None
    patch_dropout: float = 0.0
    epoch_share: float = 1.0

    def layout(self, tokens: int) -> devices.Layout:
        """Returns how a batch of images is cut for the devices, if a whole image has this many tokens."""
        # An accelerator takes its whole share, unless the memory check, which asks all hosts, has set a limit.
        kept = count_kept(tokens, self.patch_dropout)
        most = self.micro_batch or (devices.cpu_micro_batch(kept) if devices.on_cpu() else self.batch_size)
        return devices.training_layout(self.batch_size, most)


class TaskData(NamedTuple):
    """One task, as training takes it."""

    data: ImageSet
    tasks: Int[np.ndarray, " n"]  # the task of each image's class
    queries: Float[np.ndarray, "n query"] | None
    has_new_classes: bool
    seed: Sequence[int]
    name: str  # of the stage

    def subset(self, kept: Bool[np.ndarray, " n"]) -> "TaskData":
        """Returns the same task with only these images."""
        queries = None if self.queries is None else self.queries[kept]
        return self._replace(data=self.data.subset(kept), tasks=self.tasks[kept], queries=queries)


class Descent(NamedTuple):
    """The gradient loop of one stage on one task, as the arguments of `loop.fit`."""

    objective: Objective
    params: PyTree
    constants: Constants
    optimiser: Optimiser
    epochs: loop.Loop


def train(
    encoder: Encoder,
    head: Head,
    training: Training,
    states: tuple[PyTree, PyTree],
    old: Clusters,
    task: TaskData,
    context: Context,
) -> tuple[PyTree, PyTree]:
    """Trains a stage on one task. Only new classes give the adapter something to train.

    Args:
        encoder: The stage's backbone and adapter.
        head: The stage's head. Unless it is a `TrainedHead`, the criterion brings a network of its own.
        training: The settings.
        states: The adapter's and the head's states before the task.
        old: What the criterion remembers of earlier classes.
        task: The images.
        context: Where it happens.

    Returns:
        The adapter's and the head's states after the task.
    """
    (adapter_state, head_state), adapter, rng = states, encoder.adapter, np.random.default_rng(task.seed)
    present = np.unique(task.data.labels)
    adapter_state, params = propose(encoder, head, training, states, task, rng)
    if params is None:
        return adapter_state, head_state

    if len(present) > 1:  # one class alone teaches nothing
        newest = np.full_like(task.tasks, task.tasks.max())  # images of known classes train its part too

        def class_tokens(rows: np.ndarray) -> np.ndarray:
            queries = None if task.queries is None else task.queries[rows]
            features = encoder(adapter_state, task.data.images, rows, newest[rows], context, queries)
            return features[:, -encoder.backbone.dim :]

        params["head"] = training.criterion.start(params["head"], class_tokens, task.data.labels)
        descent = prepare_descent(encoder, training, adapter_state, params, old, task, rng, context)
        params = _fit_or_recall(descent, context)

    if params["adapter"] is not None:
        adapter_state = jax.device_get(adapter.commit(adapter_state, params["adapter"]))
        adapter_state = adapter.credit(adapter_state, len(task.data) if len(present) > 1 else 0)
    if isinstance(head, TrainedHead):
        head_state = head.commit(head_state, params["head"], present)
    return adapter_state, head_state


def task_classes(classes: int, old: Clusters) -> TaskClasses:
    """Returns what a criterion knows of a task of this many classes, padded to a few sizes."""
    rows = growing_bucket(len(old.labels), 256)
    is_present, is_old = np.arange(bucket(classes, COLUMNS)) < classes, np.arange(rows) < len(old.labels)
    return TaskClasses(is_present, Clusters(*(padded(array, rows) for array in old)), is_old)


def propose(
    encoder: Encoder,
    head: Head,
    training: Training,
    states: tuple[PyTree, PyTree],
    task: TaskData,
    rng: np.random.Generator,
) -> tuple[PyTree, dict[str, PyTree] | None]:
    """Returns the adapter's state with room for a task, and the task's trainable parameters, if it has any."""
    (adapter_state, head_state), present = states, np.unique(task.data.labels)
    params = dict[str, PyTree](adapter=None)
    if task.has_new_classes:
        adapter_state, params["adapter"] = encoder.adapter.propose(rng, adapter_state)
    if isinstance(head, TrainedHead):
        params["head"] = head.propose(head_state, present)
    elif params["adapter"] is None:
        return adapter_state, None
    else:
        params["head"] = training.criterion.init(rng, encoder.backbone.dim, bucket(len(present), COLUMNS))
    return adapter_state, params


def prepare_descent(
    encoder: Encoder,
    training: Training,
    adapter_state: PyTree,
    params: PyTree,
    old: Clusters,
    task: TaskData,
    rng: np.random.Generator,
    context: Context,
) -> Descent:
    """Returns the gradient loop that trains what `propose` gave, ready to run."""
    backbone, adapter = encoder.backbone.for_training(context.hosts), encoder.adapter
    part = adapter.only(adapter_state, int(adapter.parts(task.tasks.max(keepdims=True))[0]))
    known = task_classes(len(np.unique(task.data.labels)), context.hosts.adopt(old))
    constants = Constants(backbone.weights, part, known)
    parts = _agree_on_attention(backbone, context.hosts), adapter, training.criterion
    objective = Objective(*parts, patch_dropout=training.patch_dropout)
    views = [training.augmentation(backbone.image_size)]
    if training.distillation:
        (distillation, local), first_epoch = training.distillation, 1 / max(training.epochs, 1)
        objective = Distilled(*parts, distillation, first_epoch, patch_dropout=training.patch_dropout)
        constants = constants._replace(local_positions=local.positions)
        params = params | distillation.init(rng, backbone.dim, params["head"])
        views += distillation.views(backbone.image_size, local.image_size)
    feed = Feed(task.data.images, views, on_device=encoder.renders, hosts=context.hosts, reading=encoder.reading)
    epochs = make_epochs(training, task, feed, training.layout(backbone.tokens))
    return Descent(objective, params, constants, training.optimiser, epochs)


def make_epochs(training: Training, task: TaskData, feed: Feed, layout: devices.Layout) -> loop.Loop:
    """Returns a task's batches. An image's order, views and seed depend on the epoch and its position alone."""
    count, labels = len(task.data), np.unique(task.data.labels, return_inverse=True)[1].astype(np.int32)
    drawn = math.ceil(round(training.epoch_share * count, 9))  # 0.07 * 100 is a little above 7

    def epoch(number: int) -> Iterator[loop.Batch]:
        seed = (*task.seed, number + 1)
        rng = np.random.default_rng(seed)
        order, seeds = rng.permutation(count)[:drawn], rng.integers(0, 2**32, count, np.uint32)
        batches = feed.batches(order, batch_size=training.batch_size, rows=layout.rows, seed=seed)
        for (pixels, *crops), edits, rows, mask in batches:
            inputs = Inputs(pixels, task.tasks[rows], None if task.queries is None else task.queries[rows], seeds[rows])
            yield Examples(inputs, labels[rows], tuple(crops), edits), mask

    return loop.Loop(f"{task.name} stage", training.epochs, drawn, training.batch_size, layout, epoch)


def _agree_on_attention(backbone: Backbone, hosts: Hosts) -> ViT:
    """The ViT, with plain attention if only some hosts can fuse it. They must all compile the same step."""
    if hosts.count > 1 and len(np.unique(hosts.gather(backbone.fuses_attention))) > 1:
        return backbone.vit.clone(attention="plain")
    return backbone.vit


def _fit_or_recall(descent: Descent, context: Context) -> PyTree:
    """The parameters after the gradient loop, or from a cache that has seen the same loop."""
    run = functools.partial(loop.fit, *descent, context)
    if not context.cache:
        return run()
    every_batch = itertools.chain.from_iterable(map(descent.epochs.epoch, range(descent.epochs.epochs)))
    return context.cache.tree(itertools.chain(descent[:-1], every_batch), descent.params, run)
