"""All of the backbone's weights, trained on every task (SLCA)."""

from dataclasses import dataclass

from boostcl_jax.adapters.protocol import Adapter, Encoded, Inputs
from boostcl_jax.backbones.vit import Architecture, ViT
from boostcl_jax.runtime.arrays import PyTree


@dataclass(frozen=True)
class FineTuned(Adapter):
    """An `Adapter` whose state is a full copy of the weights, which every task trains on.

    Zhang et al., 2023, "SLCA: Slow Learner with Classifier Alignment for Continual Learning on a Pre-trained Model".
    """

    def init(self, architecture: Architecture, weights: PyTree) -> PyTree:
        return weights

    def apply(self, state: PyTree, vit: ViT, weights: PyTree, inputs: Inputs) -> Encoded:
        return Encoded(vit.features(state, inputs.pixels))
