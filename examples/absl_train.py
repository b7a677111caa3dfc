"""Runs a benchmark from an absl script of your own, as `boostcl train` does.

    python absl_train.py --config.train.epochs=1
    python absl_train.py --config=my_config.py:ranpac --config.seed=1 --workdir=runs/mine

`--config` takes a file and comes before its overrides. `boostcl_jax.config.shipped()` has the shipped configs' files.
"""

from absl import app, flags
from ml_collections import config_flags

import boostcl_jax
from boostcl_jax.config import shipped

CONFIG = config_flags.DEFINE_config_file("config", str(shipped()["digits"]), "A config file, as FILE[:METHOD].")
WORKDIR = flags.DEFINE_string("workdir", "runs/absl", "Where the results and checkpoints go.")


def main(argv: list[str]) -> None:
    """Trains, and prints the final average accuracy."""
    if argv[1:]:  # such as an override without its dashes
        raise app.UsageError(f"{argv[1]} is not a flag.")
    # The config has these values already. Naming them tells `train` what you chose, such as a data.source to keep.
    overrides = config_flags.get_override_values(flags.FLAGS["config"])
    results = boostcl_jax.train(CONFIG.value, WORKDIR.value, overrides=overrides, verbose=True)
    print(f"FAA {results['faa']:.2f}")


if __name__ == "__main__":
    app.run(main)
