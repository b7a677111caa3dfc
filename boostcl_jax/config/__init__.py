"""Configs: their keys, the shipped ones, and each method's published settings."""

from boostcl_jax.config.settings import (
    Values,
    completed,
    defaults,
    differences,
    flatten,
    from_dict,
    load,
    resolved,
    shipped,
    updated,
)
from boostcl_jax.defaults import Key

__all__ = [
    "Key", "Values", "completed", "defaults", "differences", "flatten", "from_dict", "load", "resolved", "shipped",
    "updated",
]  # fmt: skip
