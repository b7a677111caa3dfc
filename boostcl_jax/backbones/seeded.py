"""`random:PRESET`: a preset's architecture with seeded random weights, for timing and checks without a network."""

import numpy as np

from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.configs import IMAGENET, SYMMETRIC, Pretrained
from boostcl_jax.backbones.vit import trace_shapes
from boostcl_jax.defaults import IMAGE_SIZE

PREFIX = "random:"
VIT_B = Architecture(dim=768, depth=12, heads=12, mlp_dim=3072, patch=16)
OTHERS = {  # every preset that is no ViT-B/16
    "dinov2-small": Architecture(dim=384, depth=12, heads=6, mlp_dim=1536, patch=14, layer_scale=True),
    "dinov2-base": VIT_B._replace(patch=14, layer_scale=True),
    "tiny": Architecture(dim=128, depth=2, heads=2, mlp_dim=256, patch=8),  # which has only random weights
}
DEVIATION = 0.02  # of the entries that are not a kernel's


def draw(preset: str) -> Pretrained:
    """Returns the same weights on every machine. The stream of NumPy's legacy generator never changes."""
    architecture, rng, params = OTHERS.get(preset, VIT_B), np.random.RandomState(0), {}
    for name, shape in sorted(trace_shapes(architecture, IMAGE_SIZE).items()):
        deviation = shape[0] ** -0.5 if name.endswith("kernel") else DEVIATION
        noise = rng.randint(-127, 128, shape, np.int8)  # far quicker than Gaussians
        params[name] = noise * np.float32(deviation * 3**0.5 / 127) + np.float32("scale" in name)
    settings = {"heads": architecture.heads, "depth": architecture.depth, "layer_scale": architecture.layer_scale}
    return Pretrained(params, settings, IMAGENET if architecture.layer_scale else SYMMETRIC)
