"""The head of `one-pass`: a linear discriminant whose old classes follow the features as the backbone changes."""

from boostcl_jax.heads.drift.head import DriftingDiscriminant

__all__ = ["DriftingDiscriminant"]
