"""Every default: each config key with the values that it takes, and the named departures from those.

The defaults suit small data. `config.published` has the papers' settings, and docs/configs.md says what each key
means. Reports read this module too, so it must not load JAX.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple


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


class HeadSize(NamedTuple):
    """The number of a ridge head's views, and the width of each."""

    views: int
    width: int


DEFAULT_METHOD = "boostcl"
BACKBONE, IMAGE_SIZE = "facebook/dinov2-small", 224

SMALL_DATA_HEAD = HeadSize(8, 2000)  # two CPU cores learn it in seconds
BOOSTCL_HEAD = HeadSize(15, 10_000)  # the paper's, and the estimator's
RANPAC_HEAD = HeadSize(1, 10_000)  # RanPAC's, and the default of `Ridge`
IN_USE_HEAD = HeadSize(1, 5000)  # 50 MB on disk. On validation images it beat `SMALL_DATA_HEAD`, in about the same time
SHRINKAGE = 0.1  # the share of the paper's boosting step that a view takes
GAMMA = 0.5  # the score that lets a view vote
ACTIVATION = "relu"
PROCEDURES = ("paper", "sums")  # lambda, the balance and the boosting step come from the latest task, or from all
FITS = ("crop", "squash", "pad")
DISCRIMINANT_WIDTH = 2000  # the random features of `DiscriminantClassifier`
DISCRIMINANT_SHRINKAGE = 0.25
TAP_WIDTH = 2304  # a ViT-S is then tapped at blocks 3, 5, 7, 9, 10 and 11, a ViT-B at 5, 9, 11, and a ViT-L at 10, 18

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
    "data.range": Key("legacy"),
    "data.bands": Key("auto"),
    "data.fit": Key("crop", choices=FITS),
    "data.crop": Key(1.0, 0.01, 1),
    "data.min_area": Key(1.0, 0.001, 1),
    "data.flip": Key(True),
    "data.brightness": Key(0.0, 0, 1),
    "data.distort": Key(False),
    "data.pipeline": Key("auto", choices=("auto", "host", "device")),
    "backbone.name": Key(BACKBONE),
    "backbone.image_size": Key(IMAGE_SIZE),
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
    "train.epoch_share": Key(1.0, 0.001, 1),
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
    "head.views": Key(SMALL_DATA_HEAD.views),
    "head.width": Key(SMALL_DATA_HEAD.width),
    "head.shrinkage": Key(SHRINKAGE),
    "head.ridge": Key(None, optional=float),
    "head.activation": Key(ACTIVATION),
    "head.combine": Key("vote"),
    "head.gamma": Key(GAMMA),
    "head.balance": Key(False),
    "head.procedure": Key("paper", choices=PROCEDURES),
    "head.schedule": Key("auto"),
    "head.kernels": Key("auto"),
    "routing.steps": Key(2, 1),
    "routing.filter": Key("off", choices=("off", "train", "test")),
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

# The keys that only one method has.
LDA_KEYS = {"lda.tap_width": TAP_WIDTH, "lda.shrinkage": DISCRIMINANT_SHRINKAGE}
ONE_PASS_KEYS = {"one_pass.tap_width": TAP_WIDTH, "one_pass.shrinkage": 0.5, "one_pass.max_drift": 0.1}
LAYUP_KEYS = {"layup.blocks": 6}
ANACP_KEYS = {"anacp.samples": 100}
EASE_KEYS = {"ease.others": 0.1, "ease.frozen": 0.0}

# The departures of a new model of people's own images. The benchmarks keep the crop of their published figures.
OWN_IMAGES = {"data.fit": "squash", "data.range": "auto"}
BENCHMARK_IMAGES = {key: KEYS[key].default for key in OWN_IMAGES}

# The departures of `learn` and of `BoostedRidgeClassifier`. People's classes and calls come in any size.
LEARN_METHOD = "lda"
LEARN = {"head.balance": True, "head.procedure": "sums"}
LEARN_ONE_VIEW = {"head.width": IN_USE_HEAD.width}  # also, for a new model of a method that has only one view
ESTIMATOR_COMBINE, ESTIMATOR_PROCEDURE = "sum", "sums"

# Each method's departures, with which it learns in a few dozen steps a task.
OWN_TRAINING = {"train.patch_dropout": 0.5}  # of our own recipes; the papers' configs start from 0
BOOSTED = {"head.width": SMALL_DATA_HEAD.width}  # of an X+boost whose X has a wider head of one view

PLUS = {"adapter.kind": "lora", "train.learning_rate": 0.001, "train.head_learning_rate": 0.001, "head.combine": "sum"}
LDA = {"head.width": 1900}  # with its taps, ViT-S or ViT-B then takes less disk than `IN_USE_HEAD`
ONE_PASS = {"adapter.kind": "lora", "train.learning_rate": 0.001, "train.head_learning_rate": 0.001, "head.width": 0}
ADAM = {
    "train.learning_rate": 0.002,
    "train.head_learning_rate": 0.05,
    "adapter.noise": 0.0,  # SSF's and VPT's published starts spoil DINOv2's features
    "prompt.wide_start": True,
}
# SSF from the identity had the best mean of eight settings on the validation images of `cifar50` and `four`.
RANPAC = ADAM | {"adapter.kind": "ssf", "train.learning_rate": 0.0005, "head.width": RANPAC_HEAD.width}
LAYUP = ADAM | {"train.learning_rate": 0.001}
ANACP = ADAM | {
    "adapter.kind": "linear",
    "train.learning_rate": 0.001,
    "train.head_learning_rate": 0.002,
    "head.views": 3,
    "head.width": 5000,
}
EASE = ADAM | {"train.learning_rate": 0.0005}
JOINT = {"train.learning_rate": 1e-5, "train.head_learning_rate": 0.002, "train.warmup": 0.1}
# At `JOINT`'s rate, old classes drift away from their stored Gaussians.
SLCA = JOINT | {"train.learning_rate": 1e-6, "replay.epochs": 5, "replay.samples": 256, "replay.learning_rate": 0.01}
# The head reads the class token, because the next task rewrites the prompt tokens. A start near zero makes all
# features nearly parallel, and a first task can then fail to train.
L2P = {"prompt.length": 2, "prompt.read_tokens": False, "prompt.wide_start": True, "train.head_learning_rate": 0.002}
DUALPROMPT = {"train.head_learning_rate": 0.002}
CODA = {"prompt.length": 4, "train.learning_rate": 0.005, "train.head_learning_rate": 0.002}
SPROMPT = {"routing.centroids": 20, "train.head_learning_rate": 0.002}
HIDE_SDL = {"distill.weight": 0.1, "routing.filter": "train"}
CPP = {
    "prompt.length": 1,
    "prompt.blocks": 12,
    "prompt.temperature": 0.6,
    "prompt.mlp_width": 512,
    "train.learning_rate": 0.005,
    "train.head_learning_rate": 0.001,
}
