"""Each method's published settings for ViT-B/16, as they are on Split CIFAR-100.

A paper benchmark's config gives its data, and where a method's settings differ on it. Learning rates
are the ones in effect, after the reference code's scaling by batch size.
"""

from collections.abc import Mapping

from ml_collections import ConfigDict

from boostcl_jax import defaults, methods
from boostcl_jax.config.settings import Values, blank, for_method, updated
from boostcl_jax.defaults import ONE_PASS, PLUS
from boostcl_jax.methods.recipes import BUILT_IN

_ALL: Values = {
    "backbone.name": "sup-21k",
    "backbone.normalize": "unit",
    "data.num_tasks": 10,
    "data.crop": 0.875,
    "data.min_area": 0.05,
    "train.batch_size": 128,
    "train.schedule": "constant",
    "head.views": defaults.BOOSTCL_HEAD.views,
    "head.width": defaults.BOOSTCL_HEAD.width,
}


def rates(adapter: float, head: float | None = None) -> dict[str, float]:
    """Returns the keys for these learning rates. The head's is the adapter's unless it is given."""
    return {"train.learning_rate": adapter, "train.head_learning_rate": adapter if head is None else head}


_SGD = {"backbone.name": "augreg-21k", "train.optimizer": "sgd", "train.weight_decay": 5e-4, "train.clip": 0}
_FIRST_TASK = {
    **_SGD,
    **rates(0.01),
    "train.epochs": 20,
    "train.batch_size": 48,
    "train.schedule": "cosine",
    "train.by_epoch": True,
}
_FINE_TUNING = {
    **_SGD,
    **rates(1e-4, 0.01),
    "backbone.normalize": "imagenet",
    "data.min_area": 0.08,
    "train.epochs": 20,
    "train.schedule": "step",
    "train.drop": 0.9,
}

_BY_METHOD: dict[str, Values] = {
    "boostcl": rates(0.005) | {"train.epochs": 50},
    "boostcl-plus": PLUS | {"train.epochs": 10, "train.schedule": "cosine", "head.views": 5},  # ours, and untried
    "one-pass": ONE_PASS | {"train.epochs": 10, "train.schedule": "cosine"},  # the same
    "ncm": {"backbone.name": "augreg-21k"},
    "ridge": {"backbone.name": "augreg-21k"},
    "lda": {"backbone.name": "augreg-21k"},  # ours
    "adam": _FIRST_TASK,
    "ranpac": _FIRST_TASK,
    "layup": {
        **_FIRST_TASK,
        **rates(0.003),
        "train.optimizer": "adamw",
        "data.crop": 1.0,
        "data.min_area": 0.7,
        "data.brightness": 0.1,
        "adapter.tokens": 10,
    },
    "anacp": {
        **rates(1e-4, 0.001),
        "backbone.name": "facebook/dinov2-base",
        "backbone.normalize": "model",
        "data.min_area": 1.0,
        "data.flip": False,
        "train.epochs": 10,
        "train.clip": 0,
        "adapter.kind": "linear",
        "head.views": 3,
        "head.width": 5000,
    },
    "ease": _FIRST_TASK | rates(0.025),
    "joint": _FINE_TUNING,
    "slca": _FINE_TUNING | {"replay.epochs": 5, "replay.samples": 256, "replay.learning_rate": 0.01},
    "l2p": rates(0.015) | {"train.epochs": 5, "prompt.length": 10},
    "dualprompt": rates(0.0225) | {"train.epochs": 5, "train.batch_size": 192},
    "sprompt": rates(0.0028125) | {"train.epochs": 40, "train.batch_size": 192, "prompt.length": 20},
    "coda": {
        **rates(0.001),
        "backbone.name": "augreg-21k-1k",
        "data.min_area": 0.08,
        "train.epochs": 20,
        "train.schedule": "quarter-cosine",
        "train.by_epoch": True,
        "train.clip": 0,
        "prompt.length": 4,
    },
    "hide": {
        **rates(0.0028125, 0.00028125),
        "train.epochs": 50,
        "train.batch_size": 192,
        "train.schedule": "step",
        "train.drop": 0.62,
        "train.by_epoch": True,
        "prompt.mix": 0.01,
        "prompt.group": 24,
        "first_stage.learning_rate": 4.6875e-5,
        "first_stage.replay_samples": 24,
        "first_stage.replay_learning_rate": 4.6875e-4,
    },
    "hide-sdl": {"distill.weight": 0.1, "distill.hidden": 2048, "distill.local_crops": 8, "routing.filter": "train"},
    "cpp": {
        **rates(0.001),
        "backbone.name": "augreg-21k-1k",
        "backbone.normalize": "model",
        "data.min_area": 0.8,
        "data.distort": True,
        "train.epochs": 50,
        "train.batch_size": 256,
        "train.optimizer": "adamw",
        "train.schedule": "cosine",
        "train.warmup": 0.1,
        "train.weight_decay": 5e-4,
        "train.final_weight_decay": 0.01,
        "train.clip": 5,
        "prompt.length": 1,
        "prompt.blocks": 12,
        "prompt.temperature": 0.6,
    },
}

LONGER_FINE_TUNING: Values = {"train.epochs": 50, "train.drop": 0.8}
"""SLCA's schedule on the smaller datasets."""

FINE_GRAINED: dict[str, Values] = {
    "boostcl": {"prompt.length": 20},
    "hide": rates(0.0028125) | {"prompt.length": 20, "prompt.contrast": 0.01, "first_stage.learning_rate": 9.375e-4},
    "slca": LONGER_FINE_TUNING,
    "joint": LONGER_FINE_TUNING,
    "ease": rates(0.008) | {"train.batch_size": 32, "ease.others": 0.05},
}
"""The settings for CUB-200. Aircraft and Cars, for which most methods published none, use them too."""


def published(method: str, data: Values, by_method: Mapping[str, Values]) -> ConfigDict:
    """Returns a paper benchmark's config. A method from another package has its recipe's defaults on top.

    Args:
        method: The method's name.
        data: The benchmark's own values, for every method.
        by_method: Where a method's published settings differ on this benchmark.
    """
    settings = for_method(updated(blank(method), _ALL), _BY_METHOD)
    for_method(updated(settings, data), by_method)
    others = {name: methods.recipe(name).defaults for name in methods.lineage(method) if name not in BUILT_IN}
    return for_method(settings, others)
