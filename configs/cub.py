"""Split CUB-200 as RanPAC and BoostCL have it, with more training images than the official split of `cub200`.

boostcl train --config cub[:METHOD] --config.data.data_dir=DIR    # DIR holds cub/, which LAMDA-PILOT's README links to
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated


def get_config(method: str = "boostcl") -> ConfigDict:
    return updated(load("cub200", method), {"data.source": "cub"})
