"""The prediction for one image as a function that JAX can trace, with the policy and the heads that `predict` uses."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt8

from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.errors import UserError
from boostcl_jax.heads.protocol import TraceableHead
from boostcl_jax.learning.learner import State
from boostcl_jax.learning.method import Method
from boostcl_jax.learning.prediction import Prediction
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.context import Context


def encoder_weights(method: Method, state: State) -> PyTree:
    """Returns each encoder's backbone weights and adapter state, by name."""
    return {name: (encoder.backbone.params, state.stages[name].adapter) for name, encoder in method.encoders.items()}


class TracedPrediction(Prediction):
    """A `Prediction` of one cropped image in float32, under the policy `direct` or `Routed`.

    Args:
        method: Its stages must read their own encoders, and have `TraceableHead`s.
        state: What it has learned.
        weights: The `encoder_weights`, as the traced function is given them.
        image: The pixels.
    """

    def __init__(self, method: Method, state: State, weights: PyTree, image: UInt8[jax.Array, "side side 3"]) -> None:
        self.method, self.state, self.weights, self.batch = method, state, weights, image[None]
        self.images, self.threshold_from_batch, self._asked = [self.batch], False, set()  # type: ignore[list-item]
        self.context, self._features = Context(), dict[str, jax.Array]()

    @staticmethod
    def _where(needed: Any, compute: Callable[[np.ndarray], Any], others: Any) -> Any:
        return jax.lax.cond(needed[0], lambda: compute(np.arange(1)), lambda: others)

    def _score(self, name: str, rows: np.ndarray, tasks: Any = None) -> Any:
        head, encoder = self.method.stages[name].head, self.method.encoders[name]
        if not isinstance(head, TraceableHead):
            raise UserError(f"The head {type(head).__name__} cannot be exported as a program. Use the native export.")
        backbone, adapter = self.weights[name]
        vit = encoder.backbone.vit.clone(taps=encoder.taps, dtype=jnp.float32)
        inputs = Inputs(self.batch, jnp.zeros(1, jnp.int32) if tasks is None else jnp.asarray(tasks))
        parts = [Frozen().apply(None, vit, backbone, inputs).features] if encoder.with_frozen else []
        parts.append(encoder.adapter.apply(adapter, vit, backbone, inputs).features)
        features = jnp.hstack(parts)
        self._features.setdefault(name, features)  # later ones lie in a branch, which they must not leave
        return head.trace(self.state.stages[name].head, features)

    def _recall_features(self, name: str) -> jax.Array:
        return self._features[name]
