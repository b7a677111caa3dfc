"""Tiny runs of the paper configs, which the authors' code has made too, from the same weights, starts and batches."""

import jax
import numpy as np
import optax

from boostcl_jax import config, methods
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.monitor import Monitor
from tests import synthetic
from tests.backbones.layouts import timm_layout, write_timm

TASKS, CLASSES, IMAGES, TEST_IMAGES = 3, 3, 8, 2  # classes in a task, and images in a class
DEPTH, HEADS = 6, 2  # one block more than gets a prefix

TINY = {
    "backbone.image_size": synthetic.SIZE,
    "backbone.dtype": "float32",
    "data.crop": 1.0,
    "data.min_area": 1.0,
    "data.flip": False,
    "data.brightness": 0.0,
    "train.epochs": 4,
    "train.batch_size": 8,
    "head.width": 32,
}
RUNS = {
    "l2p": ("l2p", {"train.clip": 0}),
    "l2p-by-task": ("l2p", {"train.clip": 0, "prompt.pool": 20, "prompt.by_task": True, "prompt.pull": 0.5, "seed": 1}),
    "dualprompt": ("dualprompt", {"train.clip": 0}),
    "coda": ("coda", {}),
    "hide": ("hide", {"prompt.group": 4, "replay.clusters": 3, "replay.epochs": 4}),
    "sprompt": ("sprompt", {}),
    "ranpac-bottleneck": ("ranpac", {}),
    "ranpac-ssf": ("ranpac", {"adapter.kind": "ssf"}),
    "ranpac-vpt": ("ranpac", {"adapter.kind": "vpt"}),
}
"""Each run's method, and where it departs from `cifar100:METHOD` beyond `TINY`. LAMDA-PILOT does not clip.

With seed 0, Adam magnifies a rounding error in one entry of the prompts of "l2p-by-task".
"""


def weights():
    """A plain ViT, under timm's names."""
    tensors = synthetic.backbone_tensors(depth=DEPTH)
    return timm_layout({name: tensor for name, tensor in tensors.items() if "layer_scale" not in name})


def write_backbone(folder):
    return write_timm(folder, weights(), model_args={"num_heads": HEADS}, mean=[0, 0, 0], std=[1, 1, 1])


def images(labels, count, first=0):
    pairs = [(label, first + number) for label in labels for number in range(count)]
    return ImageSet([synthetic.image(*pair) for pair in pairs], [label for label, _ in pairs])


class LastEpoch:
    """A `Progress` that keeps the parameters and the optimiser's state with which each loop ends."""

    def __init__(self):
        self.states = {}

    def save(self, name, epochs_done, state):
        self.states[name] = jax.device_get(state)

    def restore(self, name, initial):
        return 0, initial


def observe(run, backbone, **more):
    """Learns the tasks, and returns all that is compared, by names such as "2/main/losses"."""
    name, own = RUNS[run]
    overrides = TINY | own | {"backbone.name": str(backbone)} | more
    method = methods.build(config.resolved(config.load("cifar100", name), overrides))
    state, ledger, seen = learner.init(method), Context().ledger, {}
    for task in range(1, TASKS + 1):
        points, ends = [], LastEpoch()
        context = Context(monitor=Monitor(notify=points.append), ledger=ledger, progress=ends)
        state, _ = learner.learn_task(method, state, images(range(CLASSES * task)[-CLASSES:], IMAGES), context)
        for loop, (params, optimiser) in ends.states.items():
            stage, loss = f"{task}/{loop.split()[0]}", f"{loop}/loss"
            seen[f"{stage}/losses"] = np.array([point[loss] for point in points if loss in point])
            seen |= _leaves(f"{stage}/parameters", params)
            # Adam's and SGD's running mean of the gradients, which unlike Adam's steps keeps their scale.
            seen |= _leaves(f"{stage}/gradients", optax.tree.get(optimiser, "mu") or optax.tree.get(optimiser, "trace"))
        seen |= _answers(task, method, state)
    return seen


def _leaves(prefix, tree):
    """Without the padding of the class axis."""
    leaves = {}
    for path, array in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        array = array[..., :CLASSES] if name.startswith("head.out") else array
        leaves[f"{prefix}/{name}"] = array[:CLASSES] if name == "head.directions" else array
    return leaves


def _answers(task, method, state):
    """On test images of all classes so far. Logits are centred, since our heads give probabilities."""
    test = images(range(CLASSES * task), TEST_IMAGES, first=1000)
    prediction = Predictor(method, state)(test.images)
    if method.main.head.output != "probabilities":
        return {f"{task}/main/features": prediction.features("main", np.arange(len(test)))}
    scores = {"main": prediction.decision.scores}
    if method.first and method.first.training:
        scores["first"] = prediction.first_answers().scores
    logits = {f"{task}/{stage}/logits": np.log(probabilities) for stage, probabilities in scores.items()}
    return {name: rows - rows.mean(axis=1, keepdims=True) for name, rows in logits.items()}


def thinned(array):
    """At most 64 of an array's entries, evenly spaced. The recordings keep no more."""
    return np.ravel(array)[np.unique(np.linspace(0, np.size(array) - 1, 64).astype(int))]
