"""A linear classifier trained by gradient, optionally behind an MLP, and optionally aligned on replayed features."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.heads.protocol import Footprint, HeldOut, Scorer, TrainedHead
from boostcl_jax.heads.replay import Gaussians, Replay
from boostcl_jax.heads.sampling import choose_probes
from boostcl_jax.optimisation import layers, loop, losses
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, PyTree, bucket, class_means, in_blocks, padded
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import ALONE, Hosts

COLUMNS = 32  # the axis of a task's classes is padded from here
CLASSES = 128  # and that of all classes from here
ROWS = 128  # samples scored at once
MARGIN = 5.0  # in logits, by which a column that had no gradient is fitted to win


class Trunk(NamedTuple):
    """HiDe's task-identity MLP: LayerNorm(x + MLP(x))."""

    mlp: list[layers.Dense]
    scale: Float[Array, " dim"]
    bias: Float[Array, " dim"]


class Classifier(NamedTuple):
    """A dense layer, and the MLP before it if there is one."""

    out: layers.Dense
    trunk: Trunk | None = None


class LinearMemory(NamedTuple):
    """What only further learning needs."""

    start: Classifier  # of the next task's training
    gaussians: Gaussians  # without replay, only the means
    owners: Int[np.ndarray, " classes"]  # the task that brought each class


class LinearState(NamedTuple):
    """The classifier that answers, and what the next task starts from."""

    classifier: Classifier
    memory: LinearMemory


