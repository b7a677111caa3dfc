"""The named departures from the defaults in `config.keys`: those of `learn`, and those of each method.

A method's are chosen so that it learns in a few dozen steps a task.
"""

from boostcl_jax.heads import presets

LEARN_METHOD = "lda"
LEARN = {"head.balance": True, "head.procedure": "sums"}  # people's classes and calls come in any size
LEARN_ONE_VIEW = {"head.width": presets.IN_USE.width}  # also, for a new model of a method that has only one view

PATCH_DROPOUT = 0.5  # of our own recipes

PLUS = {"adapter.kind": "lora", "train.learning_rate": 0.001, "train.head_learning_rate": 0.001, "head.combine": "sum"}
LDA = {"head.width": 1900}  # with its taps, ViT-S or ViT-B then takes less disk than `presets.IN_USE`
ONE_PASS = {"adapter.kind": "lora", "train.learning_rate": 0.001, "train.head_learning_rate": 0.001, "head.width": 0}
ADAM = {
    "train.learning_rate": 0.002,
    "train.head_learning_rate": 0.05,
    "adapter.noise": 0.0,  # SSF's and VPT's published starts spoil DINOv2's features
    "prompt.wide_start": True,
}
RANPAC = ADAM | {"adapter.kind": "ssf", "train.learning_rate": 0.0005, "head.width": presets.RANPAC.width}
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
SLCA = JOINT | {"train.learning_rate": 1e-6, "replay.epochs": 5, "replay.samples": 256, "replay.learning_rate": 0.01}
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
