#!/usr/bin/env python3
"""Install boostcl on every worker of a Cloud TPU, or run one command on them all.

python launch/tpu.py install --name POD --zone ZONE --wheel dist/boostcl_jax-*.whl
python launch/tpu.py run --name POD --zone ZONE -- train --config cifar100 --workdir gs://BUCKET/run
python launch/tpu.py status --name POD --zone ZONE

A job goes on when `run` is ended or loses its connection. `status`, `logs` and `stop` reach it again.
"""

import argparse
import re
import secrets
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

if not __package__:  # started as a file
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from launch import commands, worker
from launch.commands import Command

# Relative to a worker's home, where ssh starts: a `~` would not survive quoting.
TOOLS, VENV = ".boostcl/tools", ".boostcl/venv"
SCRIPTS = {"status": worker.status, "logs": worker.logs, "stop": worker.stop}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the launcher's checked flags. For `run`, the boostcl command is `job`."""
    parser = commands.Parser(prog="tpu.py", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help="make a fresh environment on every worker")
    run = actions.add_parser("run", help="run the boostcl command after -- on every worker")
    status = actions.add_parser("status", help="say how the latest job stands on every worker")
    logs = actions.add_parser("logs", help="print the latest job's output so far")
    stop = actions.add_parser("stop", help="end the running job on every worker")
    for action in (install, run, status, logs, stop):
        action.add_argument("--name", type=_name, required=True, metavar="[USER@]TPU")
        action.add_argument("--zone", required=True)
        action.add_argument("--project", help="default: gcloud's current one")
        action.add_argument("--internal-ip", action="store_true", help="for workers with no public address")
        action.add_dry_run()
    source = install.add_mutually_exclusive_group(required=True)
    source.add_argument("--git", metavar="URL[@REF]", help="an https:// or ssh:// repository")
    source.add_argument("--wheel", type=_wheel, metavar="FILE", help="a wheel on this machine")
    install.add_argument("--python", default="3.11", help="a version, or a worker's path (default: 3.11)")
    install.add_argument("--extras", default="tpu", metavar="A,B", help="default: tpu")
    run.add_argument("--env", type=_setting, action="append", default=[], metavar="NAME=VALUE")
    run.add_argument("--detach", action="store_true", help="return once the job has started")
    run.add_skip_doctor()
    logs.add_argument("--worker", default="all", metavar="N", help="default: all")
    parser.set_defaults(worker="all")

    flags, job = commands.split_at_dashes(argv)
    options = parser.parse_args(flags)
    if options.action == "run":
        options.job = commands.checked_job(job)
        commands.check_buckets(flags)
    elif job:
        parser.error("only `run` takes a command after --")
    return options


def install_steps(options: argparse.Namespace) -> list[Command]:
    """Returns the gcloud commands that give every worker a fresh environment with boostcl."""
    if options.wheel:
        copy = [_gcloud(options, "scp", str(options.wheel), f"{options.name}:")]
        requirement = f"./{options.wheel.name}[{options.extras}]"
    else:
        copy = []
        requirement = f"boostcl_jax[{options.extras}] @ git+{options.git.removeprefix('git+')}"
    # The Ubuntu 22.04 runtimes have Python 3.10, which is too old. uv fetches a newer one without root.
    uv = f"{TOOLS}/bin/uv"
    remote = [
        Command(["python3", "-m", "pip", "install", "--quiet", "--upgrade", f"--target={TOOLS}", "uv"]),
        Command([uv, "venv", "--clear", f"--python={options.python}", VENV]),
        Command([uv, "pip", "install", f"--python={VENV}/bin/python", requirement]),
    ]
    return [*copy, _ssh(options, " && ".join(map(str, remote)))]


def run_steps(options: argparse.Namespace) -> list[Command]:
    """Returns the gcloud commands that start the doctor and then the job on every worker."""
    # Each has a call of its own, so that no worker starts the job unless the doctor has passed on all.
    steps = []
    for job, is_doctor in commands.stages(options):
        remote = Command([f"{VENV}/bin/boostcl", *commands.with_flags(job, "--distributed")], dict(options.env))
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{job[0]}-{secrets.token_hex(3)}"
        script = worker.start(name, remote, follow=is_doctor or not options.detach)
        steps.append(replace(_ssh(options, script), is_doctor=is_doctor))
    return steps


def main(argv: Sequence[str]) -> int:
    """Runs the action's steps in turn, and returns 0 or the status of the first to fail."""
    options = parse(argv)
    if options.action in SCRIPTS:
        steps = [_ssh(options, SCRIPTS[options.action]())]
    else:
        steps = install_steps(options) if options.action == "install" else run_steps(options)
    return commands.run_in_turn([[step] for step in steps], dry_run=options.dry_run)


def _ssh(options: argparse.Namespace, script: str) -> Command:
    """Has every worker's shell run a script."""
    return _gcloud(options, "ssh", options.name, f"--command={script}")


def _gcloud(options: argparse.Namespace, verb: str, *words: str) -> Command:
    flags = [f"--worker={options.worker}", f"--zone={options.zone}"]
    if options.project:
        flags.append(f"--project={options.project}")
    if options.internal_ip:
        flags.append("--internal-ip")
    return Command(["gcloud", "compute", "tpus", "tpu-vm", verb, *flags, *words])


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a TPU")
    return text


def _wheel(text: str) -> Path:
    path = Path(text).absolute()
    if path.suffix != ".whl" or not path.is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a wheel; make one with `python -m build --wheel`")
    if ":" in str(path):
        raise argparse.ArgumentTypeError(f"scp would take the colon in {str(path)!r} for a host's; move it")
    return path


def _setting(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return match[1], match[2]


if __name__ == "__main__":
    commands.exit_with(main)
