"""Features of images under a pretrained backbone."""

import functools
import numbers
import os
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.backbones import files
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.defaults import BACKBONE, IMAGE_SIZE
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images.decoding import ImageLike, iterate_images
from boostcl_jax.runtime.context import Context

_load_published = functools.lru_cache(maxsize=1)(load_backbone)  # local files may change between calls


def embed(
    images: Iterable[ImageLike],
    backbone: str | os.PathLike[str] = BACKBONE,
    image_size: int = IMAGE_SIZE,
    *,
    normalize: str = "model",
    dtype: str = "float32",
    revision: str | None = None,
) -> Float[np.ndarray, "n dim"]:
    """Returns the features of each image, as float32.

    They are the class token after the final LayerNorm or, for SigLIP, the output of its attention pooling.
    The shorter side is resized to `image_size` with Pillow's bicubic filter, and the centre is kept.

    Args:
        images: Paths, PIL images, encoded bytes or uint8 arrays (height x width x channels), in a list, a generator, a
            column of a data frame or one array.
        backbone: A preset, a Hugging Face id, or a local file or folder.
        image_size: A multiple of the backbone's patch size.
        normalize: "model" for the backbone's own mean and deviation, or "unit" for pixels in [0, 1].
        dtype: "float32"; "auto" for bfloat16 where that is faster; "bfloat16"; or "int8" for speed on a CPU, with the
            `onnx` extra. Give an estimator the same kind that it was fitted on.
        revision: A branch, tag or commit, for a backbone from Hugging Face.

    Raises:
        UserError: If an image or the backbone cannot be read.

    Example:
        >>> embed(["cat.jpg", "dog.jpg"], image_size=112).shape  # doctest: +SKIP
        (2, 384)
    """
    if not isinstance(image_size, numbers.Integral):
        raise UserError(f"image_size is {image_size!r}. Images are cut square, so pass one whole number, such as 224.")
    images, name = list(iterate_images(images)), os.fspath(backbone)
    load = load_backbone if files.is_local(name) else _load_published
    encoder = Encoder(load(name, image_size, normalize, dtype, revision), Frozen())
    return encoder(None, images, np.arange(len(images)), np.zeros(len(images), np.int32), Context())
