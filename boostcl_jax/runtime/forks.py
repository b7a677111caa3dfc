"""JAX's threads do not survive a fork, so a child of a process that has started JAX would wait for them for ever."""

import os

from jax._src.xla_bridge import backends_are_initialized  # every public way to ask would start them

from boostcl_jax.errors import UserError

_started_in: set[int] = set()  # the processes that had started JAX when they forked


def refuse_if_forked() -> None:
    """Raises a `UserError` in a process in which JAX would hang."""
    if _started_in - {os.getpid()}:
        raise UserError(
            "This process was forked from one that had already used JAX, which would hang here. Start workers with "
            'multiprocessing.get_context("spawn"), or predict only after the fork (in gunicorn, leave out --preload).'
        )


def _note_fork() -> None:
    if backends_are_initialized():
        _started_in.add(os.getpid())


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_note_fork)
