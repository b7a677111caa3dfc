"""A method as stages and a policy, and how it learns a task."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax import calibration, policies
from boostcl_jax.base import Head, HeldOut, PyTree, TrainedHead
from boostcl_jax.context import Context
from boostcl_jax.data.sets import ImageSet, held_out_rows
from boostcl_jax.encoder import Encoder
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.training import Material, Training, train


@dataclass(frozen=True)
class Stage:
    encoder: Encoder
    head: Head
    training: Training | None = None
    drifts: bool = False  # whether later tasks change the features of earlier images
    withheld: float = 0.0  # the share of images kept out of learning, to see how sure the head is of unseen ones
    under: int | None = None  # if set, it has no adapter of its own, and sees all images as main's does this task's


@dataclass(frozen=True)
class Method:
    main: Stage
    first: Stage | None = None  # names a class, and so a task, before the main stage runs
    query: Encoder | None = None  # gives the main stage's adapter a query for each image
    policy: policies.Policy = policies.direct
    seed: int = 0
    shared: Stage | None = None  # one more opinion on every image; the three stages' scores are averaged

    @property
    def stages(self) -> dict[str, Stage]:
        """In the order in which they learn: one that borrows the main adapter comes after it."""
        stages = {"first": self.first, "main": self.main, "shared": self.shared}
        present = [(name, stage) for name, stage in stages.items() if stage]
        return dict(sorted(present, key=lambda entry: entry[1].under is not None))

    @property
    def encoders(self) -> dict[str, Encoder]:
        return {name: stage.encoder for name, stage in self.stages.items()} | (
            {"query": self.query} if self.query else {}
        )


class StageState(NamedTuple):
    adapter: PyTree
    head: PyTree
    calibration: calibration.Calibration
    memory: Clusters  # what the criterion remembers of old classes


class State(NamedTuple):
    """All that a method has learned, apart from its ledgers."""

    stages: dict[str, StageState]
    owners: Int[np.ndarray, " classes"]  # the task that brought each class
    threshold: Float[np.ndarray, ""]  # of the first stage's confidence, for a policy that filters


def init(method: Method) -> State:
    stages = {}
    for name, stage in method.stages.items():
        backbone, dim = stage.encoder.backbone, stage.encoder.dim
        adapter = (
            stage.encoder.adapter.init(backbone.vit.architecture, backbone.params) if stage.under is None else None
        )
        stages[name] = StageState(adapter, stage.head.init(dim), calibration.init(), Clusters.none(backbone.dim))
    return State(stages, np.zeros(0, np.int32), np.ones(()))


def learn_task(method: Method, state: State, data: ImageSet, context: Context) -> tuple[State, HeldOut]:
    """Learns from `data` alone. New labels follow on from the known ones, which may appear again.

    The new classes make one task with one prompt. More images of a known class go under its own.
    """
    known, classes = len(state.owners), max(len(state.owners), int(data.labels.max()) + 1)
    owners = np.append(state.owners, np.full(classes - known, state.owners.max(initial=-1) + 1, np.int32))
    queries = None
    if method.query:
        with context.monitor.phase("features"):
            queries = method.query(None, data.images, np.arange(len(data)), owners[data.labels], context)

    stages, estimates, threshold = dict[str, StageState](), dict[str, HeldOut](), state.threshold
    for name, stage in method.stages.items():
        seed = (method.seed, int(owners.max()), len(stages))
        task = Material(data, owners[data.labels], queries, classes > known, seed, name)
        if stage.under is None:
            stages[name], held_out = _learn_stage(stage, state.stages[name], task, known, context)
        else:
            lent = state.stages[name]._replace(adapter=stages["main"].adapter)
            task = task._replace(tasks=np.full(len(data), borrowed_task(stage.under, owners), np.int32))
            learned, held_out = _learn_stage(stage, lent, task, known, context)
            stages[name] = learned._replace(adapter=None)
        estimates[name] = held_out
        if stage is method.first:
            sure = confidence(stage, stages[name], held_out.scores)
            threshold = np.asarray(policies.threshold(sure, 1 / np.bincount(held_out.labels)[held_out.labels]))

    held_out = estimates["main"]
    if method.shared:  # the heads probe the same samples, and it is their mean that needs calibrating
        held_out = held_out._replace(scores=np.mean([each.scores for each in estimates.values()], axis=0))
        calibrated = calibration.update(state.stages["main"].calibration, held_out, data.labels, known)
        stages["main"] = stages["main"]._replace(calibration=calibrated)
    return State(stages, owners, threshold), held_out


def borrowed_task(under: int, owners: Int[np.ndarray, " classes"]) -> int:
    """While there is only one task, all stages see the same features, and a prediction takes one pass."""
    return under if owners.any() else 0


def confidence(stage: Stage, state: StageState, scores: np.ndarray) -> Float[np.ndarray, " n"]:
    """The largest softmax probability. A head that has no softmax of its own lends its calibrated one."""
    own = isinstance(stage.head, TrainedHead)
    return (scores if own else calibration.probabilities(state.calibration, scores)).max(axis=1)


def _learn_stage(
    stage: Stage, state: StageState, task: Material, known: int, context: Context
) -> tuple[StageState, HeldOut]:
    (adapter, head, calibrated, memory), data = state, task.data
    held = held_out_rows(data.labels, stage.withheld) if stage.withheld else np.zeros(len(data), bool)
    if stage.training:
        kept = task._replace(
            data=data.subset(~held),
            tasks=task.tasks[~held],
            queries=None if task.queries is None else task.queries[~held],
        )
        with context.monitor.phase("training"):
            adapter, head = train(stage.encoder, stage.head, stage.training, (adapter, head), memory, kept, context)
    with context.monitor.phase("features"):
        features = stage.encoder(adapter, data.images, np.arange(len(data)), task.tasks, context, task.queries)
    with context.monitor.phase("head"):
        rows = ~held if held.any() else slice(None)  # a slice is no copy
        head, held_out = stage.head.update(head, features[rows], data.labels[rows], context.ledger(task.name))
        if held.any():
            others = ~np.isin(held_out.labels, data.labels[held])
            scores = np.concatenate([held_out.scores[others], stage.head.apply(head, features[held])])
            held_out = HeldOut(scores, np.append(held_out.labels[others], data.labels[held]))
        if stage.training and (new := data.labels >= known).any():
            adapted = features[new, -stage.encoder.backbone.dim :]
            memory = memory.joined(stage.training.criterion.remember(adapted, data.labels[new]))
        calibrated = calibration.update(calibrated, held_out, data.labels, known)
    return StageState(adapter, head, calibrated, memory), held_out
