"""A CPU benchmark, held out of all tuning: the seven classes of PACS's art paintings, in the tasks of `sketches`.

boostcl train --config paintings --config.data.data_dir=DIR    # DIR holds pacs-small/
"""

from ml_collections import ConfigDict

from boostcl_jax.config import defaults, updated


def get_config(method: str = "boostcl") -> ConfigDict:
    settings = {
        "data.source": "pacs-small/art_painting",
        "data.num_tasks": 3,
        "data.max_per_class": 25,
        "backbone.image_size": 84,
        "head.procedure": "sums",  # one tiny task cannot choose a ridge head's lambda
    }
    return updated(defaults(method), settings)
