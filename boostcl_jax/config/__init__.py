"""Configs: their keys, the shipped ones, and each method's published settings."""

from boostcl_jax.config.settings import (
    Values,
    blank,
    completed,
    defaults,
    differences,
    flatten,
    for_method,
    from_dict,
    keys_of,
    load,
    resolved,
    shipped,
    updated,
)
from boostcl_jax.defaults import Key

__all__ = [
    "Key", "Values", "blank", "completed", "defaults", "differences", "flatten", "for_method", "from_dict", "keys_of",
    "load", "resolved", "shipped", "updated",
]  # fmt: skip
