"""A CPU benchmark at 224 px: Grocery Store's 81 products in nine tasks, with 12 training images a class.

boostcl train --config grocery --config.data.data_dir=DIR    # DIR holds grocery-store/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated
from boostcl_jax.defaults import BENCHMARK_IMAGES


def get_config(method: str = "boostcl") -> ConfigDict:
    settings = {"data.source": "grocery-store", "data.num_tasks": 9, "data.max_per_class": 12}
    return updated(load("folder", method), BENCHMARK_IMAGES | settings)
