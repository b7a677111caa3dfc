"""Features of images under an adapted backbone, computed by all devices of all hosts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Float, Int

from boostcl_jax import devices
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.base import Adapter, Inputs, PyTree, Switching, padded
from boostcl_jax.context import Context
from boostcl_jax.data.images import ImageLike
from boostcl_jax.data.loader import batches
from boostcl_jax.data.transforms import evaluation
from boostcl_jax.errors import NumericalError
from boostcl_jax.reuse import ByRow
from boostcl_jax.vit.backbone import Backbone
from boostcl_jax.vit.model import ViT


@dataclass(frozen=True)
class Encoder:
    backbone: Backbone
    adapter: Adapter
    crop: float = 1.0
    with_frozen: bool = False  # put the pretrained backbone's features before the adapted ones

    @property
    def dim(self) -> int:
        return self.backbone.dim * (1 + self.with_frozen)

    def __call__(
        self,
        state: PyTree,
        images: Sequence[ImageLike],
        rows: Int[np.ndarray, " n"],
        tasks: Int[np.ndarray, " n"],
        context: Context,
        queries: Float[np.ndarray, "n query"] | None = None,
    ) -> Float[np.ndarray, "n dim"]:
        """The features of `images[rows]`, each under its own task. Every host gets them all."""
        if not isinstance(self.adapter, Switching):
            return self._pass(state, images, rows, tasks, context, queries)
        features = np.zeros((len(rows), self.dim), np.float32)
        for task in np.unique(tasks):
            own, alone = tasks == task, self.adapter.only(state, int(task))
            features[own] = self._pass(alone, images, rows[own], np.zeros(own.sum(), np.int32), context, None)
        return features

    def _pass(
        self,
        state: PyTree,
        images: Sequence[ImageLike],
        rows: np.ndarray,
        tasks: np.ndarray,
        context: Context,
        queries: np.ndarray | None,
    ) -> np.ndarray:
        hosts, layout = context.hosts, devices.inference_layout(self.backbone.tokens)
        view = evaluation(self.backbone.image_size, self.crop)
        encode: ByRow = functools.partial(self.encode, devices.replicate(state), layout=layout)
        if context.shelf:
            settings = self.backbone.sha256, self.backbone.params["positions"], self.backbone.vit, self.with_frozen
            encode = context.shelf.rows([settings, self.adapter, state], encode)
        mine = np.arange(len(rows))[hosts.share_of]
        blocks = [np.zeros((0, self.dim), np.float32)]
        with context.monitor.bar("features", len(rows)) as bar:
            for number, batch in enumerate(batches(images, rows[mine], view, batch_size=layout.rows)):
                block = padded(mine[number * layout.rows :][: layout.rows], layout.rows)
                inputs = Inputs(batch.pixels, tasks[block], None if queries is None else queries[block])
                blocks.append(encode(inputs, int(batch.mask.sum())))
                bar.update(min(len(blocks[-1]) * hosts.count, len(rows) - bar.n))
        features = hosts.gather_shares(np.concatenate(blocks), len(rows))
        if not np.isfinite(features).all():
            raise NumericalError(f"The backbone {self.backbone.name} gave features that are NaN or infinite.")
        return features

    def encode(self, state: PyTree, inputs: Inputs, count: int, layout: devices.Layout) -> np.ndarray:
        """The features of the first `count` of `layout.rows` inputs, on this host's devices."""
        stacked = jax.tree.map(lambda x: x.reshape(layout.steps, -1, *x.shape[1:]), inputs)
        steps = -(-count // (layout.devices * layout.micro))
        ways: list[tuple[Adapter, PyTree]] = [(Frozen(), None)] if self.with_frozen else []
        ways.append((self.adapter, state))
        parts = [
            _encode(self.backbone.vit, way, self.backbone.weights, learned, stacked, steps) for way, learned in ways
        ]
        return np.concatenate(parts, axis=-1).reshape(layout.rows, -1)[:count]


@functools.partial(jax.jit, static_argnames=("vit", "adapter"))
def _encode(vit: ViT, adapter: Adapter, weights: PyTree, state: PyTree, inputs: Inputs, steps: int) -> jax.Array:
    """Runs only the first `steps` micro-batches, so one compiled shape serves any number of images."""

    def on_device(weights: PyTree, state: PyTree, inputs: Inputs, steps: int) -> jax.Array:
        def step(index: int, features: jax.Array) -> jax.Array:
            micro = jax.tree.map(lambda x: x[index], inputs)
            return features.at[index].set(adapter.apply(state, vit, weights, micro).features)

        return jax.lax.fori_loop(0, steps, step, jnp.zeros((*inputs.tasks.shape, vit.architecture.dim)))

    whole, split = PartitionSpec(), PartitionSpec(None, devices.AXIS)
    return jax.shard_map(
        on_device,
        mesh=devices.local_mesh(),
        in_specs=(whole, whole, split, whole),
        out_specs=split,
        check_vma=False,
    )(weights, state, inputs, steps)
