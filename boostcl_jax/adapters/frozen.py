"""The backbone as it was pretrained."""

from dataclasses import dataclass
from typing import ClassVar

from boostcl_jax.adapters.protocol import Adapter, Encoded, Inputs
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.runtime.arrays import PyTree


@dataclass(frozen=True)
class Frozen(Adapter):
    """An `Adapter` that learns nothing."""

    keeps_weights: ClassVar[bool] = True

    def init(self, architecture: Architecture, weights: PyTree) -> None:
        return None

    def apply(self, state: None, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        return Encoded(vit.features(weights, inputs.pixels))
