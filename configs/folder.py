"""Your own images, in FOLDER/train/CLASS/* and FOLDER/test/CLASS/*, with the small-data defaults.

boostcl train --config folder --config.data.source=FOLDER
"""

from ml_collections import ConfigDict

from boostcl_jax.config import defaults, updated
from boostcl_jax.defaults import OWN_IMAGES


def get_config(method: str = "boostcl") -> ConfigDict:
    return updated(defaults(method), OWN_IMAGES | {"head.procedure": "sums"})  # your tasks may be of any size
