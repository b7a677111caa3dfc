"""A CPU benchmark, held out of all tuning: the seven classes of PACS's art paintings, in the tasks of `sketches`.

boostcl train --config paintings --config.data.data_dir=DIR    # DIR holds pacs-small/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import load, updated


def get_config(method: str = "boostcl") -> ConfigDict:
    return updated(load("sketches", method), {"data.source": "pacs-small/art_painting"})
