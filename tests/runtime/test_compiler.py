"""The installed compiler has none of the faults for which setup.py leaves a version out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("rows", [32_769, 40_000])
def test_a_sum_of_squares_after_a_mapped_product_is_right(rows):
    """jaxlib 0.10.2 gets every row after the 32,768th wrong."""
    vectors, matrix = np.split(np.random.default_rng(0).standard_normal((rows + 3, 3), np.float32), [rows])
    found = jax.jit(jax.vmap(lambda vector, matrix: jnp.square(matrix @ vector).sum(), (0, None)))(vectors, matrix)
    np.testing.assert_allclose(found, np.square(vectors @ matrix.T).sum(axis=1), rtol=1e-3, atol=1e-5)
