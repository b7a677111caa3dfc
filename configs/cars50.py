"""A CPU benchmark at 224 px: 50 models of Stanford Cars in five tasks, with 20 training images a class.

boostcl train --config cars50 --config.data.data_dir=DIR    # DIR holds cars-cropped/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated
from boostcl_jax.defaults import BENCHMARK_IMAGES


def get_config(method: str = "boostcl") -> ConfigDict:
    settings = {"data.source": "cars-cropped", "data.num_classes": 50, "data.num_tasks": 5, "data.max_per_class": 20}
    return updated(load("folder", method), BENCHMARK_IMAGES | settings)
