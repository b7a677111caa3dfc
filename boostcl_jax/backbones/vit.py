"""The ViT. It knows nothing of tasks or methods: whatever adapts it comes in as an argument."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float, Int, UInt8

from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.blocks import AttentionPool, Block, Dense, LayerNorm, Loaded
from boostcl_jax.backbones.positions import rotary_angles
from boostcl_jax.runtime.arrays import Array, PyTree

T = TypeVar("T")


class Tap(NamedTuple):
    """A place at which a pass is read, by default through the backbone's final LayerNorm. Each gives `dim` numbers.

    Attributes:
        block: The block whose output is read, counted from 1.
        patches: Whether to take the mean of the patch tokens, without registers and prompts. Otherwise the block is
            read as the last one is: at its class token, or by the backbone's attention pooling.
        raw: Whether to leave out the LayerNorm and any pooling. Without a class token, that gives the patches' mean.
    """

    block: int
    patches: bool = False
    raw: bool = False


class ViT(Loaded):
    """A vision transformer from pixels to features (Dosovitskiy et al., 2021, "An Image is Worth 16x16 Words").

    The tokens are the class token, any prompts, any registers and the patches, in this order. The features are the
    class token after the final LayerNorm or, where there is none, the attention pooling of the patches.

    Attributes:
        architecture: Its sizes and switches.
        mean: What is subtracted from each channel, with pixels in [0, 1].
        deviation: What each channel is then divided by.
        dtype: The type to which the operands of products are rounded. Their sums, and all else, are in float32.
        taps: Further places to read. Their vectors come before the usual one, in this order.
        attention: When a fused kernel is used, one of `fused.CHOICES`.
        kept: The patches that each image of the batch keeps, numbered row by row. Only a training step leaves any out.
    """

    architecture: Architecture
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    deviation: tuple[float, ...] = (1.0, 1.0, 1.0)
    dtype: Any = jnp.float32
    taps: tuple[Tap, ...] = ()
    attention: str = "auto"
    kept: Int[Array, "batch kept"] | None = None

    @nn.compact
    def __call__(
        self,
        pixels: UInt8[Array, "batch side side 3"],
        prefixes: Sequence[Float[Array, "batch 2 _length dim"]] = (),
        tokens: Sequence[Float[Array, "batch _length dim"]] = (),
        branches: Sequence[Callable[[jax.Array], jax.Array]] = (),
        read_tokens: bool = False,
    ) -> Float[jax.Array, "batch features"]:
        """Returns the features. Each sequence has one entry for each of the first blocks.

        Args:
            pixels: The images.
            prefixes: Keys and values that go before the block's projected ones.
            tokens: Prompt tokens, which take the place of any from the block before.
            branches: Functions of the stream after attention, whose results are added beside the MLP's.
            read_tokens: Whether the features are the mean of the prompt tokens instead.
        """
        architecture, depth, first = self.architecture, self.architecture.depth, self.architecture.class_tokens
        grid, norm = pixels.shape[1] // architecture.patch, LayerNorm(architecture.epsilon, name="norm")
        count = grid**2 if self.kept is None else self.kept.shape[1]  # of the patches, which are the last tokens
        pool = None if first else AttentionPool(architecture, self.dtype, name="pool")

        def read(x: jax.Array, patches: bool = False, raw: bool = False) -> jax.Array:
            if raw:
                return x[:, -count:].mean(axis=1) if patches or not first else x[:, 0]
            if patches:
                return norm(x[:, -count:]).mean(axis=1)
            return norm(x[:, 0]) if pool is None else pool(norm(x[:, -count:]))

        x, length, tapped = self._embed(pixels, grid), 0, dict[Tap, jax.Array]()
        for index in range(depth):
            prefix, prompt, branch = _get(prefixes, index), _get(tokens, index), _get(branches, index)
            if prompt is not None:
                x, length = jnp.concatenate([x[:, :first], prompt, x[:, first + length :]], axis=1), prompt.shape[1]
            needs_patches = index < depth - 1 or pool is not None or (depth, True) in (tap[:2] for tap in self.taps)
            outputs = None if needs_patches else first + length * read_tokens
            rotation = self._compute_rotation(grid, x.shape[1] - count) if architecture.rotary_base else None
            block = Block(
                architecture, self.dtype, exact_attention=index == 0, attention=self.attention, name=f"block_{index}"
            )
            x = block(x, prefix, branch, outputs, rotation)
            tapped |= {tap: read(x, tap.patches, tap.raw) for tap in self.taps if tap.block == index + 1}
        last = norm(x[:, first : first + length]).mean(axis=1) if read_tokens else read(x)
        return jnp.concatenate([*(tapped[tap] for tap in self.taps), last], axis=1)

    def _embed(self, pixels: UInt8[Array, "batch side side 3"], grid: int) -> Float[jax.Array, "batch tokens dim"]:
        architecture, dim, patch, batch = self.architecture, self.architecture.dim, self.architecture.patch, len(pixels)
        patches = pixels.reshape(batch, grid, patch, grid, 3 * patch).swapaxes(2, 3).reshape(batch, grid**2, -1)
        if self.kept is not None:
            patches = jnp.take_along_axis(patches, self.kept[:, :, None], axis=1)
        # Repeated along a patch, since broadcasting over an axis of three is slow.
        mean, deviation = (np.resize(np.array(x, np.float32), 3 * patch**2) for x in (self.mean, self.deviation))
        patches = (jnp.asarray(patches) / 255 - mean) / deviation
        x = Dense(dim, self.dtype, exact=True, name="patches")(patches)
        first = architecture.class_tokens
        if first:
            x = jnp.concatenate([jnp.broadcast_to(self.weight("class_token", dim), (batch, 1, dim)), x], axis=1)
        if not architecture.rotary_base:
            x += self._select_kept(self.weight("positions", first + grid**2, dim), first)
        if architecture.registers:
            shape = architecture.registers, dim
            registers = jnp.broadcast_to(self.weight("registers", *shape), (batch, *shape))
            x = jnp.concatenate([x[:, :first], registers, x[:, first:]], axis=1)
        return LayerNorm(architecture.epsilon, name="input_norm")(x) if architecture.input_norm else x

    def _compute_rotation(self, grid: int, others: int) -> Float[Array, "#batch tokens 2 pairs"]:
        """The cosine and the sine of each token's rotary angles, when `others` tokens come before the patches."""
        angles = rotary_angles(self.architecture, grid, others + grid**2)
        return self._select_kept(np.stack([np.cos(angles), np.sin(angles)], axis=1), others)

    def _select_kept(self, by_token: Array, others: int) -> Array:
        """The rows of the first `others` tokens and of the kept patches, with an axis for the batch in front."""
        if self.kept is None:
            return by_token[None]
        leading = np.broadcast_to(np.arange(others), (len(self.kept), others))
        return jnp.asarray(by_token)[jnp.concatenate([leading, others + self.kept], axis=1)]

    @nn.nowrap
    def features(self, weights: PyTree, pixels: Any, **adaptations: Any) -> Float[jax.Array, "batch features"]:
        """Returns the features of `pixels` under these weights. `adaptations` are the other arguments of `__call__`."""
        return cast(jax.Array, self.apply({"params": weights}, pixels, **adaptations))

    @nn.nowrap
    def resized(self, weights: PyTree, positions: PyTree) -> PyTree:
        """Returns the weights for another image size, given the `positions` of the backbone at that size."""
        return weights if self.architecture.rotary_base else weights | {"positions": positions}


@functools.cache
def trace_shapes(architecture: Architecture, image_size: int) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each parameter, by its path."""
    pixels = jax.ShapeDtypeStruct((1, image_size, image_size, 3), np.uint8)
    shallow = ViT(architecture._replace(depth=1))  # all blocks are alike, and tracing each would slow every start
    params = jax.eval_shape(lambda x: shallow.init(jax.random.key(0), x), pixels)["params"]
    params |= {f"block_{index}": params["block_0"] for index in range(architecture.depth)}
    return {name: leaf.shape for name, leaf in flatten_dict(params, sep="/").items()}


def _get(entries: Sequence[T], index: int) -> T | None:
    return entries[index] if index < len(entries) else None
