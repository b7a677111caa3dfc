"""A pretrained ViT, ready for images of one size."""

import functools
import hashlib
import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from boostcl_jax.backbones import convert, files, fused
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.configs import CIFAR100, IMAGENET, Pretrained
from boostcl_jax.backbones.positions import resize_positions
from boostcl_jax.backbones.vit import ViT, trace_shapes
from boostcl_jax.defaults import IMAGE_SIZE
from boostcl_jax.errors import UserError
from boostcl_jax.images.threads import map_ahead
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.devices import has_bfloat16, on_cpu, replicate
from boostcl_jax.runtime.hosts import ALONE, Hosts

logger = logging.getLogger(__name__)

FIXED_NORMALISATIONS = {"unit": (ViT.mean, ViT.deviation), "cifar100": CIFAR100, "imagenet": IMAGENET}
NORMALISATIONS = ("model", *FIXED_NORMALISATIONS)
DTYPES = ("auto", "float32", "bfloat16", "int8")


@dataclass(frozen=True, eq=False)
class Backbone:
    """A ViT with its pretrained weights, for images of one size. `load_backbone` makes one.

    Callers treat the parameters as a whole, and leave their layout to `ViT` and `layers`.

    Attributes:
        name: The name that it was loaded by.
        vit: The model, which holds no weights.
        params: The weights, on the host.
        image_size: The side of an image, in pixels.
        sha256: The digest of the weights, which is the same in every file format and at every image size.
        revision: The commit on Hugging Face that was loaded, or None for other sources.
        resampling: The name of the filter that fitted the positions to the image size, if they needed it.
        int8: Whether passes without gradients take their products in int8. Training then takes the fastest dtype.
    """

    name: str
    vit: ViT
    params: PyTree
    image_size: int
    sha256: str
    revision: str | None = None
    resampling: str | None = None
    int8: bool = False

    @functools.cached_property
    def weights(self) -> PyTree:
        """The parameters, on every local device. The kernels are rounded to the `vit`'s dtype here, once."""
        flat = flatten_dict(self.params)
        kernels = {path: array.astype(self.vit.dtype, copy=False) for path, array in flat.items() if "kernel" in path}
        return replicate(unflatten_dict(flat | kernels))

    @functools.cached_property
    def in_float32(self) -> "Backbone":
        """The same backbone, with float32 in place of bfloat16."""
        if self.vit.dtype == jnp.float32:
            return self
        return replace(self, vit=self.vit.clone(dtype=jnp.dtype("float32")))

    @functools.cached_property
    def _in_bfloat16(self) -> "Backbone":
        return replace(self, vit=self.vit.clone(dtype=jnp.dtype("bfloat16")), int8=False)

    def for_training(self, hosts: Hosts = ALONE) -> "Backbone":
        """Returns the backbone that takes gradients. int8 has none, and stands for speed, so bfloat16 is preferred."""
        return self._in_bfloat16 if self.int8 and fastest_dtype(hosts) == "bfloat16" else self

    @property
    def dim(self) -> int:
        """The width of its features."""
        return self.vit.architecture.dim

    @property
    def tokens(self) -> int:
        """The number of tokens of one image, before any prompt."""
        return self.vit.architecture.tokens(self.image_size)

    @property
    def fuses_attention(self) -> bool:
        """Whether this host's devices take its attention in a fused kernel."""
        width = self.dim // self.vit.architecture.heads
        return fused.choose_kernel(self.tokens, self.tokens, width, self.vit.dtype, self.vit.attention) is not None

    @property
    def positions(self) -> PyTree:
        """The part of the parameters that depends on the image size, for `ViT.resized`. Rotary models have none."""
        return self.params.get("positions")

    @property
    def identity(self) -> PyTree:
        """All that decides its features, for the key of a cache."""
        return self.sha256, self.image_size, self.positions, self.vit, "int8" if self.int8 else None

    @property
    def description(self) -> dict[str, Any]:
        """All that decides its features besides the weights, the dtype and the image size, as JSON holds it.

        Settings at their defaults are left out, so that a stored description stays true when a setting is added.
        """
        defaults = Architecture._field_defaults | {"mean": ViT.mean, "deviation": ViT.deviation, "resampling": None}
        settings = self.vit.architecture._asdict()
        settings |= {"mean": self.vit.mean, "deviation": self.vit.deviation, "resampling": self.resampling}
        stated = {key: value for key, value in settings.items() if key not in defaults or value != defaults[key]}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in stated.items()}


