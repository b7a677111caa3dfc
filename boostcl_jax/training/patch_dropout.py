"""Patch dropout: a training step reads only a share of each image's patches, and is faster by about as much.

Liu et al., 2023, "PatchDropout: Economizing Vision Transformers Using Patch Dropout".
"""

import jax
import numpy as np
from jaxtyping import Int, UInt32

from boostcl_jax.runtime.arrays import Array

STREAM = 2**20  # sets these draws apart from the others that an image's seed serves


def count_kept(patches: int, dropout: float) -> int:
    """Returns how many of an image's patches a step reads: at least one."""
    return max(round(patches * (1 - dropout)), 1)


def choose_patches(seeds: UInt32[Array, " batch"], patches: int, dropout: float) -> Int[jax.Array, "batch kept"]:
    """Returns the patches that each image keeps, numbered row by row.

    The patches are cut into as many short runs as are kept, and one is drawn from each. So no region is left out.
    """
    kept = count_kept(patches, dropout)
    bounds = np.arange(kept + 1) * patches // kept

    def draw(seed: Array) -> jax.Array:
        return jax.random.randint(jax.random.fold_in(jax.random.key(seed), STREAM), (kept,), bounds[:-1], bounds[1:])

    return jax.vmap(draw)(seeds)
