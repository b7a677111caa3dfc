"""Every config key, with its default and the values that it takes. docs/configs.md says what each one means.

The defaults suit small data. `methods.small_data` names where a method or `learn` departs from them, and
`config.published` where a paper does. Reports read this module too, so it must not load JAX.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from boostcl_jax.heads import presets
from boostcl_jax.learning import policies


class Key(NamedTuple):
    """A config key.

    Attributes:
        default: Its value until something sets it. It also gives its type: bool, int, float or str.
        least: The smallest number that it takes.
        most: The largest.
        choices: If any, the only values that it takes.
        optional: The type of a key that may be left unset, whose default is None.
    """

    default: Any
    least: float = -math.inf
    most: float = math.inf
    choices: Collection[str] = ()
    optional: type | None = None


DEFAULT_METHOD = "boostcl"

# The data sources, the backbone and the ridge head check their own settings, since Python callers reach them too.
KEYS = {
    "method": Key(DEFAULT_METHOD),
    "seed": Key(0, 0, 2**32 - 1),
    "data.source": Key(""),
    "data.data_dir": Key(None, optional=str),
    "data.num_tasks": Key(5),
    "data.num_classes": Key(0),
    "data.class_order_seed": Key(1993),
    "data.first_task": Key(0),
    "data.shots": Key(0),
    "data.shared_classes": Key(False),
    "data.validation": Key(0.0),
    "data.max_per_class": Key(0),
    "data.crop": Key(1.0, 0.01, 1),
    "data.min_area": Key(1.0, 0.001, 1),
    "data.flip": Key(True),
    "data.brightness": Key(0.0, 0, 1),
    "data.distort": Key(False),
    "data.pipeline": Key("auto", choices=("auto", "host", "device")),
    "backbone.name": Key("facebook/dinov2-small"),
    "backbone.image_size": Key(224),
    "backbone.normalize": Key("model"),
    "backbone.dtype": Key("auto"),
    "backbone.attention": Key("auto"),
    "backbone.revision": Key(None, optional=str),
    "backbone.legacy": Key(False),
    "first_backbone.name": Key(None, optional=str),
    "first_backbone.image_size": Key(None, optional=int),
    "first_backbone.normalize": Key(None, optional=str),
    "first_backbone.revision": Key(None, optional=str),
    "train.epochs": Key(3, 0),
    "train.batch_size": Key(25, 1),
    "train.micro_batch": Key(0, 0),
    "train.patch_dropout": Key(0.0, 0, 0.95),
    "train.optimizer": Key("adam", choices=("adam", "adamw", "sgd")),
    "train.learning_rate": Key(0.03, 0),
    "train.head_learning_rate": Key(0.005, 0),
    "train.schedule": Key("cosine", choices=("constant", "cosine", "quarter-cosine", "step")),
    "train.by_epoch": Key(False),
    "train.warmup": Key(0.0, 0, 0.99),
    "train.drop": Key(0.8, 0, 1),
    "train.clip": Key(1.0, 0),
    "train.weight_decay": Key(0.0, 0),
    "train.final_weight_decay": Key(None, 0, optional=float),
    "test.every_task": Key(True),
    "head.views": Key(presets.SMALL_DATA.views),
    "head.width": Key(presets.SMALL_DATA.width),
    "head.shrinkage": Key(presets.SHRINKAGE),
    "head.ridge": Key(None, optional=float),
    "head.activation": Key(presets.ACTIVATION),
    "head.combine": Key("vote"),
    "head.gamma": Key(presets.GAMMA),
    "head.balance": Key(False),
    "head.procedure": Key("paper", choices=presets.PROCEDURES),
    "head.schedule": Key("auto"),
    "head.kernels": Key("auto"),
    "routing.steps": Key(2, 1),
    "routing.filter": Key("off", choices=policies.FILTERS),
    "routing.centroids": Key(5, 1),
    "routing.candidates": Key(3, 1),
    "prompt.length": Key(5, 1),
    "prompt.blocks": Key(5, 1),
    "prompt.mix": Key(0.1, 0, 1),
    "prompt.contrast": Key(0.1, 0),
    "prompt.temperature": Key(0.8, 0.001),
    "prompt.group": Key(0, 0),
    "prompt.pool": Key(10, 1),
    "prompt.top": Key(4, 1),
    "prompt.pull": Key(1.0, 0),
    "prompt.by_task": Key(False),
    "prompt.read_tokens": Key(True),
    "prompt.wide_start": Key(False),
    "prompt.shared_length": Key(5, 1),
    "prompt.components": Key(10, 1),
    "prompt.mlp_width": Key(2048, 1),
    "adapter.kind": Key("bottleneck", choices=("bottleneck", "ssf", "vpt", "lora", "linear")),
    "adapter.width": Key(64, 1),
    "adapter.tokens": Key(5, 1),
    "adapter.rank": Key(8, 1),
    "adapter.noise": Key(0.02, 0),
    "replay.epochs": Key(30, 0),
    "replay.samples": Key(120, 1),
    "replay.learning_rate": Key(0.005, 0),
    "replay.clusters": Key(10, 1),
    "replay.temperature": Key(0.1, 0),
    "first_stage.max_epochs": Key(20, 0),
    "first_stage.learning_rate": Key(0.001, 0),
    "first_stage.replay_samples": Key(120, 1),
    "first_stage.replay_learning_rate": Key(0.005, 0),
    "first_stage.withheld": Key(0.1, 0, 0.5),
    "distill.weight": Key(0.0, 0),
    "distill.outputs": Key(2048, 2),
    "distill.hidden": Key(512, 1),
    "distill.local_crops": Key(2, 0),
    "distill.momentum": Key(0.996, 0, 1),
}

BENCHMARK = (
    "source", "num_tasks", "num_classes", "class_order_seed", "data_dir", "validation", "max_per_class",
    "first_task", "shots", "shared_classes",
)  # fmt: skip
"""The keys of `data` that say which images a benchmark has."""

TRAIN_ONLY = ("test.every_task", *(f"data.{key}" for key in BENCHMARK))
"""The keys that say how `train` runs a benchmark, and nothing of how a model learns."""

OPERATIONAL = (
    "data.data_dir",
    "data.pipeline",
    "backbone.attention",
    "train.micro_batch",
    "head.schedule",
    "head.kernels",
)
"""Keys that change how a run is computed but not its outcome, and so may change when it resumes."""

ADJUSTABLE = (
    *OPERATIONAL,
    *(f"{section}.{key}" for section in ("backbone", "first_backbone") for key in ("name", "revision")),
    *(key for key in KEYS if key.startswith("train.")),
    "head.ridge",
    "head.balance",
    "head.procedure",
    "routing.steps",
)
"""The keys that `learn` may set anew for a stored model. A backbone may move, but its weights must be the same."""
