"""The arguments that `learn` and `train` share, checked before any work."""

from collections.abc import Mapping
from typing import Any

from boostcl_jax.errors import UserError


def check(overrides: Any, callback: Any) -> None:
    """Refuses overrides that are no mapping, and a callback that cannot be called."""
    if overrides is not None and not isinstance(overrides, Mapping):
        raise UserError(f'overrides is {overrides!r}. Pass a dict by dotted key, such as {{"train.epochs": 5}}.')
    if callback is not None and not callable(callback):
        raise UserError(f"callback is {callback!r}. Pass a function that takes a dict of numbers, such as print.")
