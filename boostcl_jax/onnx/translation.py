"""From a JAX function to an ONNX model, by way of its trace.

Whatever depends on constants alone is computed here, once. The ViT's named operations become ONNX Runtime's fused
kernels, and all else goes primitive by primitive. So a new backbone or adapter needs nothing written for it.
"""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from boostcl_jax.onnx import Untranslatable, layers
from boostcl_jax.onnx.graph import FUSED, Graph, Tensor
from boostcl_jax.onnx.layers import Dense, Layer, Norm
from boostcl_jax.onnx.primitives import RULES
from boostcl_jax.onnx.squares import admit_squares

Value = np.ndarray | Tensor | Layer

_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "vit_gelu": ("Gelu", {}),
    "vit_tanh_gelu": ("Gelu", {"approximate": "tanh"}),
    "vit_quick_gelu": ("QuickGelu", {"alpha": 1.702, "domain": FUSED}),
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


class _Type(NamedTuple):
    shape: tuple[int | str, ...]
    dtype: Any


def translate(function: Callable[..., Any], constants: Any, inputs: Any, int8: bool = False) -> bytes:
    """Returns `function(constants, inputs)`, which gives one array, as an ONNX model.

    Args:
        function: What to translate.
        constants: A tree of arrays, which become part of the model.
        inputs: A tree of arrays, of which only shapes and types count. Leaf i becomes the input named str(i).
        int8: Whether the dense layers of the ViT's blocks take their products in int8.

    Raises:
        Untranslatable: If the function uses a primitive that has no rule.
    """
    trace, graph = jax.make_jaxpr(function)(constants, inputs), Graph()
    known = _as_constants(constants)
    declared = {str(number): like for number, like in enumerate(trace.in_avals[len(known) :])}
    [result] = _Translator(graph, int8).run(trace, [*known, *(Tensor(n, like.shape) for n, like in declared.items())])
    return graph.model(declared, {"result": (result, trace.out_avals[0])}, {})


def translate_by_row(
    function: Callable[..., Any],
    constants: Any,
    row: Any,
    names: tuple[str, str],
    metadata: Mapping[str, str],
    int8: bool,
    whole_side: int | None = None,
) -> bytes:
    """Returns an ONNX model that applies `function(constants, row)` to each row of a batch of any size.

    It loops over the rows, so none can affect another, and each takes its own branch of a `jax.lax.cond`.

    Args:
        function: What to translate. It gives one array.
        constants: A tree of arrays, which become part of the model.
        row: Something with the shape and the type of one row.
        names: The names of the model's input and of its output.
        metadata: What the model says of itself.
        int8: As for `translate`.
        whole_side: If given, the rows are images, which come in through `admit_squares`.
    """
    trace, graph = jax.make_jaxpr(function)(constants, row), Graph()
    loop, [output] = Graph(graph), trace.out_avals
    [result] = _Translator(loop, int8).run(trace, [*_as_constants(constants), Tensor("row", row.shape)])
    rows = admit_squares(graph, names[0], whole_side, row.shape[0]) if whole_side else names[0]
    results = graph("Scan", rows, body=loop.body({"row": row}, [(result, output)]), num_scan_inputs=1)
    batch, outputs = (_Type(("batch", *like.shape), like.dtype) for like in (row, output))
    if whole_side:
        batch = _Type(("batch", "side", "side", 3), row.dtype)
    return graph.model({names[0]: batch}, {names[1]: (results, outputs)}, metadata)


def _as_constants(constants: Any) -> list[np.ndarray]:
    return [np.asarray(leaf, jax.dtypes.result_type(leaf)) for leaf in jax.tree.leaves(constants)]


