"""Mixed precision: its rounding, its gradients by hand, and that a CPU really multiplies in bfloat16."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from boostcl_jax.backbones import operations, products
from boostcl_jax.runtime import devices

TIES = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, np.inf, -np.inf, np.nan, np.finfo(np.float32).max])


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def with_gradients(function, inputs):
    def both(*inputs):
        result, pull_back = jax.vjp(function, *inputs)
        return result, *pull_back(jnp.cos(jnp.arange(result.size, dtype=jnp.float32)).reshape(result.shape))

    return jax.jit(both).lower(*inputs).compile()


def errors(ours, reference, inputs):
    pairs = zip(*(with_gradients(function, inputs)(*inputs) for function in (ours, reference)), strict=True)
    return [np.linalg.norm(found - expected) / np.linalg.norm(expected) for found, expected in pairs]


@given(arrays(np.float32, 64, elements=st.floats(width=32, allow_nan=False)))
def test_rounding_is_that_of_a_conversion(values):
    values = np.append(values, TIES)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.astype(jnp.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(np.float32(products.round_to(jnp.asarray(values), jnp.bfloat16)), expected)


@pytest.mark.parametrize("kernel", [(24, 8), (8, 24)])
def test_a_product_and_its_gradients_are_float32s_up_to_rounding(kernel):
    inputs = normal((3, 5, kernel[0]), kernel)
    found = errors(lambda x, kernel: products.multiply(x, kernel, jnp.bfloat16), jnp.matmul, inputs)
    assert min(found) > 1e-4 and max(found) < 1e-2


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2e-2)])
@pytest.mark.parametrize("queries", [1, 7])
def test_attention_and_its_gradients_are_jaxs(dtype, tolerance, queries):
    inputs = normal((2, queries, 3, 8), (2, 12, 3, 8), (2, 12, 3, 8))
    assert max(errors(lambda *x: operations.attention(*x, dtype), jax.nn.dot_product_attention, inputs)) < tolerance


@pytest.mark.skipif(not (devices.on_cpu() and devices.has_bfloat16()), reason="there is no CPU with bfloat16")
@pytest.mark.parametrize(
    ("function", "shapes", "count"),
    [(products.multiply, [(2, 257, 384), (384, 64)], 3), (operations.attention, [(2, 257, 6, 64)] * 3, 6)],
    ids=["dense", "attention"],
)
def test_xla_keeps_every_product_in_bfloat16(function, shapes, count):
    """It widens the operands of any that it has no kernel for, silently and at half the speed."""
    text = with_gradients(lambda *x: function(*x, jnp.bfloat16), normal(*shapes)).as_text()
    types = dict(re.findall(r"%(\S+) = (\w+)\[", text))
    assert [types[operand] for operand in re.findall(r" dot\(%(\S+),", text)] == ["bf16"] * count
