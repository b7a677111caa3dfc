"""How a method learns a task."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.heads import calibration
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.heads.copies import find_groups
from boostcl_jax.heads.protocol import DoubtingHead, Earlier, FollowingHead, Head, HeldOut, TrainedHead
from boostcl_jax.images.sets import ImageSet, held_out_rows
from boostcl_jax.learning import drift, policies
from boostcl_jax.learning.method import Method, Readout, Stage
from boostcl_jax.runtime.arrays import Array, PyTree
from boostcl_jax.runtime.context import Context, Ledger
from boostcl_jax.training.stage import TaskData, train


class StageState(NamedTuple):
    """What one stage has learned."""

    adapter: PyTree  # None for a readout
    head: PyTree
    calibration: calibration.Calibration
    memory: Clusters  # what the criterion remembers of old classes


class State(NamedTuple):
    """All that a method has learned, apart from its ledgers. The field names are the array names on disk."""

    stages: dict[str, StageState]
    owners: Int[np.ndarray, " classes"]  # the task that brought each class
    threshold: Float[np.ndarray, ""]  # of the first stage's confidence, for a policy that filters


class TaskScores(NamedTuple):
    """The scores of the main head's `probes`, as if each had not been learned, and nor had its near copies."""

    scores: Float[np.ndarray, "probes classes"]
    labels: Int[np.ndarray, " probes"]
    groups: Int[np.ndarray, " n"]  # of near copies, for every image of the task
    trained: bool  # whether gradients were taken on these images, which flatters their scores


def init(method: Method) -> State:
    """Returns the state of a method that has learned nothing."""
    stages = {}
    for name, stage in method.stages.items():
        adapter, backbone = None, method.encoders[method.sources(name)[0].stage].backbone
        if isinstance(stage, Stage):
            adapter = stage.encoder.adapter.init(backbone.vit.architecture, backbone.params)
        head = stage.head.init(method.dim(name))
        stages[name] = StageState(adapter, head, calibration.init(), Clusters.none(backbone.dim))
    return State(stages, np.zeros(0, np.int32), np.ones(()))


def learn_task(
    method: Method, state: State, data: ImageSet, context: Context, frozen: Float[np.ndarray, "n dim"] | None = None
) -> tuple[State, TaskScores]:
    """Learns from `data` alone: each stage in turn trains its adapter, and then its head learns the features.

    The new classes make one task with one prompt. More images of a known class go under that class's own.

    Args:
        method: What learns.
        state: What it has learned so far.
        data: The images. New labels follow on from the known ones, which may appear again.
        context: Where it happens.
        frozen: The images' features, if they are at hand and the main encoder has no adapter to change them.

    Returns:
        The new state, and what the task says of it.
    """
    known, classes = len(state.owners), max(len(state.owners), int(data.labels.max()) + 1)
    owners = np.append(state.owners, np.full(classes - known, state.owners.max(initial=-1) + 1, np.int32))
    stages, estimates, threshold = dict(state.stages), dict[str, HeldOut](), state.threshold
    features = _TaskFeatures(method.for_learning(), stages, data, owners, context, frozen)
    queries = features("query") if method.query else None
    trained = False

    for number, (name, stage) in enumerate(method.stages.items()):
        held = held_out_rows(data.labels, stage.withheld) if stage.withheld else np.zeros(len(data), bool)
        earlier = None
        if stage.training:
            seed = (method.seed, int(owners.max()), number)
            task = TaskData(data, owners[data.labels], queries, classes > known, seed, name).subset(~held)
            learned = stages[name]
            with context.monitor.phase("training"):
                adapter, head = train(
                    stage.encoder, stage.head, stage.training, learned[:2], learned.memory, task, context
                )
            adapted = not _equal_trees(learned.adapter, adapter)
            trained |= len(np.unique(task.data.labels)) > 1 and (adapted or isinstance(stage.head, TrainedHead))
            if known and stage.follows and adapted:
                adapter, earlier = drift.limit_drift(stage, learned.adapter, adapter, learned.head, task, context)
            stages[name] = learned._replace(adapter=adapter, head=head)
        found = features(name)
        with context.monitor.phase("head"):
            stages[name], estimates[name] = _learn_features(
                stage, stages[name], found, data.labels, held, known, context.ledger(name), earlier
            )
        if stage is method.first:
            scores, labels = estimates[name]
            confidences = confidence(stage, stages[name], scores)
            threshold = np.asarray(policies.threshold(confidences, 1 / np.bincount(labels)[labels]))

    held_out = estimates["main"]
    if method.ensemble:  # the heads probe the same samples, and it is their mean that needs calibrating
        members = [estimates[name].scores for name in ("main", *method.ensemble)]
        held_out = held_out._replace(scores=np.mean(members, axis=0))
        sizes = method.main.head.class_sizes(stages["main"].head)
        calibrated = calibration.update(state.stages["main"].calibration, held_out, data.labels, known, sizes)
        stages["main"] = stages["main"]._replace(calibration=calibrated)
    return State(stages, owners, threshold), TaskScores(*held_out, find_groups(features("main"), data.labels), trained)


