"""Threads do not survive a fork. In the child, JAX would wait for its own for ever, and TensorStore would abort."""

import os
import sys

from boostcl_jax.errors import UserError

_MEND = 'Start workers with multiprocessing.get_context("spawn"), or'

_started_in: set[int] = set()  # the processes that had started JAX when they forked
_stored_in: set[int] = set()  # those that have used TensorStore


def refuse_if_forked() -> None:
    """Raises a `UserError` in a process in which JAX would hang."""
    if _started_in - {os.getpid()}:
        raise UserError(
            "This process was forked from one that had already used JAX, which would hang here. "
            f"{_MEND} predict only after the fork (in gunicorn, leave out --preload)."
        )


def claim_tensorstore() -> None:
    """Notes that this process uses TensorStore, or raises a `UserError` if one that it was forked from has."""
    if _stored_in - {os.getpid()}:
        raise UserError(
            "This process was forked from one that had already opened a model's folder, and so cannot open one. "
            f"{_MEND} load an export, or use the model that was loaded before the fork."
        )
    _stored_in.add(os.getpid())


def _note_fork() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")  # every public way to ask would start JAX
    if bridge and bridge.backends_are_initialized():
        _started_in.add(os.getpid())


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_note_fork)