class _Translator:
    def __init__(self, graph: Graph, int8: bool) -> None:
        self.graph, self.int8 = graph, int8

    def run(self, trace: core.ClosedJaxpr, operands: Sequence[Value]) -> list[Any]:
        """Adds a trace's nodes to the graph, and returns its results as constants or tensors."""
        return [self._emit(value) for value in self._inline(trace, operands)]

    def _inline(self, trace: core.ClosedJaxpr, operands: Sequence[Value]) -> list[Value]:
        jaxpr, values = trace.jaxpr, dict[core.Var, Value]()
        equations, uses = _prune(jaxpr)

        def read(atom: Any) -> Value:
            return values[atom] if isinstance(atom, core.Var) else np.asarray(atom.val, atom.aval.dtype)

        def write(variables: Sequence[core.Var], results: Sequence[Value]) -> None:
            for variable, value in zip(variables, results, strict=True):
                values[variable] = self._emit(value) if uses[variable] > 1 else value  # or it would be run twice

        write([*jaxpr.constvars, *jaxpr.invars], [*_as_constants(trace.consts), *operands])
        for equation in equations:
            write(equation.outvars, self._translate_equation(equation, [read(atom) for atom in equation.invars]))
        return [read(atom) for atom in jaxpr.outvars]

    def _translate_equation(self, equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Value]:
        name, params, first = equation.primitive.name, equation.params, equation.outvars[0].aval
        shape: tuple[int, ...] = getattr(first, "shape", ())
        constant = all(isinstance(operand, np.ndarray) for operand in operands)
        if name in _CALLS:
            fused = None if constant else self._fuse(params.get("name", ""), operands)
            return [fused] if fused else self._inline(params[_CALLS[name]], operands)
        if name in ("stop_gradient", "copy") or (name == "convert_element_type" and _keeps_type(equation)):
            return operands
        if layer := layers.fold(name, operands, shape):
            return [layer]
        if name == "dot_general" and _is_dense(*operands, **params):
            x = operands[0] if isinstance(operands[0], Dense) else self._emit(operands[0])
            return [layers.product(x, operands[1])]
        operands = [self._emit(operand) for operand in operands]
        if name in ("squeeze", "broadcast_in_dim") or (name == "reshape" and params["dimensions"] is None):
            return [self._reshape(operands[0], shape, params.get("broadcast_dimensions"))]
        if constant:
            return _as_constants(equation.primitive.bind(*operands, **params))
        if name not in RULES and name != "cond":
            raise Untranslatable(f"JAX's operation {name} has no translation to ONNX.")
        names = (
            self._translate_cond(*operands, **params)
            if name == "cond"
            else RULES[name](self.graph, *operands, **params)
        )
        return [
            Tensor(result, getattr(variable.aval, "shape", ()))
            for result, variable in zip([names] if isinstance(names, str) else names, equation.outvars, strict=True)
        ]

    def _fuse(self, name: str, operands: list[Any]) -> Tensor | Layer | None:
        """One of `backbones.operations` as a whole. Weights that are not constant leave it to the primitives."""
        match name, operands:
            case "vit_product", [x, np.ndarray() as kernel]:
                return layers.product(self._emit(x), kernel, self.int8)
            case "vit_layer_norm", [x, np.ndarray() as scale, np.ndarray() as bias, epsilon]:
                return Norm(self._emit(x), scale, bias, float(epsilon))
            case "vit_attention", [query, _, _]:
                batch, queries, heads, width = query.shape
                flat = [self._reshape(self._emit(x), (*x.shape[:2], heads * width)) for x in operands]
                attended = self.graph("MultiHeadAttention", *flat, num_heads=heads, domain=FUSED)
                return Tensor(attended, (batch, queries, heads * width), even=True).reshaped(query.shape)
            case _, [x] if name in _ACTIVATIONS:
                operator, attributes = _ACTIVATIONS[name]
                return Tensor(self.graph(operator, self._emit(x), **attributes), x.shape)
        return None

    def _reshape(self, x: Any, shape: tuple[int, ...], axes: Sequence[int] | None = None) -> Any:
        """`x` in a shape. With `axes`, its own axes become those, and it is repeated along the others."""
        sizes = dict(zip(axes or (), x.shape, strict=False))
        spread = shape if axes is None else tuple(sizes.get(axis, 1) for axis in range(len(shape)))
        if isinstance(x, np.ndarray):
            return np.broadcast_to(x.reshape(spread), shape)
        x = x.reshaped(spread)
        return x if math.prod(spread) == math.prod(shape) else Tensor(self.graph("Expand", x, list(shape)), shape)

    def _translate_cond(self, index: Any, *operands: Any, branches: Sequence[core.ClosedJaxpr], **_: Any) -> list[str]:
        if len(branches) != 2:
            raise Untranslatable("A switch among more than two branches has no translation to ONNX.")
        bodies = {}
        for key, branch in zip(("else_branch", "then_branch"), branches, strict=True):
            inner = Graph(self.graph)
            results = _Translator(inner, self.int8).run(branch, operands)
            bodies[key] = inner.body({}, list(zip(results, branch.out_avals, strict=True)))
        return self.graph.several(len(results), "If", self.graph("Greater", index, np.int32(0)), **bodies)

    def _emit(self, value: Value) -> Any:
        return value.emit(self.graph) if isinstance(value, Layer) else value


def _prune(jaxpr: core.Jaxpr) -> tuple[list[core.JaxprEqn], collections.Counter]:
    """The equations that the results depend on, and how often each variable is read."""
    uses = collections.Counter(atom for atom in jaxpr.outvars if isinstance(atom, core.Var))
    needed = []
    for equation in reversed(jaxpr.eqns):
        if any(uses[variable] for variable in equation.outvars):
            needed.append(equation)
            uses.update(atom for atom in equation.invars if isinstance(atom, core.Var))
    return needed[::-1], uses


def _keeps_type(equation: Any) -> bool:
    return equation.invars[0].aval.dtype == equation.params["new_dtype"]


def _is_dense(x: Value, kernel: Value, dimension_numbers: Any, **_: Any) -> bool:
    along_last = dimension_numbers == (((len(x.shape) - 1,), (0,)), ((), ()))
    return along_last and not isinstance(x, np.ndarray) and isinstance(kernel, np.ndarray) and kernel.ndim == 2
