"""Features of images under a pretrained backbone."""

import functools
import numbers
import os
from typing import Any

import numpy as np
from jaxtyping import Float

from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.backbones import files
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.defaults import BACKBONE, FITS, IMAGE_SIZE
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images.reading import Reading
from boostcl_jax.images.sets import as_sequence
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.forks import refuse_if_forked
from boostcl_jax.sources.memory import list_images

_load_published = functools.lru_cache(maxsize=1)(load_backbone)  # local files may change between calls


def embed(
    images: Any,
    backbone: str | os.PathLike[str] = BACKBONE,
    image_size: int = IMAGE_SIZE,
    *,
    normalize: str = "model",
    dtype: str = "float32",
    revision: str | None = None,
    fit: str = "crop",
    range: str = "auto",
    bands: str = "auto",
) -> Float[np.ndarray, "n dim"]:
    """Returns the features of each image, as float32.

    They are the class token after the final LayerNorm or, for SigLIP, the output of its attention pooling.
    The shorter side is resized to `image_size` with Pillow's bicubic filter, and the centre is kept.

    Args:
        images: Paths, PIL images, encoded bytes or RGB arrays, in a list, a generator, a column or one array; or a
            folder, a table, a DataFrame, or a dataset of Hugging Face or PyTorch.
        backbone: A preset, a Hugging Face id, or a local file or folder.
        image_size: A multiple of the backbone's patch size.
        normalize: "model" for the backbone's own mean and deviation, "cifar100" or "imagenet" for that dataset's, or
            "unit" for pixels in [0, 1].
        dtype: "float32"; "auto" for bfloat16 where that is faster; "bfloat16"; or "int8" for speed on a CPU, with the
            `onnx` extra. Give an estimator the same kind that it was fitted on.
        revision: A branch, tag or commit, for a backbone from Hugging Face.
        fit: "crop", or "squash" or "pad" to see all of a picture that is not square.
        range: As `data.range`: "auto", "legacy", or the values of black and white in deep images, such as "0,4095".
        bands: As `data.bands`: "auto", or the bands to show, such as "4,3,2".

    Raises:
        UserError: If an image or the backbone cannot be read.

    Example:
        >>> embed(["cat.jpg", "dog.jpg"], image_size=112).shape  # doctest: +SKIP
        (2, 384)
    """
    if not isinstance(image_size, numbers.Integral):
        raise UserError(f"image_size is {image_size!r}. Images are cut square, so pass one whole number, such as 224.")
    if fit not in FITS:
        raise UserError(f"fit is {fit!r}; use one of {', '.join(FITS)}.")
    refuse_if_forked()
    images, name, reading = as_sequence(list_images(images)), os.fspath(backbone), Reading.parse(range, bands)
    load = load_backbone if files.is_local(name) else _load_published
    encoder = Encoder(load(name, image_size, normalize, dtype, revision), Frozen(), fit=fit, reading=reading)
    return encoder(None, images, np.arange(len(images)), np.zeros(len(images), np.int32), Context())
