"""Models under timm's names for their tensors: timm's own, and the checkpoints of DINO, iBOT, MoCo-v3 and DINOv2."""

import logging
import math
import re
from pathlib import Path

import numpy as np

from boostcl_jax.backbones import configs, convert, pickles, positions
from boostcl_jax.backbones.configs import IMAGENET, SYMMETRIC, Config, Normalisation, Pretrained
from boostcl_jax.errors import UserError

_SUPPORTED = re.compile(r"(vit|deit3?)_(?P<size>[a-z]+)_patch\d+_(\d+|(reg4_)?dinov2)")
_HEADS_BY_WIDTH = {192: 3, 384: 6, 512: 8, 768: 12, 1024: 16, 1280: 16, 1408: 16, 1536: 24, 1664: 16}
_HEADS_BY_SIZE = {"tiny": 3, "small": 6, "medium": 8, "base": 12, "large": 16, "huge": 16}

# The `model_args` that are read here, show in the tensors, or do not touch the features.
_FREE_ARGUMENTS = re.compile(
    r"num_heads|act_layer|qkv_bias|no_embed_class|img_size|patch_size|embed_dim|depth|mlp_ratio|init_values|reg_tokens"
    r"|num_classes|weight_init|fix_init|pool_include_prefix|\w*drop\w*|dynamic_img_\w+|strict_img_size"
)
# Any other must have this value, or be off if it is not listed.
_FIXED_ARGUMENTS = {
    "global_pool": "token",
    "class_token": True,
    "in_chans": 3,
    "pos_embed": "learn",
    "norm_layer": "layernorm",
    "final_norm": True,
    "proj_bias": True,
}
# Tensors that give away an unsupported model where there is no config.
_FOREIGN = {
    "fc_norm.weight": "a ViT that is read by mean pooling. The backbone must be read at its class token.",
    "dist_token": "a DeiT with a distillation token, which is not supported. Give one without.",
    "storage_tokens": "a DINOv3 under its makers' names. Give it in the form that Transformers reads.",
    "norm_pre.weight": "timm's form of a CLIP. Give it in the form that Transformers reads.",
}

_log = logging.getLogger(__name__)


def is_timm_config(config: Config) -> bool:
    """Returns whether a config is timm's, and not Transformers' or that of someone's training run."""
    return bool(config.keys() & {"pretrained_cfg", "num_features", "model_args", "global_pool"})


def check_config(config: Config, folder: Path) -> None:
    """Refuses a model whose config, which lies in `folder`, asks for something that the ViT does not compute."""
    with configs.blame_config(folder):
        architecture, arguments = config.get("architecture", ""), config.get("model_args", {})
        if architecture and not _SUPPORTED.match(architecture):
            raise UserError(
                f"{folder} holds timm's {architecture!r}. From timm, the backbone must be a plain ViT, an undistilled "
                "DeiT or a DINOv2. Give a CLIP, SigLIP or DINOv3 in the form that Transformers reads."
            )
        pooling = arguments.get("global_pool", config.get("global_pool")) or "token"
        for name, value in (arguments | {"global_pool": pooling}).items():
            if not _FREE_ARGUMENTS.fullmatch(name) and (value or None) != _FIXED_ARGUMENTS.get(name):
                raise UserError(
                    f"{folder} holds a model of timm with {name}={value!r}, which is not supported. "
                    "The backbone must be a plain ViT or DINOv2 that is read at its class token."
                )
        configs.parse_activation(arguments.get("act_layer", "gelu"), folder)
        configs.require_square(arguments.get("img_size", _get_pretraining(config).get("input_size", [])[1:]), folder)


def read(tensors: convert.Tensors, file: Path, legacy: bool = False, published: bool = False) -> Pretrained:
    """Returns the model that these tensors make, with the settings of timm's config.json if one lies beside them.

    Args:
        tensors: Those of the ViT.
        file: Where they came from.
        legacy: Whether to ignore the settings that release 0.1 ignored.
        published: Whether the file is known to follow its makers' conventions, so that no guess needs a warning.
    """
    is_pickle = file.name.endswith(pickles.SUFFIXES)
    config = _read_config(file.parent, is_pickle, legacy)
    check_config(config, file.parent)
    for name, reason in _FOREIGN.items():
        if name in tensors:
            raise UserError(f"{file} holds {reason}")
    with configs.blame_config(file.parent):
        architecture, arguments = config.get("architecture", ""), config.get("model_args", {})
        params = convert.from_timm(tensors)
        convert.require(params, {"positions": 2}, file)
        maybe_moco = legacy or not architecture
        heads = int(arguments.get("num_heads") or _infer_heads(params, config, file, maybe_moco))
        params |= _align_positions(params, config, timms_registers="reg_token" in tensors)
        if not arguments.get("qkv_bias", not architecture.endswith("_miil")):
            params = convert.add_zero_biases(params, ("query", "key", "value"))
        normalisation = _read_normalisation(config, file, IMAGENET if is_pickle else SYMMETRIC, published)
        tag = _get_pretraining(config).get("tag")
        name = "dino" if is_pickle and not (architecture or tag) else f"{architecture}.{tag}"
        settings = infer_settings(params, heads)
        activation = arguments.get("act_layer", "silu" if settings["gated"] else "gelu")
        settings |= configs.parse_activation(activation, file.parent)
        return Pretrained(params, settings, normalisation, _choose_interpolation(name, "registers" in params))


