"""The table of the families of Transformers' models that the one ViT runs.

To add a family, give it an entry here and its tensors' names in `convert`. If it computes something new, that is a
field of `Architecture` whose default changes nothing.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boostcl_jax.backbones import configs, convert, positions
from boostcl_jax.backbones.configs import IMAGENET, OPENAI, SYMMETRIC, Config, Normalisation, Pretrained
from boostcl_jax.errors import UserError

_log = logging.getLogger(__name__)


class Family(NamedTuple):
    """What a `model_type` of Transformers means.

    Attributes:
        defaults: Its config's defaults, where they differ from `COMMON_DEFAULTS`. A saved config may leave them out.
        normalisation: That of its published models, for a folder that states none.
        variant: From its config to the fields of `Architecture` that it sets, beyond those that every config has.
        interpolation: How Transformers resamples its positions.
        unbiased: The dense layers that never have a bias.
    """

    defaults: Mapping[str, Any]
    normalisation: Normalisation
    variant: Callable[[Config], dict[str, Any]] = lambda config: {}
    interpolation: positions.Interpolation = positions.bicubic
    unbiased: tuple[str, ...] = ()


def _dinov2(config: Config) -> dict[str, Any]:
    swiglu = {"gated": True, "activation": "silu", "tanh_gelu": False} if config.get("use_swiglu_ffn") else {}
    return {"layer_scale": True} | swiglu


def _dinov2_with_registers(config: Config) -> dict[str, Any]:
    return _dinov2(config) | {"registers": int(config.get("num_register_tokens", 4))}


def _dinov3(config: Config) -> dict[str, Any]:
    return {
        "layer_scale": True,
        "gated": bool(config.get("use_gated_mlp")),
        "registers": int(config.get("num_register_tokens", 0)),
        "rotary_base": float(config.get("rope_theta", 100)),
    }


COMMON_DEFAULTS = {"num_attention_heads": 12, "num_hidden_layers": 12, "hidden_act": "gelu", "layer_norm_eps": 1e-6}

FAMILIES = {
    # Dosovitskiy et al., 2021, "An Image is Worth 16x16 Words"
    "vit": Family({"layer_norm_eps": 1e-12}, SYMMETRIC),
    # Oquab et al., 2024, "DINOv2: Learning Robust Visual Features without Supervision"
    "dinov2": Family({}, IMAGENET, _dinov2),
    # Darcet et al., 2024, "Vision Transformers Need Registers"
    "dinov2_with_registers": Family({}, IMAGENET, _dinov2_with_registers, positions.antialiased_bicubic),
    # Siméoni et al., 2025, "DINOv3"
    "dinov3_vit": Family({"num_attention_heads": 6, "layer_norm_eps": 1e-5, "key_bias": False}, IMAGENET, _dinov3),
    # Radford et al., 2021, "Learning Transferable Visual Models From Natural Language Supervision"
    "clip": Family(
        {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
        OPENAI,
        lambda config: {"input_norm": True},
        unbiased=("patches",),
    ),
    # Zhai et al., 2023, "Sigmoid Loss for Language Image Pre-Training"
    "siglip": Family({"hidden_act": "gelu_pytorch_tanh"}, SYMMETRIC, lambda config: {"pooling": "attention"}),
}

# The settings that take biases away, each with its layers.
_BIASES = {
    "qkv_bias": ("query", "key", "value"),
    "query_bias": ("query",),
    "key_bias": ("key",),
    "value_bias": ("value",),
    "proj_bias": ("attention_out",),
    "mlp_bias": ("mlp_in", "mlp_out"),
}
# An image processor's own defaults hold, whatever the model. DINOv2's is BiT's.
_PROCESSORS = {"ViT": SYMMETRIC, "DeiT": SYMMETRIC, "Siglip": SYMMETRIC, "Bit": OPENAI, "CLIP": OPENAI}


def parse_config(config: Config, folder: Path, legacy: bool = False) -> Config:
    """Returns the fields of `Architecture` that a config sets, or refuses a model that is not supported.

    Args:
        config: The content of config.json, of a vision model or of one with two towers.
        folder: Where it lies, for errors.
        legacy: Whether to ignore the shape of the images, as release 0.1 did.
    """
    with configs.blame_config(folder):
        family, config = _find_family(config, folder)
        if not config.get("vision_use_head", True):
            raise UserError(
                f"{folder} holds a SigLIP without its pooling head, which gives the features. Give a whole one."
            )
        if config.get("num_channels", 3) != 3:
            raise UserError(f"{folder} holds a ViT for images of {config['num_channels']} channels. It must take RGB.")
        settings = {
            "heads": int(config["num_attention_heads"]),
            "depth": int(config["num_hidden_layers"]),
            "epsilon": float(config["layer_norm_eps"]),
            **configs.parse_activation(config["hidden_act"], folder),
            **family.variant(config),
        }
        if not legacy and "rotary_base" not in settings:
            configs.require_square(config.get("image_size"), folder)
        return settings


def read(tensors: convert.Tensors, folder: Path, legacy: bool = False) -> Pretrained:
    """Returns a model of Transformers.

    Args:
        tensors: Those of its vision model.
        folder: Where its configs lie.
        legacy: Whether to ignore the settings that release 0.1 ignored.
    """
    config = configs.read_model(folder)
    if not config:
        raise UserError(
            f"{folder} holds the weights of a model of Transformers, but no config.json to tell its heads, its "
            "activation and its epsilon. Put the model's own beside them: model.config.save_pretrained(folder)."
        )
    settings = parse_config(config, folder, legacy)
    family, config = _find_family(config, folder)
    absent = [role for key, roles in _BIASES.items() if not (legacy or config.get(key, True)) for role in roles]
    params = convert.add_zero_biases(convert.from_hugging_face(tensors), [*family.unbiased, *absent])
    processor = configs.read_preprocessor(folder, legacy)
    if not processor and config["model_type"] == "vit":  # the other families keep to one normalisation each
        _log.warning("%s has no preprocessor_config.json, so Google's mean and deviation of 0.5 are assumed.", folder)
    with configs.blame_config(folder):
        return Pretrained(params, settings, _read_normalisation(processor, family.normalisation), family.interpolation)


def _find_family(config: Config, folder: Path) -> tuple[Family, Config]:
    """The family, and the settings of the vision model with their defaults."""
    kind = config.get("model_type")
    family = FAMILIES.get(str(kind).removesuffix("_vision_model"))
    if family is None:
        raise UserError(f"{folder} holds a model of type {kind!r}. The backbone must be one of {', '.join(FAMILIES)}.")
    vision = config.get("vision_config_dict") or config.get("vision_config", config)  # the first is in early CLIPs
    return family, {**COMMON_DEFAULTS, **family.defaults, **vision, "model_type": kind}


def _read_normalisation(processor: Config, usual: Normalisation) -> Normalisation:
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type", "")
    mean, deviation = next((own for name, own in _PROCESSORS.items() if kind.startswith(name)), usual)
    mean, deviation = processor.get("image_mean", mean), processor.get("image_std", deviation)
    if not processor.get("do_normalize", True):
        mean, deviation = (0, 0, 0), (1, 1, 1)
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    return configs.parse_normalisation(mean, deviation, brightest=255 * float(factor))
