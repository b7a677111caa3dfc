"""Self-distillation of a first stage, as in "Revisiting Prompt-Based Methods" and DINO."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from boostcl_jax.heads import linear
from boostcl_jax.images.distortions import Distorted
from boostcl_jax.images.views import Crop, Transform
from boostcl_jax.optimisation import layers, losses
from boostcl_jax.runtime.arrays import Array, PyTree
from boostcl_jax.training.objective import Constants, Examples, Objective

GLOBAL_CROPS = 2
BOTTLENECK = 256  # the width before the projector's last layer


@dataclass(frozen=True)
class Distillation:
    """DINO's self-distillation of a head's trunk, over the frozen backbone (Caron et al., 2021).

    A student, the trunk and a projector, learns to give every crop of an image the outputs that a moving average of
    itself gives the two large crops.

    Attributes:
        weight: The weight of this loss beside the criterion's.
        outputs: The number of the projector's outputs.
        hidden: The width of the projector's hidden layers.
        local_crops: The number of small crops, beside the two large ones.
        momentum: The teacher's momentum at the start, from which it rises to 1.
    """

    weight: float = 0.1
    outputs: int = 2048
    hidden: int = 2048
    local_crops: int = 8
    momentum: float = 0.996

    def views(self, size: int, local_size: int) -> list[Transform]:
        """Returns the augmentations that make the large crops and then the small ones."""
        large = Crop(size, min_area=0.4, flip=True)
        small = Crop(local_size, min_area=0.05, max_area=0.4, flip=True)
        return [
            Distorted(large, blur=1.0),
            Distorted(large, blur=0.1, solarise=0.2),
            *[Distorted(small, blur=0.5)] * self.local_crops,
        ]

    def init(self, rng: np.random.Generator, dim: int, head: linear.Classifier) -> dict[str, PyTree]:
        """Returns the parts that it adds to the parameters."""
        projector = {
            "mlp": layers.new_mlp(rng, [dim, self.hidden, self.hidden, BOTTLENECK]),
            "directions": rng.uniform(-1, 1, (self.outputs, BOTTLENECK)).astype(np.float32) / BOTTLENECK**0.5,
        }
        teacher = Teacher((head.trunk, projector), np.zeros(self.outputs, np.float32), np.zeros((), np.float32))
        return {"projector": projector, "teacher": teacher}


class Teacher(NamedTuple):
    """What follows the student after each step, without any gradient."""

    network: PyTree  # the moving average of the trunk and the projector
    centre: Array
    done: Array  # the share of the loop behind it


@dataclass(frozen=True)
class Distilled(Objective):
    """An `Objective`, plus the weighted loss of a `Distillation`."""

    distillation: Distillation
    warmup: float  # the share of the loop for which the projector's last layer is frozen

    def encode(self, params: PyTree, frozen: Constants, examples: Examples) -> PyTree:
        examples = examples.render()
        sized = [(frozen.weights, examples.crops[:GLOBAL_CROPS])]
        if examples.crops[GLOBAL_CROPS:]:
            local = self.vit.resized(frozen.weights, frozen.local_positions)
            sized.append((local, examples.crops[GLOBAL_CROPS:]))
        features = jnp.concatenate([self.vit.features(weights, jnp.concatenate(crops)) for weights, crops in sized])
        by_image = features.reshape(len(examples.crops), -1, features.shape[-1]).swapaxes(0, 1)
        return super().encode(params, frozen, examples), by_image

    def score(self, params: PyTree, frozen: Constants, encoded: PyTree, mask: jax.Array) -> tuple[jax.Array, PyTree]:
        (plain, crops), teacher = encoded, jax.lax.stop_gradient(params["teacher"])
        directions = params["projector"]["directions"]
        directions = jnp.where(teacher.done < self.warmup, jax.lax.stop_gradient(directions), directions)
        student = _project(params["head"].trunk, params["projector"] | {"directions": directions}, crops)
        targets = _project(teacher.network[0], teacher.network[1], crops[:, :GLOBAL_CROPS])
        distillation = losses.self_distillation(student, targets - teacher.centre)
        return super().score(params, frozen, plain, mask)[0] + self.distillation.weight * distillation, targets.mean(1)

    def follow(self, params: PyTree, means: jax.Array, done: Array) -> PyTree:
        teacher, student = params["teacher"], (params["head"].trunk, params["projector"])
        pull = (1 - self.distillation.momentum) * (1 + jnp.cos(jnp.pi * done)) / 2
        network = optax.incremental_update(student, teacher.network, pull)
        return params | {"teacher": Teacher(network, 0.9 * teacher.centre + 0.1 * means, done)}


def _project(trunk: linear.Trunk | None, projector: PyTree, features: jax.Array) -> jax.Array:
    bottleneck = layers.mlp(projector["mlp"], linear.hidden(trunk, features))
    return losses.unit(bottleneck) @ losses.unit(projector["directions"]).T