def infer_settings(params: convert.Tensors, heads: int) -> Config:
    """Returns the fields of `Architecture` that the parameters' names and shapes show.

    Its default epsilon and exact GELU are timm's. The papers on continual learning run even Google's files with these.
    """
    blocks = filter(None, (re.match(r"block_(\d+)/", name) for name in params))
    widths = {role: params.get(f"block_0/mlp_{role}/kernel", np.zeros((1, 1))).shape for role in ("in", "out")}
    return {
        "heads": heads,
        "depth": max((int(block[1]) for block in blocks), default=0) + 1,
        "layer_scale": any(name.endswith("_scale") for name in params),
        "gated": widths["in"][-1] == 2 * widths["out"][0],
        "registers": len(params.get("registers", ())),
    }


def _get_pretraining(config: Config) -> Config:
    return dict(config.get("pretrained_cfg", config))  # older configs are flat


def _read_config(folder: Path, is_pickle: bool, legacy: bool) -> Config:
    """Release 0.1 read no config beside a pickle, and only a few settings beside safetensors."""
    if legacy and is_pickle:
        return {}
    config = configs.read_model(folder)
    if not legacy:
        # A training run's own config may mean something else by the same words.
        is_flat = config.keys() == {"mean", "std"} or _SUPPORTED.match(str(config.get("architecture")))
        return config if is_timm_config(config) or is_flat or not is_pickle else {}
    pretraining = _get_pretraining(config)
    return {
        "architecture": config.get("architecture", ""),
        "pretrained_cfg": {key: pretraining[key] for key in ("mean", "std", "tag") if key in pretraining},
        "model_args": {"num_heads": config.get("model_args", {}).get("num_heads")},
    }


def _align_positions(params: convert.Tensors, config: Config, timms_registers: bool) -> convert.Tensors:
    """Returns positions for the class token and the patches. timm may leave out the first, or add the registers'."""
    architecture, stored = config.get("architecture"), params["positions"]
    arguments = config.get("model_args", {})
    patches_only = re.search(r"deit3|reg4_dinov2", architecture) if architecture else timms_registers
    is_square = math.isqrt(len(stored)) ** 2 == len(stored)
    if is_square and not (architecture or patches_only or "no_embed_class" in arguments):
        _log.warning("The backbone has %d positions, a square, so none is taken for the class token's.", len(stored))
        patches_only = True
    if arguments.get("no_embed_class", patches_only):
        return {"positions": np.pad(stored, ((1, 0), (0, 0)))}
    if not timms_registers:
        return {}
    rows = slice(1, 1 + len(params["registers"]))
    return {"registers": params["registers"] + stored[rows], "positions": np.delete(stored, rows, axis=0)}


def _read_normalisation(config: Config, file: Path, usual: Normalisation, published: bool) -> Normalisation:
    pretraining = _get_pretraining(config)
    if "mean" in pretraining and "std" in pretraining:
        return configs.parse_normalisation(pretraining["mean"], pretraining["std"])
    if not published:
        assumed = "ImageNet's are assumed" if usual == IMAGENET else "pixels are scaled to [-1, 1]"
        mend = 'For others, write one that holds {"mean": [R, G, B], "std": [R, G, B]}.'
        _log.warning("No config.json beside %s gives its mean and std, so %s. %s", file, assumed, mend)
    return usual


def _infer_heads(params: convert.Tensors, config: Config, file: Path, maybe_moco: bool) -> int:
    """PyTorch's tensors do not show their heads, so the number follows from the width."""
    class_position, named = params["positions"][0], _SUPPORTED.match(config.get("architecture", ""))
    heads = _HEADS_BY_WIDTH.get(len(class_position))
    if named and "embed_dim" in config.get("model_args", {}):  # timm keeps the named model's heads at any width
        heads = _HEADS_BY_SIZE.get(named["size"])
    if heads is None:
        raise UserError(
            f"The backbone {file} is {len(class_position)} wide, so its number of heads is unknown. "
            'Put a config.json beside it that holds {"model_args": {"num_heads": N}}.'
        )
    # MoCo-v3's ViT-S has twice the usual heads. Its fixed positions give it away: the class token's is zero.
    return 12 if maybe_moco and len(class_position) == 384 and not class_position.any() else heads


def _choose_interpolation(timm_name: str, registers: bool) -> positions.Interpolation:
    """Returns the filter of the model's makers, so that timm's copy gives the original's features at any size."""
    if registers:
        return positions.antialiased_bicubic
    if "dino" in timm_name:
        return positions.dino_bicubic
    return positions.linear if re.search(r"\.(augreg|orig)", timm_name) else positions.bicubic
