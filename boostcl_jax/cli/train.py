"""`boostcl train`."""

import argparse
from typing import Any

import numpy as np
from tabulate import tabulate

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.evaluation import run_plan
from boostcl_jax.runtime.hosts import Hosts


def train(arguments: argparse.Namespace) -> None:
    """Runs a benchmark, and prints its table."""
    results = call_with(arguments, boostcl_jax.train)
    if Hosts.of_run().leads:
        workdir = arguments.workdir or run_plan.default_workdir(arguments.config, results["method"])
        print(_format_results(results), f"Results and checkpoints are in {workdir}", sep="\n")


def _format_results(results: dict[str, Any]) -> str:
    accuracy = results["accuracy"]
    rows = [[len(row), np.mean(row), overall, *row] for row, overall in zip(accuracy, results["overall"], strict=True)]
    headers = ["after task", "mean", "overall", *(f"task {number + 1}" for number in range(len(accuracy[-1])))]
    rows = [row + [None] * (len(headers) - len(row)) for row in rows]
    summary = [f"{key.upper()} {results[key]:.2f}" for key in ("faa", "caa", "ffm") if results[key] is not None]
    summary.append(f"overall {results['overall'][-1]:.2f}")
    if results["task_accuracy"] is not None:
        summary.append(f"right prompt {results['task_accuracy']:.1f}%, {results['passes']:.2f} passes an image")
    if results["filtered"] is not None:
        summary.append(f"{results['filtered']:.1f}% answered by the first stage ({results['protocol']})")
    summary.append(f"{results['seconds']['total']:.0f} s")
    return f"{tabulate(rows, headers, floatfmt='.1f')}\n\n{results['method']}: {', '.join(summary)}"
