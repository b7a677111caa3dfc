"""`boostcl doctor`."""

import argparse
import textwrap
from typing import Any

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted
from boostcl_jax.runtime.hosts import Hosts

INPUT_CHECKS = {"config", "weights", "data", "workdir", "memory", "disk"}  # what `train` refuses with status 2
_INDENT = 22


def doctor(arguments: argparse.Namespace) -> int:
    """Prints the findings. Of several hosts only the first does, unless they have lost touch."""
    report = call_with(arguments, boostcl_jax.doctor)
    failed = [check["name"] for check in report["checks"] if check["status"] == "failed"]
    if report["host"] == 0 or not report["shared"]:
        print(as_json(report) if arguments.json else _format_report(report, failed), flush=True)
    if report["shared"] and arguments.distributed and failed and "devices" not in failed:
        Hosts.of_run().wait("report printed")  # a launcher ends all hosts as soon as one has failed
    if not failed:
        return 0
    return 2 if INPUT_CHECKS.issuperset(failed) else 1


def _format_report(report: dict[str, Any], failed: list[str]) -> str:
    lines = [] if report["shared"] else [f"Host {report['host']} has lost touch with the others. It found:"]
    for check in report["checks"]:
        status = "FAILED" if check["status"] == "failed" else check["status"]
        text = check["summary"] + (f"\nMend: {check['mend']}" if check["mend"] else "")
        lines.append(f"{status:9}{check['name']}".ljust(_INDENT) + textwrap.indent(text, " " * _INDENT).lstrip())
    if failed:
        return "\n".join([*lines, "", f"{counted(len(failed), 'check')} failed: {', '.join(failed)}."])
    verdict = "The run is ready." if report["config"] else "The machine is ready. Add --config to check a run."
    return "\n".join([*lines, "", verdict])
