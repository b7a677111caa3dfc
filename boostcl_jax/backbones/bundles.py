"""A backbone as one safetensors file that needs no other: what `export --with-backbone` puts beside a model."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from boostcl_jax.backbones import positions
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.checkpoints import read_safetensors
from boostcl_jax.backbones.configs import Pretrained

SUFFIX = ".bundle.safetensors"


def write(file: Path, pretrained: Pretrained) -> None:
    """Writes the parameters under the ViT's own names, with all settings as JSON in the file's metadata."""
    settings = {
        "variant": pretrained.settings,
        "normalisation": pretrained.normalisation,
        "interpolation": pretrained.interpolation.__name__,
        "revision": pretrained.revision,
    }
    tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in pretrained.params.items()}
    file.write_bytes(safetensors.numpy.save(tensors, {"settings": json.dumps(settings)}))


def read(file: Path) -> Pretrained:
    """Returns what `write` was given."""
    params = read_safetensors(file)
    with safetensors.safe_open(file, "np") as opened:
        settings = json.loads(opened.metadata()["settings"])
    # Release 0.2 kept some of the architecture's fields beside "variant".
    fields = {key: settings[key] for key in Architecture._fields if key in settings} | settings["variant"]
    mean, deviation = map(tuple, settings["normalisation"])
    interpolation = getattr(positions, settings["interpolation"])
    return Pretrained(params, fields, (mean, deviation), interpolation, settings["revision"])
