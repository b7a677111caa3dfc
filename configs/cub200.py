"""Split CUB-200: ten tasks of 20 classes, on the official split.

BoostCL published an FAA of 93.03 (not reproduced here) on another split, which the config `cub` reads.

    boostcl train --config cub200[:METHOD]
"""

from ml_collections import ConfigDict

from boostcl_jax.config import Values
from boostcl_jax.config.published import FINE_GRAINED, published

DATA: Values = {"data.source": "tfds:caltech_birds2011"}

BY_METHOD = FINE_GRAINED | {name: {"backbone.name": "augreg-21k-1k"} for name in ("ncm", "ridge", "adam", "ranpac")}


def get_config(method: str = "boostcl") -> ConfigDict:
    return published(method, DATA, BY_METHOD)
