"""Linear discriminant analysis with shrinkage, learned from plain sums: the head of `lda`."""

from boostcl_jax.heads.discriminant.head import Discriminant, LdaState
from boostcl_jax.heads.discriminant.sums import Sums

__all__ = ["Discriminant", "LdaState", "Sums"]
