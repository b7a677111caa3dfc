"""Runs a command, and turns its failures into one message and an exit status."""

import argparse
import contextlib
import gc
import importlib.util
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from boostcl_jax.cli.arguments import parse
from boostcl_jax.errors import NumericalError, UserError

# New objects between two garbage collections. Importing JAX makes very many that all stay, so that collecting at
# Python's default of 700 is wasted work.
GC_THRESHOLD = 100_000


def main(argv: Sequence[str], *, configure: bool = False) -> int:
    """Runs a command, and returns 0 when done, 2 when the user's input is at fault, and 1 for anything else.

    With `configure`, first makes the settings that affect the whole process.
    """
    logger, handler = logging.getLogger("boostcl_jax"), logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        arguments = parse(argv)
        if configure:
            _configure_process(arguments, logger)
        module = importlib.import_module(f"boostcl_jax.cli.{arguments.module}")
        status = getattr(module, arguments.command)(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, NumericalError, OSError, MemoryError) as error:
        print(f"boostcl: {str(error) or 'Out of memory.'}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("boostcl: Interrupted.", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def run() -> None:
    """The entry point of the process."""
    for stream in (sys.stdout, sys.stderr):  # a file's name need not be valid text
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(GC_THRESHOLD)
    try:
        status = main(sys.argv[1:], configure=True)
    except Exception:
        traceback.print_exc()
        status = 1
    gc.freeze()  # or Python would search JAX's modules for garbage on its way out
    # After a failure, an orderly exit would wait for the other hosts, which are waiting for this one.
    is_stuck = status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()
    # `predict` has nothing to clean up, and its caller is waiting. But a profiler or a tracer reports at exit.
    is_finished = not status and sys.argv[1] == "predict" and not (sys.getprofile() or sys.gettrace())
    if is_stuck or is_finished:
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _configure_process(arguments: argparse.Namespace, logger: logging.Logger) -> None:
    distributed = getattr(arguments, "distributed", False)
    if not distributed:
        _silence_false_errors()
    if arguments.command == "suggest":  # its products are small, and on a busy machine threads double their time
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from boostcl_jax.runtime import process
    from boostcl_jax.runtime.hosts import Hosts

    process.configure(cached=arguments.command != "bench")  # which times compilation
    if distributed:
        place = arguments.coordinator, arguments.num_processes, arguments.process_id
        # The doctor must be the first to use the devices, or their faults would end it before it could name them.
        process.join(*place, arguments.host_timeout, cached=arguments.command != "doctor")
        with contextlib.suppress(Exception):  # JAX does not start, which only the doctor lives to report
            if not Hosts.of_run().leads:
                logger.setLevel(logging.ERROR)


def _silence_false_errors() -> None:
    """Before 0.10.2, jaxlib logs an error about the CPU's features for each program that it finds in its cache.

    Only the level of its whole log can be set, and only before JAX is imported. Exceptions are raised all the same.
    """
    from jaxlib.version import __version_info__

    if __version_info__ < (0, 10, 2) and not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
