"""The JSON files beside a model's weights, and the settings that Transformers and timm state alike."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boostcl_jax.backbones import positions
from boostcl_jax.backbones.convert import Tensors
from boostcl_jax.errors import UserError

Config = dict[str, Any]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the deviation of each channel, with pixels in [0, 1]."""

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFAR100 = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)
SYMMETRIC = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
OPENAI = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

MODEL = "config.json"
PREPROCESSORS = ("processor_config.json", "preprocessor_config.json")

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate", "gelu_tanh")
_ACTIVATIONS = {"gelu": "gelu", "gelu_python": "gelu", "quick_gelu": "quick_gelu", "relu": "relu"}
_ACTIVATIONS |= {"silu": "silu", "swish": "silu"} | dict.fromkeys(_TANH_GELUS, "gelu")


class Pretrained(NamedTuple):
    """A model's parameters, and what their shapes do not tell.

    Attributes:
        params: The parameters, under the ViT's own names.
        settings: Fields of `Architecture`, by name: `heads`, `depth`, and any but `dim`, `mlp_dim` and `patch`.
        normalisation: That of the pixels in pretraining.
        interpolation: How its makers resample its positions.
        revision: The commit on Hugging Face that it was read from.
    """

    params: Tensors
    settings: Mapping[str, Any]
    normalisation: Normalisation
    interpolation: positions.Interpolation = positions.bicubic
    revision: str | None = None


def read_json(file: Path) -> Config:
    """Returns the settings in a file, or none if there is no such file. A null counts as not given."""
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes(), object_hook=_drop_nulls))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"The backbone needs a readable {file.name}, and {file} is not: {error}") from error


def read_model(folder: Path) -> Config:
    """Returns the settings of the model in a folder."""
    return read_json(folder / MODEL)


def read_preprocessor(folder: Path, legacy: bool = False) -> Config:
    """Returns the settings of Transformers' image processor, or with `legacy` those that release 0.1 read."""
    whole, own = (folder / name for name in PREPROCESSORS)
    if legacy:
        return {key: value for key, value in read_json(own).items() if key in ("image_mean", "image_std")}
    return read_json(whole).get("image_processor") or read_json(own)


@contextlib.contextmanager
def blame_config(folder: Path) -> Iterator[None]:
    """Within it, a setting of the wrong type is the user's error."""
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"A config in {folder} has a setting that makes no sense ({error}). Correct it.") from error


def parse_activation(name: str, folder: Path) -> Config:
    """Returns the `activation` and `tanh_gelu` of `Architecture`, for the name that Transformers or timm has."""
    if name not in _ACTIVATIONS:
        raise UserError(f"{folder} holds a ViT with the activation {name!r}. It must be a GELU, SiLU or ReLU.")
    return {"activation": _ACTIVATIONS[name], "tanh_gelu": name in _TANH_GELUS}


def parse_normalisation(mean: Any, deviation: Any, brightest: float = 1.0) -> Normalisation:
    """Returns the normalisation of pixels in [0, 1] that equals this one of pixels in [0, `brightest`].

    The mean and the deviation are each one number, or one for each channel.
    """
    scale = 1.0 if math.isclose(brightest, 1) else brightest
    means, deviations = (np.array(x if np.ndim(x) else [x] * 3, float) for x in (mean, deviation))
    usable = all(x.shape in ((1,), (3,)) and np.isfinite(x).all() for x in (means, deviations))
    if not (usable and deviations.all() and scale):
        raise ValueError(f"a mean of {mean} and a deviation of {deviation}, for 3 channels in [0, {brightest:g}]")
    return tuple((means / scale).tolist()), tuple((deviations / scale).tolist())


def require_square(size: Any, folder: Path) -> None:
    """Refuses a model whose `size`, a side or a height and a width, is oblong. Its positions may still look square."""
    if len(set(np.ravel(size))) > 1:
        raise UserError(
            f"{folder} holds a ViT for images of {' x '.join(map(str, size))} pixels, whose grid of positions is not "
            "square. Give one that was trained on square images."
        )


def _drop_nulls(settings: Config) -> Config:
    """An image processor's switches are the exception: Transformers takes a null there for off."""
    return {key: value for key, value in settings.items() if value is not None or key.startswith("do_")}
