#!/usr/bin/env python3
"""Train every run of a grid that has not finished, one after another.

python launch/sweep.py --configs digits --methods ridge boostcl --seeds 0 1 2 --vary head.views 1 5
python launch/sweep.py boostcl-table1 --config.data.data_dir=/data -- slurm --gpus-per-node 4

Any --config.KEY=VALUE goes to every run.
After -- may come a launcher (local, slurm or tpu run) and its flags.
Several sweeps may work in one local --root at once. Each run is then taken by one of them.
"""

import argparse
import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

if not __package__:  # started as a file
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from launch import commands, grids, local, slurm, tpu
from launch.commands import Command, UsageError
from launch.grids import Grid, Run

LAUNCHERS = {"local": local.parse, "slurm": slurm.parse, "tpu": tpu.parse}
GRACE = 30  # longer than a launcher's own, so that it can stop its children before it is killed

POLL_SECONDS = 1  # between looks at the runs that other sweeps hold

_OVERRIDE = "--config."


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the sweep's checked flags, with any launcher and its flags as `launcher`."""
    parser = commands.Parser(prog="sweep.py", description=__doc__)
    parser.add_argument("sweep", nargs="?", help=f"a .toml file, or one of {', '.join(grids.shipped())}")
    parser.add_argument("--configs", nargs="+", metavar="CONFIG", help="with a sweep: some of its own, or others")
    parser.add_argument("--methods", nargs="+", metavar="METHOD", help="with a sweep: only these of its own")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="default: the sweep's, or 0")
    parser.add_argument(
        "--class-orders", nargs="+", type=int, metavar="SEED", help="each runs with every seed; -1 is unshuffled"
    )
    parser.add_argument(
        "--vary", nargs="+", action="append", default=[], metavar=("KEY", "VALUE"), help="values to try"
    )
    parser.add_argument("--root", default="runs", metavar="DIR", help="a folder or gs:// (default: runs)")
    sharing = parser.add_mutually_exclusive_group()
    sharing.add_argument("--reuse", metavar="DIR", help="where the runs share their work (default: reuse/ in --root)")
    sharing.add_argument("--no-reuse", action="store_true", help="let every run do all of its own work")
    parser.add_argument("--list", action="store_true", help="print every run's workdir and run nothing")
    parser.add_program()
    parser.add_skip_doctor()
    parser.add_dry_run()
    flags, launcher = commands.split_at_dashes(argv)
    commands.check_buckets(flags)
    options = parser.parse_args([word for word in flags if not word.startswith(_OVERRIDE)])
    options.vary += [_override(word) for word in flags if word.startswith(_OVERRIDE)]
    for key, *values in options.vary:
        if not values:
            parser.error(f"--vary {key} needs values, as in --vary head.views 5 15")
    if launcher and options.program != commands.BOOSTCL:
        parser.error("with a launcher, --program goes among the launcher's flags")
    options.launcher = _through(launcher) if launcher else None
    if not options.reuse and not options.no_reuse and _can_share(options.root, launcher):
        options.reuse = os.path.join(options.root, "reuse")
    return options


def planned(options: argparse.Namespace) -> list[Run]:
    """Returns the sweep's runs, with the axes that flags name in place of its own."""
    given: Grid = {key: values for key, *values in options.vary}
    if options.seeds:
        given["seed"] = [str(seed) for seed in options.seeds]
    if options.class_orders:
        given[grids.ORDER] = [str(seed) for seed in options.class_orders]
    if not options.sweep:
        named = {"config": options.configs, "method": options.methods}
        return list(grids.expand([given | {axis: values for axis, values in named.items() if values}]))
    own = grids.load(options.sweep)
    named_configs = dict.fromkeys(config for grid in own for config in grid.get("config", []))
    if named_configs and (others := [config for config in options.configs or [] if config not in named_configs]):
        _say(f"{options.sweep} names {', '.join(named_configs)}. The grids that they share go to {', '.join(others)}.")
    runs = list(grids.expand([grid | given for grid in (grids.on(own, options.configs) if options.configs else own)]))
    methods = dict.fromkeys(run.method for run in runs)
    if absent := [method for method in options.methods or [] if method not in methods]:
        raise UsageError(f"{options.sweep} has no run of {absent[0]}. Its methods are {', '.join(methods)}.")
    return [run for run in runs if run.method in (options.methods or methods)]


