"""What the scripts that test a finished run again have in common."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from boostcl_jax import model
from boostcl_jax.datasets.sources import Task
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import run_plan
from boostcl_jax.runtime import process
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import ALONE
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage.cache import WorkCache
from boostcl_jax.workflows.steps import same_data


class FinishedRun(NamedTuple):
    """A run's model, its benchmark's tasks, and the context that finds the work it has shared."""

    learned: model.Model
    tasks: Sequence[Task]
    context: Context


@contextlib.contextmanager
def open_run(workdir: Path, reuse: Path | None) -> Iterator[FinishedRun]:
    """Opens a run, and refuses one that has tasks left or whose images have changed."""
    learned = model.load(workdir)
    record, settings = learned.record, model.settings_of(learned.record)
    if not record.is_benchmark_run:
        raise UserError(f"{workdir} holds a model that has changed outside `train`. Name a benchmark run.")
    benchmark = run_plan.load_data(settings)
    steps = run_plan.steps_of(benchmark, settings.method)
    if len(record.lessons) != len(steps):
        raise UserError(f"{workdir} holds {len(record.lessons)} of {len(steps)} tasks. Finish the run first.")
    fingerprints = same_data.fingerprint_steps(benchmark, steps, ALONE, Monitor(visible=True))
    same_data.check(record, fingerprints, workdir, "Restore them, or train a new run.")
    with WorkCache(reuse) if reuse else contextlib.nullcontext() as shared:
        yield FinishedRun(learned, benchmark.tasks, Context(cache=shared))


def print_table(make_table: Callable[[Path, Path | None], pd.DataFrame], file: str, description: str | None) -> None:
    """Prints `make_table` of the command line's workdir and shared work, and keeps it as `file` in that workdir."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--reuse", type=Path, metavar="DIR", help="the folder in which the run shared its work")
    options = parser.parse_args()
    process.configure(cached=False)
    try:
        table = make_table(options.workdir, options.reuse).round(2)
    except UserError as error:
        parser.error(str(error))
    print(table.to_string(na_rep=""))
    table.to_csv(options.workdir / file)