def hidden(trunk: Trunk | None, features: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
    """Returns what the last layer reads: the trunk's output, or without one the features."""
    if trunk is None:
        return features
    return jax.nn.standardize(features + layers.mlp(trunk.mlp, features), epsilon=1e-5) * trunk.scale + trunk.bias


def logits(classifier: Classifier, features: Float[Array, "*n dim"]) -> Float[jax.Array, "*n columns"]:
    """Returns the classifier's logit for each of its columns."""
    return layers.dense(classifier.out, hidden(classifier.trunk, features))


@dataclass(frozen=True)
class Linear(TrainedHead):
    """A softmax classifier that trains with the adapter, on the columns of the task's own classes.

    Attributes:
        replay: Aligns all columns after each task, on features drawn from stored Gaussians. None does not.
        with_trunk: Whether HiDe-Prompt's task-identity MLP comes before the last layer.
        seed: Seeds the MLP and the replay.
        hosts: This process's place among those that share the replay.
        by_epoch: Whether the replay's learning rate falls once an epoch, instead of at every step.
    """

    replay: Replay | None = None
    with_trunk: bool = False
    seed: int = 0
    hosts: Hosts = ALONE
    by_epoch: bool = False

    def init(self, dim: int) -> LinearState:
        rng, trunk = np.random.default_rng(self.seed), None
        if self.with_trunk:
            trunk = Trunk(layers.new_mlp(rng, [dim, 2 * dim, dim]), np.ones(dim, np.float32), np.zeros(dim, np.float32))
        classifier, nothing = Classifier(layers.new_dense(rng, dim, 0), trunk), np.zeros(0, np.int32)
        return LinearState(classifier, LinearMemory(classifier, Gaussians(nothing, nothing, nothing), nothing))

    def propose(self, state: LinearState, labels: Int[np.ndarray, " present"]) -> Classifier:
        """New classes start at zero: a short task could not train random weights away."""
        start, known = state.memory.start, np.flatnonzero(labels < len(state.memory.owners))
        out = {name: padded(array[..., :0], bucket(len(labels), COLUMNS), -1) for name, array in start.out.items()}
        for name, array in out.items():
            array[..., known] = start.out[name][..., labels[known]]
        return Classifier(out, start.trunk)

    def commit(self, state: LinearState, params: Classifier, labels: Int[np.ndarray, " present"]) -> LinearState:
        owners = state.memory.owners
        classes = max(len(owners), int(labels.max()) + 1)
        out = {name: padded(array, classes, axis=-1).copy() for name, array in state.memory.start.out.items()}
        for name, array in out.items():
            array[..., labels] = params.out[name][..., : len(labels)]
        owners = np.append(owners, np.full(classes - len(owners), owners.max(initial=-1) + 1, np.int32))
        trained = Classifier(out, params.trunk)
        return LinearState(trained, LinearMemory(trained, state.memory.gaussians, owners))

    def learn(
        self, state: LinearState, features: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]
    ) -> tuple[LinearState, HeldOut]:
        """The estimate is on the training features, and on replayed ones for the classes that are absent."""
        probes = self.probes(labels)
        seen, truth = features[probes], labels[probes]
        start, earlier, owners = state.memory
        if self.replay:  # the number of its Gaussians can set that of the steps, which all hosts take together
            gaussians = self.hosts.adopt(self.replay.summarise(features, labels))
        else:
            gaussians = _class_means(features, labels)
        if len(earlier.labels):
            gaussians = Gaussians(*map(np.concatenate, zip(earlier, gaussians, strict=True)))
        means = gaussians.means
        if start.trunk is not None:
            means = in_blocks(functools.partial(_hidden, start.trunk), means, ROWS)
        final = start._replace(out=_fit_untrained_columns(start.out, means, gaussians.labels))
        if self.replay and owners.any():
            final = self._align(self.replay, final, gaussians, owners)
        next_start = final if self.replay and self.replay.lasting else start
        state = LinearState(final, LinearMemory(next_start, gaussians, owners))

        if self.replay:
            rng, absent = np.random.default_rng(self.seed), np.flatnonzero(~np.isin(gaussians.labels, labels))
            which = rng.choice(absent, 10 * len(np.unique(gaussians.labels[absent])))
            seen, truth = np.concatenate([seen, gaussians.draw(rng, which)]), np.append(truth, gaussians.labels[which])
        return state, HeldOut(self.apply(state, seen), truth)

    def apply(self, state: LinearState, features: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n classes"]:
        return self.scorer(state)(features)

    def scorer(self, state: LinearState) -> Scorer:
        classes, placed = len(state.classifier.out["bias"]), jax.device_put(_pad_columns(state.classifier))
        block = functools.partial(_probabilities, placed, classes)
        return lambda features: in_blocks(block, np.asarray(features, np.float32), ROWS)[:, :classes]

    def probes(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " probes"]:
        return choose_probes(labels, self.seed)

    def footprint(self, dim: int, samples: int, classes: int) -> Footprint:
        gaussians = self.replay.size(dim) * classes if self.replay else 0
        state = 4 * (2 * dim * (classes + 4 * dim * self.with_trunk) + gaussians)
        return Footprint(memory=3 * state, state=state)

    def _align(self, replay: Replay, start: Classifier, gaussians: Gaussians, owners: np.ndarray) -> Classifier:
        classes, columns = len(owners), bucket(len(owners), CLASSES)
        layout = devices.training_layout(replay.samples, replay.samples)

        def epoch(number: int) -> Iterator[loop.Batch]:
            rng = np.random.default_rng([self.seed, len(gaussians.labels), number])
            sources, which = replay.plan(rng, gaussians, owners)
            drawn = sources.draw(rng, which), sources.labels[which]
            for batch in zip(*(np.split(array, len(which) // replay.samples) for array in drawn), strict=True):
                yield loop.share_of(batch, layout, self.hosts)

        examples = len(replay.plan(np.random.default_rng(0), gaussians, owners)[1])
        epochs = loop.Loop("replay", replay.epochs, examples, replay.samples, layout, epoch)
        params = {"head": _pad_columns(start)}
        blocks = padded(np.equal.outer(owners, np.arange(bucket(owners.max() + 1, 16))), columns)
        optimiser = Optimiser(0.0, replay.rate, "cosine", clip=0.0, kind="sgd", epochs=replay.epochs * self.by_epoch)
        trained = loop.fit(Alignment(replay.temperature), params, blocks, optimiser, epochs, Context(self.hosts))
        aligned = trained["head"]
        return aligned._replace(out=jax.tree.map(lambda array: array[..., :classes], aligned.out))


@dataclass(frozen=True)
class Alignment(loop.Loss):
    """Cross-entropy over all seen classes. `blocks` [classes, tasks] marks each class's task."""

    temperature: float

    def score(self, params: PyTree, blocks: jax.Array, encoded: PyTree, mask: jax.Array) -> tuple[jax.Array, PyTree]:
        """Returns the cross-entropy of a batch of features. With a temperature, the logits are normalised as SLCA's."""
        features, labels = encoded
        raw = logits(params["head"], features)
        if self.temperature:
            norms = jnp.sqrt(raw**2 @ blocks + 1e-12)
            raw /= self.temperature * jnp.mean(norms, axis=1, where=blocks.any(axis=0), keepdims=True)
        return losses.cross_entropy(raw, labels, blocks.any(axis=1)), ()


def _fit_untrained_columns(
    out: layers.Dense, means: Float[np.ndarray, "n dim"], labels: Int[np.ndarray, " n"]
) -> layers.Dense:
    """Returns `out`, with each column that is still zero fitted to the class means by least squares.

    Such a class was alone in its task, where cross-entropy has no gradient.
    Its column is to beat the best trained one by `MARGIN` at its own mean, and to lose by as much at the others.
    """
    kernel, bias = np.array(out["kernel"]), np.array(out["bias"])
    lone = np.flatnonzero(~kernel.any(axis=0))
    if not len(lone):
        return out
    trained = np.delete(means @ kernel + bias, lone, axis=1)
    best = trained.max(axis=1, keepdims=True) if trained.size else 0.0
    targets, centre = best + np.where(labels[:, None] == lone, MARGIN, -MARGIN), means.mean(axis=0)
    kernel[:, lone] = np.linalg.lstsq(means - centre, targets - targets.mean(axis=0), rcond=1e-2)[0]
    bias[lone] = targets.mean(axis=0) - centre @ kernel[:, lone]
    return {"kernel": kernel, "bias": bias}


def _class_means(features: np.ndarray, labels: np.ndarray) -> Gaussians:
    present = np.unique(labels).astype(np.int32)
    means = class_means(features, labels)
    return Gaussians(means, np.zeros((len(present), 1), np.float32), present)


def _pad_columns(classifier: Classifier) -> Classifier:
    columns = bucket(len(classifier.out["bias"]), CLASSES)
    return classifier._replace(out=jax.tree.map(lambda array: padded(array, columns, axis=-1), classifier.out))


_hidden = jax.jit(hidden)


@jax.jit
def _probabilities(classifier: Classifier, classes: int, features: jax.Array) -> jax.Array:
    raw = logits(classifier, features)
    return jax.nn.softmax(raw, where=jnp.arange(raw.shape[1]) < classes)
