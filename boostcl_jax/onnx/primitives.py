"""The ONNX nodes for each of JAX's primitives that the adapters and heads use.

A rule takes the graph, the primitive's operands and its parameters. It returns the name of the result, or a list of
names if there are several.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boostcl_jax.onnx import Untranslatable
from boostcl_jax.onnx.graph import Graph, Tensor, element_type

Value = Tensor | np.ndarray
Rule = Callable[..., str | list[str]]

_SAME = {
    "abs": "Abs", "add": "Add", "add_any": "Add", "and": "And", "asinh": "Asinh", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual",
    "log": "Log", "logistic": "Sigmoid", "lt": "Less", "max": "Max", "min": "Min", "mul": "Mul", "neg": "Neg",
    "not": "Not", "or": "Or", "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip


def _same(operator: str) -> Rule:
    return lambda graph, *operands, **_: graph(operator, *operands)


def _reduction(operator: str) -> Rule:
    return lambda graph, x, axes, **_: graph(operator, x, list(axes), keepdims=0, noop_with_empty_axes=1)


def _logical_reduction(operator: str) -> Rule:
    return lambda graph, x, **axes: _cast(graph, _reduction(operator)(graph, _cast(graph, x, np.int32), **axes), bool)


def _position(operator: str) -> Rule:
    return lambda graph, x, axes, index_dtype: _cast(graph, graph(operator, x, axis=axes[0], keepdims=0), index_dtype)


def _cast(graph: Graph, x: Any, new_dtype: Any, **_: Any) -> str:
    return graph("Cast", x, to=element_type(new_dtype))


def _slice(graph: Graph, x: Value, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes = list(range(len(x.shape)))
    return graph("Slice", x, list(start_indices), list(limit_indices), axes, list(strides or [1] * len(axes)))


def _dynamic_slice(graph: Graph, x: Value, *starts: Value, slice_sizes: Any) -> str:
    start = _cast(graph, graph("Concat", *(graph("Reshape", index, [1]) for index in starts), axis=0), np.int64)
    start = graph("Min", graph("Max", start, [0]), np.subtract(x.shape, slice_sizes))
    return graph("Slice", x, start, graph("Add", start, list(slice_sizes)))


def _gather(graph: Graph, x: Value, indices: Value, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> str:
    """Only for `x[i]`, `x[i, j]` and so on."""
    indexed, batch = indices.shape[-1], len(indices.shape) - 1
    leading, rest = tuple(range(indexed)), x.shape[indexed:]
    plain = tuple(range(batch, batch + len(rest))), leading, leading, (), ()
    if tuple(dimension_numbers) != plain or tuple(slice_sizes[indexed:]) != rest:
        raise Untranslatable("Indexing any but an array's first axes has no translation to ONNX.")
    return graph("GatherND", x, _cast(graph, indices, np.int64))


def _dot(graph: Graph, left: Value, right: Value, dimension_numbers: Any, **_: Any) -> Any:
    """As a batch of matrix products, whose result has its elements in JAX's order already."""

    def matrices(x: Value, batch: Any, summed: Any, summed_last: bool) -> str:
        free = [axis for axis in range(len(x.shape)) if axis not in (*batch, *summed)]
        groups = (batch, free, summed) if summed_last else (batch, summed, free)
        order = [axis for group in groups for axis in group]
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups[not batch :]]
        if isinstance(x, np.ndarray):
            return graph.name(x.transpose(order).reshape(shape))
        return graph("Reshape", x if order == sorted(order) else graph("Transpose", x, perm=order), shape)

    summed, batch = dimension_numbers
    product = graph("MatMul", matrices(left, batch[0], summed[0], True), matrices(right, batch[1], summed[1], False))
    free = [
        size
        for side, x in enumerate((left, right))
        for axis, size in enumerate(x.shape)
        if axis not in (*batch[side], *summed[side])
    ]
    return graph("Reshape", product, [*(left.shape[axis] for axis in batch[0]), *free])


def _select(graph: Graph, which: Value, *cases: Value) -> str:
    if len(cases) != 2:
        raise Untranslatable("A choice among more than two arrays has no translation to ONNX.")
    return graph("Where", _cast(graph, which, bool), cases[1], cases[0])


def _top_k(graph: Graph, x: Value, k: int, axis: int = -1, **_: Any) -> list[str]:
    values, indices = graph.several(2, "TopK", x, [k], axis=axis)
    return [values, _cast(graph, indices, np.int32)]


RULES: dict[str, Rule] = {name: _same(operator) for name, operator in _SAME.items()} | {
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "concatenate": lambda graph, *parts, dimension: graph("Concat", *parts, axis=dimension),
    "convert_element_type": _cast,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda graph, x, y: graph("Pow", x, np.int32(y)),
    "log1p": lambda graph, x, **_: graph("Log", graph("Add", x, np.float32(1))),
    "ne": lambda graph, x, y: graph("Not", graph("Equal", x, y)),
    "reduce_and": _logical_reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _logical_reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "rsqrt": lambda graph, x, **_: graph("Reciprocal", graph("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "split": lambda graph, x, sizes, axis: graph.several(len(sizes), "Split", x, list(sizes), axis=axis),
    "square": lambda graph, x: graph("Mul", x, x),
    "stack": lambda graph, *parts, axis: graph("Concat", *(graph("Unsqueeze", x, [axis]) for x in parts), axis=axis),
    "top_k": _top_k,
    "transpose": lambda graph, x, permutation: graph("Transpose", x, perm=list(permutation)),
    "unstack": lambda graph, x, axis: [graph("Gather", x, np.int64(i), axis=axis) for i in range(x.shape[axis])],
}