def load_backbone(
    name: str,
    image_size: int = IMAGE_SIZE,
    normalize: str = "model",
    dtype: str = "float32",
    revision: str | None = None,
    legacy: bool = False,
    attention: str = "auto",
) -> Backbone:
    """Returns a pretrained backbone, after downloading it if need be.

    Args:
        name: A preset, a Hugging Face id, a local file or folder, or random:PRESET for seeded random weights.
        image_size: The side of an image, which is a multiple of the patch size.
        normalize: "model" for the backbone's own mean and deviation, "cifar100" or "imagenet" for that dataset's, or
            "unit" for pixels in [0, 1].
        dtype: The type in which products are taken, one of `DTYPES`. "int8" is for passes without gradients on a
            CPU, and trains in the `fastest_dtype`, which is also what "auto" comes to.
        revision: A branch, tag or commit on Hugging Face. Other sources have none, and ignore it.
        legacy: Whether to read the files as release 0.1 did, whose models need this to keep their answers. It
            ignored the config beside a PyTorch checkpoint, averaged weights, timm's `model_args` but `num_heads`, the
            shape of the position grid, `qkv_bias`, and all of the image processor but its mean and deviation.
        attention: "auto", "fused" or "plain": whether bfloat16 attention on an accelerator takes a fused kernel.

    Raises:
        UserError: If the backbone cannot be found or read, or would not give its makers' features.
    """
    settings = [
        ("normalize", normalize, NORMALISATIONS),
        ("dtype", dtype, DTYPES),
        ("attention", attention, fused.CHOICES),
    ]
    for key, value, choices in settings:
        if value not in choices:
            raise UserError(f"The backbone's {key} is {value!r}; use {' or '.join(choices)}.")
    dtype = fastest_dtype() if dtype == "auto" else dtype
    pretrained = files.read(name, revision or None, legacy)
    architecture = _infer_architecture(pretrained, name)
    patch = architecture.patch
    if image_size < patch or image_size % patch:
        below = max(image_size // patch, 1) * patch
        raise UserError(
            f"The image size {image_size} is no multiple of {name}'s patch size, {patch}. "
            f"Use {below} or {below + patch}."
        )
    params, digest = _pack_and_digest(pretrained.params)
    resampling = None
    if "positions" in params:
        stored, interpolation = params["positions"], pretrained.interpolation
        params["positions"] = resize_positions(stored, image_size // patch, interpolation, architecture.class_tokens)
        resampling = None if len(params["positions"]) == len(stored) else interpolation.__name__
    mean, deviation = FIXED_NORMALISATIONS.get(normalize, pretrained.normalisation)
    vit = ViT(architecture, mean, deviation, jnp.dtype("float32" if dtype == "int8" else dtype), attention=attention)
    if dtype == "int8" and not on_cpu():
        logger.warning("int8 applies only on a CPU. On this accelerator %s runs in float32.", name)
    weights, int8 = unflatten_dict(params, sep="/"), dtype == "int8" and on_cpu()
    return Backbone(name, vit, weights, image_size, digest, pretrained.revision, resampling, int8)


def fastest_dtype(hosts: Hosts = ALONE) -> str:
    """Returns what the dtype "auto" comes to: bfloat16 if every host's devices have it, and otherwise float32.

    Features in bfloat16 keep a cosine of 0.999 with float32's. Those in int8 do not, so it is never chosen.
    """
    return "bfloat16" if hosts.gather(has_bfloat16()).all() else "float32"


def _infer_architecture(pretrained: Pretrained, name: str) -> Architecture:
    """The architecture that the shapes imply, once every tensor is seen to fit it."""
    params = pretrained.params
    convert.require(params, {"patches/kernel": 2, "block_0/mlp_out/kernel": 2}, name)
    (pixels, dim), (mlp_dim, _) = params["patches/kernel"].shape, params["block_0/mlp_out/kernel"].shape
    heads = pretrained.settings["heads"]
    if heads < 1 or dim % heads:
        raise UserError(f"The backbone {name} is {dim} wide, which its {heads} heads do not divide.")
    architecture = Architecture(dim=dim, mlp_dim=mlp_dim, patch=math.isqrt(pixels // 3), **pretrained.settings)
    grid = 1 if architecture.rotary_base else _measure_grid(params, architecture.class_tokens, name)
    convert.check(params, trace_shapes(architecture, grid * architecture.patch), name)
    return architecture


def _measure_grid(params: convert.Tensors, class_tokens: int, name: str) -> int:
    convert.require(params, {"positions": 2}, name)
    patches = len(params["positions"]) - class_tokens
    if patches < 1 or math.isqrt(patches) ** 2 != patches:
        raise UserError(
            f"The backbone {name} has positions for {patches} patches, which make no square. "
            "Give one that was trained on square images."
        )
    return math.isqrt(patches)


def _pack_and_digest(tensors: convert.Tensors) -> tuple[convert.Tensors, str]:
    """The tensors as row-major float32, and their SHA-256. Other threads copy them while this one hashes."""
    names, params, digest = sorted(tensors), {}, hashlib.sha256()
    packed = map_ahead(lambda name: np.ascontiguousarray(tensors[name], np.float32), names, ahead=len(names))
    for name, array in zip(names, packed, strict=True):
        params[name] = array
        digest.update(name.encode())
        digest.update(array.data)
    return params, digest.hexdigest()
