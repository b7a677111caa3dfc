"""A CPU benchmark at 224 px: all of PACS's art paintings, seven classes in three tasks, half of them to train on.

boostcl train --config paintings224 --config.data.data_dir=DIR    # DIR holds pacs-paintings/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated
from boostcl_jax.defaults import BENCHMARK_IMAGES


def get_config(method: str = "boostcl") -> ConfigDict:
    settings = {"data.source": "pacs-paintings", "data.num_tasks": 3}
    return updated(load("folder", method), BENCHMARK_IMAGES | settings)