def job(run: Run, workdir: str, reuse: str | None) -> list[str]:
    """Returns the arguments of the `boostcl train` for one run."""
    overrides = [f"{_OVERRIDE}{key}={value}" for key, value in run.overrides.items()]
    sharing = [f"--reuse={reuse}"] if reuse else []
    return ["train", f"--config={run.config}:{run.method}", *overrides, *sharing, f"--workdir={workdir}"]


def finished(workdir: str) -> bool:
    """Returns whether a workdir, local or in a bucket, has its results.json."""
    if "://" not in workdir:
        return os.path.exists(os.path.join(workdir, "results.json"))
    try:
        from etils import epath

        return (epath.Path(workdir) / "results.json").exists()
    except Exception as error:  # each storage backend has errors of its own
        raise UsageError(
            f"Cannot look into {workdir}: {error!r}. Install boostcl_jax[gcs] and check your credentials."
        ) from error


def main(argv: Sequence[str]) -> int:
    """Trains the unfinished runs, and returns 1 if any failed, or else 0."""
    options = parse(argv)
    runs = {os.path.join(options.root, run.name): run for run in planned(options)}
    if options.list:
        print(*runs, sep="\n")
        return 0
    skipped, failed, examined = 0, [], set()
    can_lock = "://" not in options.root and not options.dry_run
    turns = _take_turns(runs, Path(options.root, ".locks")) if can_lock else runs.items()
    for number, (workdir, run) in enumerate(turns, start=1):
        if finished(workdir):
            skipped += 1
            continue
        if not options.dry_run:
            _say(f"Run {number} of {len(runs)}: {workdir}")
        needs_doctor = not options.skip_doctor and (run.config, run.method) not in examined
        steps = _plan_steps(options, job(run, workdir, options.reuse), needs_doctor)
        if status := commands.run_in_turn(([step] for step in steps), dry_run=options.dry_run, grace=GRACE):
            failed.append(f"Failed with status {status}: {workdir}")
        else:
            examined.add((run.config, run.method))
    _say(*failed, f"Runs: {len(runs)}. Finished before: {skipped}. Failed: {len(failed)}.")
    return 1 if failed else 0


def _plan_steps(options: argparse.Namespace, words: list[str], needs_doctor: bool) -> list[Command]:
    """The commands of one run. A launcher calls the doctor itself, where the run will be."""
    if options.launcher:
        return [Command([*options.launcher, *["--skip-doctor"] * (not needs_doctor), "--", *words])]
    doctor = Command([*options.program, *commands.doctor_for(words)], is_doctor=True)
    return [*[doctor] * needs_doctor, Command([*options.program, *words])]


def _can_share(root: str, launcher: Sequence[str]) -> bool:
    """Whether `train --reuse` is sure to work in the root. A bucket has no file locks, and a cluster may have none."""
    return "://" not in root and (not launcher or launcher[0] == "local")


def _take_turns(runs: dict[str, Run], locks: Path) -> Iterator[tuple[str, Run]]:
    """Yields each workdir and run, and holds the lock of the run's family until the next is asked for.

    A family that another sweep holds is put off, so that its training is done once and then found in --reuse.
    """
    waiting = dict(runs)
    while waiting:
        for workdir, run in list(waiting.items()):
            with _try_lock(locks / run.family) as is_ours:
                if is_ours or finished(workdir):
                    yield workdir, waiting.pop(workdir)
        if waiting:
            time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def _try_lock(file: Path) -> Iterator[bool]:
    """Holds a lock if it can, and tells whether to go ahead: False only if another process holds it."""
    with contextlib.ExitStack() as held:
        is_free = True
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(file.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # where there are no locks, the worst is that work is done twice
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


def _override(word: str) -> list[str]:
    key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
    if not key or not equals:
        raise UsageError(f"Write {word} as --config.KEY=VALUE.")
    return [key, value]


def _through(launcher: Sequence[str]) -> list[str]:
    """The words that start a launcher. A mistake in its flags is reported once, not for every run."""
    name, *flags = launcher
    if name not in LAUNCHERS:
        raise UsageError(f"After -- comes a launcher ({', '.join(LAUNCHERS)}) and its flags, not {name!r}.")
    if getattr(LAUNCHERS[name]([*flags, "--", "train"]), "detach", False):
        raise UsageError("A TPU takes one run at a time, so a sweep must wait for each. Leave out --detach.")
    return [sys.executable, str(Path(__file__).resolve().with_name(f"{name}.py")), *flags]


def _say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    commands.exit_with(main)
