"""Finding and reading pretrained weights: by preset, by Hugging Face id, or on disk."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from boostcl_jax.backbones import bundles, checkpoints, configs, convert, families, fetch, pickles, seeded, timm_models
from boostcl_jax.backbones.configs import SYMMETRIC, Pretrained
from boostcl_jax.backbones.positions import linear
from boostcl_jax.backbones.wrappers import find_patch_embeddings
from boostcl_jax.errors import UserError

_IBOT = "https://lf3-nlp-opensource.bytetos.com/obj/nlp-opensource/archive/2022/ibot"
PRESETS = {
    "dinov2-small": "facebook/dinov2-small",
    "dinov2-base": "facebook/dinov2-base",
    "sup-21k": "google/vit-base-patch16-224-in21k",
    "augreg-21k": "timm/vit_base_patch16_224.augreg_in21k",
    "augreg-21k-1k": "timm/vit_base_patch16_224.augreg_in21k_ft_in1k",
    "ibot-21k": f"{_IBOT}/vitb_16_pt22k/checkpoint.pth",  # the smaller download there is the student
    "ibot-1k": f"{_IBOT}/vitb_16/checkpoint_teacher.pth",
    "dino-1k": "timm/vit_base_patch16_224.dino",
    "moco-1k": "https://dl.fbaipublicfiles.com/moco-v3/vit-b-300ep/vit-b-300ep.pth.tar",
}


def is_local(name: str) -> bool:
    """Returns whether a backbone's name is a file or folder on this machine. A preset never is."""
    return name not in PRESETS and Path(name).expanduser().exists()


def locate(name: str, revision: str | None = None, legacy: bool = False) -> Path:
    """Returns a backbone's file or folder, after downloading it if need be. The arguments are those of `read`."""
    if is_local(name):
        return Path(name).expanduser()
    if repository := _find_repository(name):
        return fetch.from_hub(repository, revision, None if legacy else _check_config)
    if name in PRESETS:
        return fetch.from_url(PRESETS[name], name)
    raise UserError(
        f"There is no backbone {name!r}. Give a folder or file that exists, a Hugging Face id such as "
        f"facebook/dinov2-small, or a preset: {', '.join(PRESETS)}."
    )


def read(name: str, revision: str | None = None, legacy: bool = False) -> Pretrained:
    """Returns a backbone's parameters, and what its files say of it.

    Args:
        name: A preset, a Hugging Face id, a local file or folder, or random:PRESET.
        revision: A branch, tag or commit on Hugging Face. Other sources have none, and ignore it.
        legacy: Whether to ignore the settings that release 0.1 ignored.
    """
    if name.startswith(seeded.PREFIX):
        preset, known = name.removeprefix(seeded.PREFIX), PRESETS | seeded.OTHERS
        if preset not in known:
            raise UserError(f"There is no backbone {name!r}. After {seeded.PREFIX} comes one of {', '.join(known)}.")
        return seeded.draw(preset)
    if PRESETS.get(name, "").endswith(pickles.SUFFIXES):
        pickles.import_torch()  # fail before the download, not after it
    path = locate(name, revision, legacy)
    if path.name.endswith(bundles.SUFFIX):
        return bundles.read(path)
    if path.suffix == ".npz" and not path.is_dir():
        return _read_google(path)
    pretrained = _read_torch(checkpoints.find_weights(path), legacy, published=name in PRESETS)
    if name == "sup-21k":  # Google trained with this epsilon and the papers keep it, but the hub's copy says 1e-12.
        pretrained = pretrained._replace(settings={**pretrained.settings, "epsilon": 1e-6})
    return pretrained._replace(revision=path.name if _find_repository(name) else None)


def _find_repository(name: str) -> str | None:
    origin = PRESETS.get(name, name)
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", origin) and not origin.endswith(checkpoints.SUFFIXES)
    return origin if is_id and not is_local(name) else None


def _check_config(folder: Path) -> None:
    """Refuses an unsupported model from its config alone."""
    config = configs.read_model(folder)
    if timm_models.is_timm_config(config):
        timm_models.check_config(config, folder)
    elif "model_type" in config:
        families.parse_config(config, folder)


def _read_torch(files: list[Path], legacy: bool, published: bool) -> Pretrained:
    """The names of the tensors tell timm's layout from Transformers', whatever kind of file holds them."""
    file, tensors = files[0], checkpoints.read(files, legacy)
    patches = find_patch_embeddings(tensors)
    if not patches:
        _check_config(file.parent)
        raise UserError(f"{file} holds no ViT that is supported: it has no patch embedding under a known name.")
    shape = tensors[patches[0]].shape
    if not legacy and (len(shape) != 4 or shape[1] != 3 or shape[2] != shape[3]):
        raise UserError(f"{file} embeds patches of the shape {shape[1:]}. They must have 3 channels, and be square.")
    if "patch_embed." in patches[0]:
        return timm_models.read(tensors, file, legacy, published)
    return families.read(tensors, file.parent, legacy)


def _read_google(file: Path) -> Pretrained:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            # A training checkpoint keeps the optimiser's state beside the weights.
            prefix = "opt/target/" if "opt/target/cls" in archive else ""
            tensors = {name.removeprefix(prefix): archive[name] for name in archive if name.startswith(prefix)}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read the tensors in {file}: it is damaged, or no NumPy archive ({error}).") from error
    query = "Transformer/encoderblock_0/MultiHeadDotProductAttention_1/query/kernel"
    convert.require(tensors, {query: 3}, file)
    params = convert.from_google(tensors)
    return Pretrained(params, timm_models.infer_settings(params, heads=tensors[query].shape[1]), SYMMETRIC, linear)
