"""The shell scripts with which a TPU worker starts, shows and stops a job that outlives its SSH connection.

gcloud runs a command again whenever its connection drops, so every script here may be run twice. Each job has a folder
with its output, its process group and, in the end, its status. A running job holds the worker's one lock.
"""

import shlex

from launch.commands import Command

JOBS = ".boostcl/jobs"  # relative to a worker's home, where ssh starts
LOCK, LATEST = f"{JOBS}/lock", f"{JOBS}/latest"
GRACE = 30  # seconds between asking a job to stop and killing it
STOPPED = 143  # a shell's status for SIGTERM

_IS_IDLE = f"flock -n {LOCK} true"
_REQUIRE_JOB = f'[ -d {LATEST} ] || {{ echo "$(hostname): no job has been started"; exit 0; }}'


def start(name: str, command: Command, *, follow: bool) -> str:
    """Returns the script that starts a command in a session of its own, unless the job `name` has been started.

    With `follow` it then shows the job's output, and ends with its status.
    """
    job, refusal = f"{JOBS}/{name}", "$(hostname): another job is running. Wait for it, or use tpu.py stop."
    # A second attempt waits for the lock, and so for the first attempt's job. It then finds nothing to do.
    once = f"[ -e {job}/group ] && exit; echo $PPID >{job}/group || exit; {command}; echo $? >{job}/status"
    lines = [
        "trap '' HUP",
        f"mkdir -p {JOBS}",
        f'[ -d {job} ] || flock -w 1 {LOCK} true || {{ echo "{refusal}" >&2; exit 2; }}',
        f"mkdir -p {job} && touch {job}/out {job}/err && ln -sfn {name} {LATEST} || exit",
        f"{{ setsid -w flock {LOCK} sh -c {shlex.quote(once)} </dev/null >>{job}/out 2>>{job}/err & }}",
    ]
    if follow:
        tail = "tail -n +1 -f -s 0.1 --pid=$waiter"
        lines += [
            "waiter=$!",
            f"{{ {tail} {job}/out & {tail} {job}/err >&2 & }}",
            "wait",
            f"exit $(cat {job}/status 2>/dev/null || echo {STOPPED})",
        ]
    return "; ".join(lines)


def status() -> str:
    """Returns the script that says in one line how the latest job stands."""
    ended = f'[ -s {LATEST}/status ] && state="ended with status $(cat {LATEST}/status)" || state="was stopped"'
    line = f'echo "$(hostname): $(readlink {LATEST}) $state"'
    return f'{_REQUIRE_JOB}; if {_IS_IDLE}; then {ended}; else state="is running"; fi; {line}'


def logs() -> str:
    """Returns the script that prints what the latest job has written so far, each stream to its own."""
    return f"{_REQUIRE_JOB}; cat {LATEST}/err >&2; cat {LATEST}/out"


def stop() -> str:
    """Returns the script that ends the running job with all its processes, and then gives the `status`."""
    group = f"-- -$(cat {LATEST}/group)"
    ending = f"kill -s TERM {group}; flock -w {GRACE} {LOCK} true || kill -s KILL {group}; flock -w {GRACE} {LOCK} true"
    return f"{_REQUIRE_JOB}; {_IS_IDLE} || {{ {ending}; }}; {status()}"