def acquaint(method: Method, state: State, ledger: Callable[[str], Ledger]) -> State:
    """Returns the state of an earlier release, with what its heads need to tell images of no known class."""
    stages = dict(state.stages)
    for name, stage in method.stages.items():
        if isinstance(stage.head, DoubtingHead):
            stages[name] = stages[name]._replace(head=stage.head.acquaint(stages[name].head, ledger(name)))
    return state._replace(stages=stages)


def probabilities(head: Head, state: StageState, scores: Float[Array, "n classes"]) -> Float[Any, "n classes"]:
    """Returns the calibrated probabilities that a head's scores stand for."""
    return calibration.probabilities(None if head.output == "logits" else state.calibration, scores)


def confidence(stage: Stage | Readout, state: StageState, scores: Float[Array, "n classes"]) -> Float[Any, " n"]:
    """Returns the largest softmax probability. A head that has no softmax of its own lends its calibrated one."""
    return (scores if stage.head.output == "probabilities" else probabilities(stage.head, state, scores)).max(axis=1)


class _TaskFeatures:
    """The features of a task's images, by the name of the head that reads them. No pass is made twice."""

    def __init__(
        self,
        method: Method,
        stages: dict[str, StageState],
        data: ImageSet,
        owners: np.ndarray,
        context: Context,
        frozen: np.ndarray | None,
    ) -> None:
        self.method, self.stages, self.data, self.owners, self.context = method, stages, data, owners, context
        self._cache = dict[tuple[str, bytes], np.ndarray]()
        if frozen is not None:
            self._cache["main", owners[data.labels].tobytes()] = frozen

    def __call__(self, name: str) -> Float[np.ndarray, "n dim"]:
        own, sources = self.owners[self.data.labels], self.method.sources(name, int(self.owners.max()) + 1)
        found = [self._encode(source.stage, source.tasks(own, self.owners)) for source in sources]
        return found[0] if len(found) == 1 else np.hstack(found)

    def _encode(self, name: str, tasks: np.ndarray) -> np.ndarray:
        key = name, tasks.tobytes()
        if key not in self._cache:
            adapter = self.stages[name].adapter if name in self.stages else None
            queries = self("query") if name == "main" and self.method.query else None
            with self.context.monitor.phase("features"):
                self._cache[key] = self.method.encoders[name](
                    adapter, self.data.images, np.arange(len(tasks)), tasks, self.context, queries
                )
        return self._cache[key]


def _equal_trees(one: PyTree, other: PyTree) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(one), jax.tree.leaves(other)))


def _learn_features(
    stage: Stage | Readout,
    state: StageState,
    features: Float[np.ndarray, "n dim"],
    labels: Int[np.ndarray, " n"],
    held: Bool[np.ndarray, " n"],
    known: int,
    ledger: Ledger,
    earlier: Earlier | None,
) -> tuple[StageState, HeldOut]:
    """Updates the head, its calibration, and what the criterion remembers. The `held` rows are only scored."""
    adapter, head, calibrated, memory = state
    rows = ~held if held.any() else slice(None)  # a slice is no copy
    if earlier and isinstance(stage.head, FollowingHead):
        head, held_out = stage.head.follow(head, features[rows], labels[rows], ledger, earlier)
    else:
        head, held_out = stage.head.update(head, features[rows], labels[rows], ledger)
    if held.any():
        others = ~np.isin(held_out.labels, labels[held])
        scores = np.concatenate([held_out.scores[others], stage.head.apply(head, features[held])])
        held_out = HeldOut(scores, np.append(held_out.labels[others], labels[held]))
    new = labels >= known
    if stage.training and new.any():
        class_tokens = features[new, -stage.encoder.backbone.dim :]
        memory = memory.joined(stage.training.criterion.remember(class_tokens, labels[new]))
    if stage.head.output != "logits":
        calibrated = calibration.update(calibrated, held_out, labels, known, stage.head.class_sizes(head))
    return StageState(adapter, head, calibrated, memory), held_out
