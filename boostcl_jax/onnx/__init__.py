"""Runs JAX functions without XLA: their traces are translated to ONNX, for ONNX Runtime.

JAX stays the one definition of the model. Most modules here need the `onnx` extra, so call `require` first.
"""

import importlib.util

from boostcl_jax.errors import UserError


class Untranslatable(UserError):
    """A function uses an operation that has no translation to ONNX."""


def installed() -> bool:
    """Returns whether the `onnx` extra is there."""
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def require(purpose: str) -> None:
    """Raises a `UserError` that names the extra, unless it is installed. `purpose` starts the message."""
    if not installed():
        raise UserError(f'{purpose} needs ONNX Runtime. Install the extra: pip install ".[onnx]"')
