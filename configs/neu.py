"""A CPU benchmark at 224 px: NEU's six defects of steel in three tasks, with 170 training images a class.

boostcl train --config neu --config.data.data_dir=DIR    # DIR holds neu-defects/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated
from boostcl_jax.defaults import BENCHMARK_IMAGES


def get_config(method: str = "boostcl") -> ConfigDict:
    settings = {"data.source": "neu-defects", "data.num_tasks": 3}
    return updated(load("folder", method), BENCHMARK_IMAGES | settings)
