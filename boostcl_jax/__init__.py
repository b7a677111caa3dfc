"""Class-incremental image classification on pretrained vision transformers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boostcl_jax.embedding import embed
    from boostcl_jax.errors import DamagedModel, NumericalError, UserError
    from boostcl_jax.estimator import BoostedRidgeClassifier, DiscriminantClassifier
    from boostcl_jax.model import Model, load
    from boostcl_jax.workflows.compare import compare
    from boostcl_jax.workflows.doctor import doctor
    from boostcl_jax.workflows.evaluate import evaluate
    from boostcl_jax.workflows.export import export
    from boostcl_jax.workflows.forget import forget
    from boostcl_jax.workflows.info import info
    from boostcl_jax.workflows.learn import learn
    from boostcl_jax.workflows.merge import merge
    from boostcl_jax.workflows.rename import rename
    from boostcl_jax.workflows.rollback import rollback
    from boostcl_jax.workflows.suggest import suggest
    from boostcl_jax.workflows.train import train

__version__ = "0.2.0"
__all__ = [
    "BoostedRidgeClassifier", "DamagedModel", "DiscriminantClassifier", "Model", "NumericalError", "UserError",
    "compare", "doctor", "embed", "evaluate", "export", "forget", "info", "learn", "load", "merge", "rename",
    "rollback", "suggest", "train",
]  # fmt: skip

_WORKFLOWS = (
    "compare", "doctor", "evaluate", "export", "forget", "info", "learn", "merge", "rename", "rollback", "suggest",
    "train",
)  # fmt: skip
_HOMES = {
    "embedding": ("embed",),
    "errors": ("DamagedModel", "NumericalError", "UserError"),
    "estimator": ("BoostedRidgeClassifier", "DiscriminantClassifier"),
    "model": ("Model", "load"),
    **{f"workflows.{name}": (name,) for name in _WORKFLOWS},
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `boostcl --help` need not wait for JAX."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
