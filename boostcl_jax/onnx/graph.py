"""An ONNX graph under construction."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from boostcl_jax import __version__
from boostcl_jax.onnx import Untranslatable

FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
LARGEST = 2**31 - 2**24  # bytes of constants; a protocol buffer holds 2 GiB


@dataclass(frozen=True)
class Tensor:
    """A value that is computed when the graph runs.

    Attributes:
        name: Its name in the graph.
        shape: Its shape in JAX.
        stored: Its shape in the graph, if that is another. Most reshapes cancel, so none is made before it is needed.
        even: Whether its tokens are known to be of like size, as they are after a norm.
    """

    name: str
    shape: tuple[int, ...]
    stored: tuple[int, ...] | None = None
    even: bool = False

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        """Returns the same values in another shape."""
        stored = self.shape if self.stored is None else self.stored
        return Tensor(self.name, tuple(shape), None if stored == tuple(shape) else stored, self.even)


Operand = str | Tensor | np.ndarray | np.generic | list[int]
"""An operator's input: a value's name, a value, or a constant."""


class Graph:
    """Nodes in the order of their making. Equal nodes are made once, and so are equal constants.

    Args:
        outer: The graph whose loop or branch this is, if any. It holds the constants of both.
    """

    def __init__(self, outer: "Graph | None" = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._made: dict[str, list[str]] = dict(outer._made) if outer else {}
        self._constants: dict[str, np.ndarray] = outer._constants if outer else {}
        self._numbers: itertools.count = outer._numbers if outer else itertools.count()

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Adds a node with one output, and returns that output's name."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, outputs: int, operator: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """Adds a node, and returns the names of its outputs."""
        names = [self.name(operand) for operand in inputs]
        key = repr((operator, names, attributes))
        if key not in self._made:
            self._made[key] = made = [self.fresh(operator) for _ in range(outputs)]
            self._nodes.append(helper.make_node(operator, names, made, made[0], **attributes))
        return self._made[key]

    def rename_last(self, name: str) -> None:
        """Names the latest node, but not its outputs."""
        self._nodes[-1].name = name

    def fresh(self, stem: str) -> str:
        """Returns a name that nothing has yet."""
        return f"{stem}_{next(self._numbers)}"

    def name(self, operand: Operand) -> str:
        """Returns the name under which the graph has an operand, in its shape in JAX."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor):
            return operand.name if operand.stored is None else self("Reshape", operand.name, list(operand.shape))
        array = np.array(operand, np.int64) if isinstance(operand, list) else np.asarray(operand, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
        name = f"constant_{digest.hexdigest()[:24]}"
        self._constants[name] = array
        return name

    def body(self, inputs: Mapping[str, Any], outputs: Sequence[tuple[Operand, Any]]) -> onnx.GraphProto:
        """Returns the nodes as a graph. Each input and output comes with something that has its shape and dtype."""
        named = {self.fresh("output"): output for output in outputs}
        return self._proto(inputs, named)

    def model(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, tuple[Operand, Any]], metadata: Mapping[str, str]
    ) -> bytes:
        """Returns the content of an ONNX file."""
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(self._proto(inputs, outputs), opset_imports=versions, ir_version=9)
        model.producer_name, model.producer_version = "boostcl_jax", __version__
        helper.set_model_props(model, dict(metadata))
        size = sum(array.nbytes for array in self._constants.values())
        if size > LARGEST:
            raise Untranslatable(
                f"The weights take {size / 2**30:.1f} GiB, and an ONNX file holds 2. "
                "Use int8, a smaller backbone, or a head with fewer or narrower views."
            )
        for name, array in self._constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model.SerializeToString()

    def _proto(self, inputs: Mapping[str, Any], outputs: Mapping[str, tuple[Operand, Any]]) -> onnx.GraphProto:
        ends = [helper.make_node("Identity", [self.name(value)], [name]) for name, (value, _) in outputs.items()]
        return helper.make_graph(
            self._nodes + ends,
            self.fresh("graph"),
            [_declare(name, like) for name, like in inputs.items()],
            [_declare(name, like) for name, (_, like) in outputs.items()],
        )


def element_type(dtype: Any) -> int:
    """Returns ONNX's number for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, like: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(like.dtype), like.shape)
