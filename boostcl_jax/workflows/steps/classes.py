"""The class that a user names in a correction."""

import difflib

from boostcl_jax.errors import UserError
from boostcl_jax.sources.labelled import class_name
from boostcl_jax.storage.record import Record


def require_class(name: str, record: Record) -> str:
    """Returns the name as the model spells it, and refuses one that is no class of the model."""
    if (name := class_name(name)) not in record.classes:
        close = difflib.get_close_matches(name, record.classes, n=1)
        raise UserError(
            f"There is no class {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See `boostcl info`.")
        )
    return name
