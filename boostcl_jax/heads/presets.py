"""The ridge and discriminant heads' defaults, in one place. Config keys read them, so this must not load JAX."""

from typing import NamedTuple


class Size(NamedTuple):
    """The number of views, and the width of each."""

    views: int
    width: int


BOOSTCL = Size(15, 10_000)
"""The paper's, and the estimator's default."""

RANPAC = Size(1, 10_000)
"""RanPAC's, and the default of `Ridge`."""

SMALL_DATA = Size(8, 2000)
"""The config keys' default, which two CPU cores learn in seconds."""

IN_USE = Size(1, 5000)
"""What `learn` gives a method of one view: 50 MB on disk."""

SHRINKAGE = 0.1
"""The share of the paper's boosting step that a view takes."""

GAMMA = 0.5
"""The score that lets a view vote."""

ACTIVATION = "relu"

OWN_ROUNDING = 16 * 2.0**-23
"""The least share of itself that a solve adds to a Gram matrix's diagonal entry: 16 times float32's epsilon."""

PROCEDURES = ("paper", "sums")
"""Where lambda, the balance and the boosting step come from: the latest task, or all that has been learned."""

DISCRIMINANT_WIDTH = 2000
"""The random features of `DiscriminantClassifier`."""

DISCRIMINANT_SHRINKAGE = 0.25
"""The linear discriminant's shrinkage of its covariance."""
