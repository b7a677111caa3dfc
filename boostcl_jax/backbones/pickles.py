"""A model's tensors in a PyTorch checkpoint, read without running any code that the file names."""

import argparse
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boostcl_jax.backbones.convert import Tensors
from boostcl_jax.errors import UserError

SUFFIXES = (".pth", ".pt", ".pth.tar", ".bin", ".ckpt")

# timm loads the moving average where there is one, and the papers on DINO and iBOT evaluate the teacher.
_AVERAGES = ("state_dict_ema", "model_ema")
_ENTRIES = ("teacher", "state_dict", "model", "model_state_dict", "model_state", "module", "net")
_NUMPY_SCALARS = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")

_log = logging.getLogger(__name__)


class _Skipped:
    """Stands in for a NumPy scalar, such as a learning rate. NumPy's own unpickling trusts its input."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def import_torch() -> Any:
    """Returns PyTorch, or says how to install it."""
    try:
        import torch
    except ImportError as error:
        raise UserError(
            'This backbone is a PyTorch checkpoint, and reading it needs PyTorch: pip install ".[torch]".'
        ) from error
    return torch


def read_state(file: Path, legacy: bool = False) -> Tensors:
    """Returns the model's tensors in a state dict or a whole training checkpoint.

    Args:
        file: What `torch.save` wrote.
        legacy: Whether to pass over a moving average, as release 0.1 did.
    """
    torch, state = import_torch(), _load(file)
    entries = _ENTRIES if legacy else _AVERAGES + _ENTRIES
    if not isinstance(state, Mapping):
        raise UserError(f"{file} holds a {type(state).__name__}, not a state dict. Give the checkpoint of a ViT.")
    while found := [entry for entry in entries if _holds_tensors(state.get(entry))]:
        if len(found) > 1:
            _log.info("%s has the entries %s. Reading %s.", file, " and ".join(found), found[0])
        state = state[found[0]]
    tensors = {str(name): value.detach().float().numpy() for name, value in state.items() if torch.is_tensor(value)}
    if not tensors:
        raise UserError(
            f"{file} has no state dict at its top or under any of {', '.join(entries)}. Its entries are "
            f"{', '.join(map(str, list(state)[:8]))}. Save the model's entry alone, and give that."
        )
    return tensors


def _holds_tensors(entry: object) -> bool:
    """An entry such as `model` may hold the run's settings instead."""
    is_tensor = import_torch().is_tensor
    return isinstance(entry, Mapping) and any(is_tensor(value) or _holds_tensors(value) for value in entry.values())


def _load(file: Path) -> Any:
    torch = import_torch()
    harmless = [argparse.Namespace, *((_Skipped, name) for name in _NUMPY_SCALARS)]
    try:
        with torch.serialization.safe_globals(harmless):
            return torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle raises nearly anything
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{file} holds more than weights: loading it would call {refused[1]}. "
                "If you trust the file, save its state dict alone and give that."
            ) from error
        raise UserError(
            f"Cannot read {file}: it is damaged, or no PyTorch checkpoint ({type(error).__name__}). Fetch it again."
        ) from error
