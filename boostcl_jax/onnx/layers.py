"""Dense layers and norms, held back until all that can be folded into their weights has been.

So a layer scale, SSF's scale and shift, and LoRA's update cost nothing when the graph runs, and are rounded to int8
together with the weights that they change.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from boostcl_jax.onnx import int8
from boostcl_jax.onnx.graph import Graph, Tensor


@dataclass(frozen=True, eq=False)
class Dense:
    """x @ kernel + bias, along the last axis.

    Attributes:
        x: The input.
        kernel: The weights.
        bias: What is added.
        shape: The result's shape, whose leading axes may be cut otherwise than the input's.
        in_int8: Whether the product is taken in int8.
    """

    x: Tensor
    kernel: Float[np.ndarray, "inputs outputs"]
    bias: Float[np.ndarray, " outputs"]
    shape: tuple[int, ...]
    in_int8: bool = False

    def scaled(self, factor: np.ndarray) -> "Dense":
        """Returns the layer with each output multiplied by its factor."""
        return replace(self, kernel=self.kernel * factor, bias=self.bias * factor)

    def emit(self, graph: Graph) -> Tensor:
        """Adds the layer's nodes to a graph."""
        stored = self.x.shape if self.x.stored is None else self.x.stored
        x = self.x.reshaped(stored if stored[-1:] == self.x.shape[-1:] else self.x.shape)
        if self.in_int8 and math.prod(x.shape[:-1]) > 1:  # a lone row costs little, and is the class token
            name = int8.dense(graph, x, self.kernel, self.bias)
        else:
            name = graph("MatMul", x, self.kernel)
            name = graph("Add", name, self.bias) if self.bias.any() else name
        return Tensor(name, (*x.shape[:-1], len(self.bias))).reshaped(self.shape)


@dataclass(frozen=True, eq=False)
class Norm:
    """The LayerNorm of x, along the last axis."""

    x: Tensor
    scale: Float[np.ndarray, " dim"]
    bias: Float[np.ndarray, " dim"]
    epsilon: float

    @property
    def shape(self) -> tuple[int, ...]:
        """The result's shape."""
        return self.x.shape

    def scaled(self, factor: np.ndarray) -> "Norm":
        """Returns the layer with each output multiplied by its factor."""
        return replace(self, scale=self.scale * factor, bias=self.bias * factor)

    def emit(self, graph: Graph) -> Tensor:
        """Adds the layer's node to a graph."""
        name = graph("LayerNormalization", self.x, self.scale, self.bias, axis=-1, epsilon=self.epsilon)
        return Tensor(name, self.shape, even=True)


Layer = Dense | Norm


def fold(primitive: str, operands: list, shape: tuple[int, ...]) -> Layer | None:
    """Returns a primitive's result of this shape as one layer, if its first operand is a layer that can take it in."""
    match primitive, *operands:
        case "reshape", Dense() as dense if dense.shape[-1:] == shape[-1:]:
            return replace(dense, shape=shape)
        case "add" | "mul", np.ndarray() as constant, Dense() | Norm() as layer:
            return fold(primitive, [layer, constant], shape)
        case "add" | "mul", Dense() | Norm() as layer, np.ndarray() as constant if layer.shape == shape:
            if math.prod(constant.shape[:-1]) == 1:
                vector = constant.reshape(-1)
                return replace(layer, bias=layer.bias + vector) if primitive == "add" else layer.scaled(vector)
        case "add", Dense() as one, Dense() as other if one.x.name == other.x.name and one.shape == other.shape:
            kernel, bias = one.kernel + other.kernel, one.bias + other.bias
            return Dense(one.x, kernel, bias, shape, one.in_int8 or other.in_int8)
    return None


def product(x: Tensor | Dense, kernel: np.ndarray, in_int8: bool = False) -> Dense:
    """Returns x @ kernel as a layer. Two products in a row become one."""
    shape = (*x.shape[:-1], kernel.shape[1])
    if isinstance(x, Dense):
        return Dense(x.x, x.kernel @ kernel, x.bias @ kernel, shape, in_int8 or x.in_int8)
    return Dense(x, kernel, np.zeros(kernel.shape[1], kernel.dtype), shape, in_int8)
