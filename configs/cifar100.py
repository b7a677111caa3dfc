"""Split CIFAR-100: ten tasks of ten classes. Published FAA of BoostCL, not reproduced here: 96.55.

docs/results.md has ours on a short schedule, and where the difference lies.

boostcl train --config cifar100[:METHOD]
"""

from ml_collections import ConfigDict

from boostcl_jax.config import Values
from boostcl_jax.config.published import published

DATA: Values = {"data.source": "tfds:cifar100"}

_WHOLE_IMAGE: Values = {"data.crop": 1.0}
_JITTERED: Values = {"data.min_area": 0.08, "data.brightness": 63 / 255}
_STANDARDISED: Values = {**_JITTERED, "backbone.normalize": "cifar100"}
_ONE_PASS: Values = {  # ours, as docs/results.md measures it: trained like a model of `learn`, but for one epoch
    **_WHOLE_IMAGE,
    "backbone.name": "augreg-21k",
    "data.min_area": 1.0,
    "train.epochs": 1,
    "train.batch_size": 30,
    "train.patch_dropout": 0.5,
}
BY_METHOD = {
    **dict.fromkeys(["ncm", "ridge", "lda", "adam", "ranpac", "coda"], _WHOLE_IMAGE),
    **dict.fromkeys(["hide", "sprompt", "slca", "joint"], _STANDARDISED),
    "boostcl": _JITTERED,  # its paper keeps pixels in [0, 1], although Sup-21K does better on its own normalisation
    "one-pass": _ONE_PASS,
}


def get_config(method: str = "boostcl") -> ConfigDict:
    return published(method, DATA, BY_METHOD)
