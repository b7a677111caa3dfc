"""The heads' fixed settings, and checks of those that reach them from configs and from Python alike."""

import math
import numbers
from collections.abc import Collection

from boostcl_jax.errors import UserError

OWN_ROUNDING = 16 * 2.0**-23
"""The least share of itself that a solve adds to a Gram matrix's diagonal entry: 16 times float32's epsilon."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raises a `UserError` unless the setting is one of `choices`."""
    if value not in tuple(choices):
        raise UserError(f"The head's {name} is {value!r}; use one of {', '.join(choices)}.")


def check_count(name: str, value: object, least: int) -> None:
    """Raises a `UserError` unless the setting is a whole number, `least` or more."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise UserError(f"The head's {name} is {value!r}; it must be a whole number, {least} or more.")


def check_amount(name: str, value: object) -> None:
    """Raises a `UserError` unless the setting is a finite number, 0 or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise UserError(f"The head's {name} is {value!r}; it must be a finite number, 0 or more.")
