"""The compiled program of a pass without gradients, and its shortcut for a process that is given a single image."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.runtime import compilation_cache, devices
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.storage import program_cache

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # where a CPU has them; XLA would use half of each


def run(vit: ViT, adapter: Adapter, weights: PyTree, state: PyTree, inputs: Inputs, steps: int) -> jax.Array:
    """Returns the result of `encode`, compiled.

    JAX finds a compiled program in its cache only by tracing it, which takes longer than one image's pass. So where
    that cache is on, a CPU's trace for one image a device is kept on disk too.
    """
    is_single = inputs.tasks.size == jax.local_device_count()
    is_ours = all(map(program_cache.is_ours, (vit, adapter, getattr(adapter, "change", adapter))))
    if not (is_single and is_ours and compilation_cache.is_on() and devices.on_cpu() and jax.process_count() == 1):
        return _jit_encode()(vit, adapter, weights, state, inputs, steps)
    arrays, structure = jax.tree.flatten((weights, state, inputs, steps))
    types = tuple(map(jax.typeof, arrays))
    return _load_program(vit, adapter, structure, types)(*arrays)  # type: ignore[arg-type]  # adapters do hash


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
def _jit_encode() -> Callable[..., jax.Array]:
    options = WIDE_VECTORS if devices.on_cpu() else None
    return jax.jit(encode, static_argnames=("vit", "adapter"), compiler_options=options)


@functools.lru_cache(maxsize=8)
def _load_program(vit: ViT, adapter: Adapter, structure: PyTree, types: tuple) -> Callable[..., jax.Array]:
    """Returns `encode` as a function of its arguments' leaves, from the disk if an earlier process left it there."""

    def encode_leaves(*arrays: jax.Array) -> jax.Array:
        return encode(vit, adapter, *jax.tree.unflatten(structure, arrays))

    def build() -> bytes:
        shapes = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in types]
        return bytes(jax.export.export(jax.jit(encode_leaves))(*shapes).serialize())

    key = vit, adapter, structure, types, jax.local_device_count(), jax.config.values
    exported = jax.export.deserialize(bytearray(program_cache.cached("passes", repr(key), build)))
    return jax.jit(exported.call, compiler_options=WIDE_VECTORS)
