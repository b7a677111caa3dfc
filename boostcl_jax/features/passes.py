"""The compiled program of a pass without gradients."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import PyTree

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # where a CPU has them; XLA would use half of each


def encode(vit: ViT, adapter: Adapter, weights: PyTree, state: PyTree, inputs: Inputs, steps: int) -> jax.Array:
    """Returns the features of stacked micro-batches.

    It runs only the first `steps` of them, so one compiled shape serves any number of images.
    """

    def on_device(weights: PyTree, state: PyTree, inputs: Inputs, steps: int) -> jax.Array:
        def step(index: int, features: jax.Array) -> jax.Array:
            micro = jax.tree.map(lambda x: x[index], inputs)
            return features.at[index].set(adapter.apply(state, vit, weights, micro).features)

        width = vit.architecture.dim * (1 + len(vit.taps))
        return jax.lax.fori_loop(0, steps, step, jnp.zeros((*inputs.tasks.shape, width)))

    whole, split = PartitionSpec(), PartitionSpec(None, devices.AXIS)
    return jax.shard_map(
        on_device,
        mesh=devices.local_mesh(),
        in_specs=(whole, whole, split, whole),
        out_specs=split,
        check_vma=False,
    )(weights, state, inputs, steps)


@functools.cache
def jit_encode() -> Callable[..., jax.Array]:
    """Returns `encode`, compiled for this host's kind of device."""
    options = WIDE_VECTORS if devices.on_cpu() else None
    return jax.jit(encode, static_argnames=("vit", "adapter"), compiler_options=options)
