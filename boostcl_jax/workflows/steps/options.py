"""Checks of the arguments that several workflows take."""

import difflib
from collections.abc import Mapping
from typing import Any

from boostcl_jax.errors import UserError
from boostcl_jax.sources.labelled import class_name
from boostcl_jax.storage.record import Record


def check(overrides: Any, callback: Any) -> None:
    """Refuses overrides that are no mapping, and a callback that cannot be called."""
    if overrides is not None and not isinstance(overrides, Mapping):
        raise UserError(f'overrides is {overrides!r}. Pass a dict by dotted key, such as {{"train.epochs": 5}}.')
    if callback is not None and not callable(callback):
        raise UserError(f"callback is {callback!r}. Pass a function that takes a dict of numbers, such as print.")


def require_class(name: str, record: Record) -> str:
    """Returns the name as the model spells it, and refuses one that is no class of the model."""
    name = class_name(name)
    if name not in record.classes:
        close = difflib.get_close_matches(name, record.classes, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "See `boostcl info`."
        raise UserError(f"There is no class {name!r}. {hint}")
    return name
