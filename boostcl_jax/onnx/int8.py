"""A dense layer whose product is taken in 8-bit integers. Nothing is calibrated on data.

In a ViT a few channels and a few tokens are far larger than the rest, and would take up all the levels. So each group
of channels is mixed by a Hadamard matrix, whose inverse goes into the weights (Ashkboos et al., 2024, "QuaRot:
Outlier-Free 4-Bit Inference in Rotated LLMs"), and each token has a scale of its own. Tokens of like size share one,
which the product's own kernel applies. So a graph must hold one image, or its images would affect each other.
"""

import math

import numpy as np
from jaxtyping import Float, Int8
from scipy.linalg import hadamard

from boostcl_jax.onnx.graph import FUSED, Graph, Tensor

GROUP = 32  # channels that are mixed; the mixing is a float32 product, whose cost grows with their number
ZERO = 128  # the level of an input that is zero


def dense(graph: Graph, x: Tensor, kernel: Float[np.ndarray, "inputs outputs"], bias: Float[np.ndarray, " _"]) -> str:
    """Adds the nodes of x @ kernel + bias to a graph, and returns the result's name."""
    (inputs, outputs), tokens, group = kernel.shape, math.prod(x.shape[:-1]), math.gcd(len(kernel), GROUP)
    signs = np.random.RandomState(0).choice([-1, 1], (group, 1))  # or what the channels share would land in one
    mixing = (signs * hadamard(group)).astype(np.float32)
    weights, scales = rounded((mixing.T / group @ kernel.reshape(-1, group, outputs)).reshape(kernel.shape))

    mixed = graph("MatMul", x.reshaped((tokens * inputs // group, group)), mixing)
    if x.even:
        levels, step, zero = graph.several(3, "DynamicQuantizeLinear", graph("Reshape", mixed, list(x.shape)))
        return graph("MatMulIntegerToFloat", levels, weights, step, scales, zero, np.int8(0), bias, domain=FUSED)
    mixed = graph("Reshape", mixed, [tokens, inputs])
    highest, lowest = (graph(extreme, mixed, [1], keepdims=0) for extreme in ("ReduceMax", "ReduceMin"))
    steps = graph("Div", graph("Max", highest, graph("Neg", lowest), np.float32(1e-20)), np.float32(127))
    levels = graph("QuantizeLinear", mixed, steps, np.full(tokens, ZERO, np.uint8), axis=0)
    levels, steps = graph("Reshape", levels, list(x.shape)), graph("Reshape", steps, [*x.shape[:-1], 1])
    product = graph("MatMulIntegerToFloat", levels, weights, np.float32(1), scales, np.uint8(ZERO), domain=FUSED)
    return graph("Add", graph("Mul", product, steps), bias)


def rounded(
    kernel: Float[np.ndarray, "inputs outputs"],
) -> tuple[Int8[np.ndarray, "inputs outputs"], Float[np.ndarray, " outputs"]]:
    """Returns the weights as integers, and each output's scale.

    A CPU without VNNI adds the products of two neighbouring inputs in 16 bits, and saturates. So no such pair of
    weights adds up to more than 128, which times 255 just fits. That loses less than the usual 7 bits for all.
    """
    pairs = kernel[:-1:2] + kernel[1::2]
    extremes = [kernel.max(axis=0), -kernel.min(axis=0), pairs.max(axis=0, initial=0), -pairs.min(axis=0, initial=0)]
    scales = np.maximum(np.max(extremes, axis=0), np.float32(1e-30)) / np.float32(127)
    return np.rint(kernel / scales).astype(np.int8), scales
