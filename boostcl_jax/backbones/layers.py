"""The ViT's dense layers and norms, for adapters that change them without knowing how the weights are laid out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict

from boostcl_jax.backbones.blocks import Dense, LayerNorm
from boostcl_jax.runtime.arrays import PyTree

DENSE_LAYERS = ("query", "key", "value", "attention_out", "mlp_in", "mlp_out")
"""The roles of the dense layers that every block has. In a gated MLP, `mlp_in` holds both projections."""


class Layer(NamedTuple):
    """One dense layer or norm.

    Attributes:
        name: A name that no other layer has. Adapters' states are stored under it, so it never changes.
        block: The number of its block, from 0, or None outside the blocks.
        role: What it does there, such as one of `DENSE_LAYERS`.
        inputs: The width of its input.
        outputs: The width of its output.
    """

    name: str
    block: int | None
    role: str
    inputs: int
    outputs: int


def layers(weights: PyTree) -> list[Layer]:
    """Returns all dense layers and norms of the ViT that has these weights, sorted by name."""
    flat = flatten_dict(weights)
    own = {path[:-1]: array for path, array in flat.items() if path[-1] in ("kernel", "scale")}
    return sorted(_describe_layer(path, array.shape[0], array.shape[-1]) for path, array in own.items())


def after_layers(change: Callable[[Layer, jax.Array, jax.Array], jax.Array]) -> AbstractContextManager[None]:
    """Returns a context in which each dense layer and norm of a ViT gives `change(layer, its input, its output)`."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if isinstance(context.module, Dense | LayerNorm) and context.method_name == "__call__":
            layer = _describe_layer(context.module.path, args[0].shape[-1], output.shape[-1])
            return change(layer, args[0], output).astype(output.dtype)
        return output

    return nn.intercept_methods(intercept)


def _describe_layer(path: tuple[str, ...], inputs: int, outputs: int) -> Layer:
    block = int(path[0].removeprefix("block_")) if path[0].startswith("block_") else None
    return Layer(".".join(path), block, path[-1], inputs, outputs)
