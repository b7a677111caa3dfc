"""Plain attention, with its backward pass written out so that every product can be in mixed precision."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from boostcl_jax.backbones.products import contract, contract_rows, round_to


class _Saved(NamedTuple):
    """What the backward pass needs. The softmax is `weights / totals`."""

    query: Array
    key: Array
    value: Array
    weights: Array
    totals: Array
    output: Array


@functools.partial(jax.custom_vjp, nondiff_argnames=["dtype"])
def attend(
    query: Float[Array, "heads queries width"],
    key: Float[Array, "heads keys width"],
    value: Float[Array, "heads keys width"],
    dtype: Any,
) -> Float[Array, "heads queries width"]:
    """Returns softmax(query key') value for each head of a batch. Products take their operands in `dtype`."""
    return _forward(query, key, value, dtype)[0]


def _forward(query: Array, key: Array, value: Array, dtype: Any) -> tuple[Array, _Saved]:
    query, key, value = (round_to(x, dtype) for x in (query, key, value))
    logits = contract("hqw,hkw->hqk", query, key, dtype)
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    totals, weights = weights.sum(-1, keepdims=True), round_to(weights, dtype)
    # The softmax's division is done on the outputs, of which there are fewer than weights.
    output = contract("hqk,hkw->hqw", weights, value, dtype) / totals
    return output, _Saved(query, key, value, weights, totals, output)


def _backward(dtype: Any, saved: _Saved, gradient: Array) -> tuple[Array, Array, Array]:
    """Dao et al., 2022, "FlashAttention", appendix B.2."""
    gradient = gradient / saved.totals
    of_weights = contract("hqw,hkw->hqk", gradient, saved.value, dtype)
    of_logits = saved.weights * (of_weights - (gradient * saved.output).sum(-1, keepdims=True))
    return (
        contract("hqk,hkw->hqw", of_logits, saved.key, dtype),
        contract_rows(of_logits, saved.query, dtype),
        contract_rows(saved.weights, gradient, dtype),
    )


attend.defvjp(_forward, _backward)
