"""The memory that a stage's backbone takes on a device, in training and in a pass without gradients.

The counts are in float32, with attention's weights written out. tests/compiled.py compares them with the compiler's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.blocks import Block
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads.linear import COLUMNS
from boostcl_jax.heads.protocol import TrainedHead
from boostcl_jax.learning.method import Method, Stage
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import PyTree, bucket
from boostcl_jax.training.distillation import GLOBAL_CROPS
from boostcl_jax.training.stage import Training

BATCHES = 4  # on a device at once: the step's own, and those sent ahead
STREAMS = 8  # arrays of a token's width that a block keeps for the backward pass
ADAPTED_STREAMS = 16  # the same where weights are trained or changed, which needs each layer's input or output too


class StepMemory(NamedTuple):
    """The bytes that a training step holds on one device, beside the backbone's weights."""

    parameters: int
    activations: int  # for each image of a micro-batch
    pixels: int  # for each image of the device's share of a batch
    queued: int = 0  # beside the `total`: the results of later steps, which get their memory as they are queued

    def total(self, layout: devices.Layout) -> int:
        """Returns the peak when a batch is cut in this way."""
        return self.parameters + layout.micro * (self.activations + layout.steps * BATCHES * self.pixels)


def of_step(method: Method, stage: Stage, training: Training, classes: int) -> StepMemory:
    """Returns what a step of one of the method's stages holds, in a task of up to this many classes."""
    adapter, backbone, rng = stage.encoder.adapter, stage.encoder.backbone, np.random.default_rng(0)
    architecture = backbone.vit.architecture
    state, trained = adapter.propose(rng, adapter.init(architecture, backbone.params))
    state = adapter.only(state, int(adapter.parts(np.zeros(1, np.int32))[0]))
    if isinstance(stage.head, TrainedHead):
        network = stage.head.propose(stage.head.init(stage.encoder.dim), np.arange(classes))
    else:
        network = training.criterion.init(rng, backbone.dim, bucket(classes, COLUMNS))

    activations, pixels, others = _forward_bytes(backbone), 3 * backbone.image_size**2, None
    if trained is not None:
        streams = STREAMS if getattr(adapter, "keeps_weights", False) else ADAPTED_STREAMS
        blocks = _trace_block_sizes(method, stage.encoder, state)
        activations = sum(_block_bytes(architecture, tokens, keys, streams) for tokens, keys in blocks)
    if training.distillation:
        distillation, local = training.distillation
        others, crops = distillation.init(rng, backbone.dim, network), distillation.local_crops
        activations += GLOBAL_CROPS * _forward_bytes(backbone) + crops * _forward_bytes(local)
        activations += 16 * (GLOBAL_CROPS + crops) * (2 * distillation.hidden + distillation.outputs)
        pixels += GLOBAL_CROPS * pixels + crops * 3 * local.image_size**2
    params = trained, network, others
    carry = size(params) + size(jax.eval_shape(training.optimiser.direction().init, params))
    held = size(state) + 2 * carry + 2 * size(params)  # before and after a step; a gradient, and the gradients' sum
    return StepMemory(held, activations, pixels, loop.LAG * carry)


def of_pass(encoder: Encoder) -> int:
    """Returns the bytes that a pass without gradients holds on one device, beside all weights."""
    layout = devices.inference_layout(encoder.backbone.tokens)
    return StepMemory(0, _forward_bytes(encoder.backbone), 3 * encoder.backbone.image_size**2).total(layout)


def size(tree: PyTree) -> int:
    """Returns the bytes of a tree's arrays."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _block_bytes(architecture: Architecture, tokens: int, keys: int, streams: int) -> int:
    """One image in one block: three arrays in the MLP, two of attention's weights, and the streams."""
    hidden = architecture.mlp_dim * (1 + architecture.gated)
    return 4 * tokens * (3 * hidden + 2 * architecture.heads * keys + streams * architecture.dim)


def _forward_bytes(backbone: Backbone) -> int:
    """Without a backward pass, an image holds less than half of one block's arrays at a time."""
    return _block_bytes(backbone.vit.architecture, backbone.tokens, backbone.tokens, STREAMS) // 2


def _trace_block_sizes(method: Method, encoder: Encoder, state: PyTree) -> list[tuple[int, int]]:
    """The tokens and the keys, prompts included, of each block that an adapter runs. No block is traced."""
    backbone, found = encoder.backbone, []

    def record(call: Callable[..., Any], arguments: Any, options: Any, where: nn.module.InterceptorContext) -> Any:
        if not (isinstance(where.module, Block) and where.method_name == "__call__"):
            return call(*arguments, **options)
        stream, prefix, *_ = arguments
        found.append((stream.shape[1], stream.shape[1] + (0 if prefix is None else prefix.shape[2])))
        return stream

    def apply(state: PyTree, weights: PyTree, inputs: Inputs) -> None:
        encoder.adapter.apply(state, backbone.vit, weights, inputs)

    pixels = np.zeros((1, backbone.image_size, backbone.image_size, 3), np.uint8)
    queries = np.zeros((1, method.query.dim), np.float32) if method.query else None
    with nn.intercept_methods(record):
        jax.eval_shape(apply, state, backbone.params, Inputs(pixels, np.zeros(1, np.int32), queries, np.zeros(1, "u4")))
    return found
