"""The ridge head and the linear discriminant as scikit-learn classifiers, for any features."""

from boostcl_jax.estimator import pickles
from boostcl_jax.estimator.discriminant import DiscriminantClassifier
from boostcl_jax.estimator.ridge import BoostedRidgeClassifier

pickles.install_stand_ins()

__all__ = ["BoostedRidgeClassifier", "DiscriminantClassifier"]
