"""`boostcl bench`."""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from humanize import naturalsize

from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.bench import accelerator, backbone, commands, head, memory, step, vote
from boostcl_jax.bench import input as input_bench
from boostcl_jax.bench.timing import Comparison
from boostcl_jax.bench.workload import Workload
from boostcl_jax.cli.text import table
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.results import versions
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import Hosts

logger = logging.getLogger(__name__)

SAMPLES = 5000  # in a task, unless --n says otherwise
_HEAD_SUITES = {
    "head": head.against_peers,
    "vote": vote.against_scores,
    "schedule": head.schedules,
    "memory": memory.peaks,
    "growth": memory.growth,
}


def bench(arguments: argparse.Namespace) -> int:
    """Runs the suites, and returns 1 if our answers differ from a peer's or a variant's. Slowness is no failure."""
    hosts, json_only = Hosts.of_run(), arguments.json == "-"
    if (arguments.config or arguments.overrides) and arguments.suite != "step":
        raise UserError("Only `boostcl bench step` takes a config.")
    if arguments.suite in ("commands", "memory", "growth") and (hosts.count > 1 or not devices.on_cpu()):
        # An accelerator is this process's alone.
        raise UserError("This benchmark starts CPU processes of its own. Run it on one host, with JAX_PLATFORMS=cpu.")
    if arguments.suite == "accelerator" and hosts.count > 1:
        raise UserError("This benchmark is of one host. Start it without a launcher or --distributed.")
    file = Path(arguments.json) if arguments.json and not json_only else None
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise UserError(f"--json takes a file in a folder that exists, not {file}.")
    found = devices.describe()
    installed = versions("torch", "onnxruntime", "openvino")
    content: dict[str, Any] = {"devices": found, "versions": installed, "results": []}
    agreed = True
    for comparison in _run_suite(arguments, hosts):
        agreed &= all(check.passed for check in comparison.checks)
        content["results"].append(dataclasses.asdict(comparison))
        # A result's headline figures go to the top level of the JSON.
        for key, entries in content["results"][-1].pop("headline").items():
            content.setdefault(key, {}).update(entries)
        if hosts.leads and not json_only:
            print(_format_comparison(comparison, f"{found['count']} x {found['kind']}"), end="\n\n", flush=True)
        if hosts.leads and file:  # as they come, so that an interruption loses none
            file.write_text(json.dumps(content, indent=1) + "\n")
    if hosts.leads and json_only:
        print(json.dumps(content, indent=1))
    return 0 if agreed else 1


def _run_suite(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    if arguments.suite == "input":
        yield from input_bench.against_peers(arguments.image_size, arguments.repeats, not arguments.no_peers)
    elif arguments.suite == "accelerator":
        yield from accelerator.examine(arguments.repeats, _has_torch(arguments))
    elif arguments.suite == "commands":
        counts = list(itertools.chain(*arguments.n or [commands.COUNTS]))
        for name in arguments.backbone:
            yield from commands.time_all(name, arguments.image_size, counts)
    elif arguments.config:
        yield from step.of_config(arguments.config, arguments.overrides, arguments.steps, hosts)
    elif arguments.suite == "step":
        sizes = {"backbone.image_size": arguments.image_size, "train.batch_size": arguments.batch_size}
        for name in arguments.backbone:
            overrides = {"backbone.name": name, **sizes, **arguments.overrides}
            yield from step.of_defaults(overrides, arguments.steps, hosts)
    else:
        yield from _run_heads_and_backbones(arguments, hosts)


def _has_torch(arguments: argparse.Namespace) -> bool:
    """Whether the peers in PyTorch are wanted, and installed."""
    is_installed = all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    if not arguments.no_peers and not is_installed:
        logger.warning('The PyTorch peers are left out. To add them: pip install ".[torch]"')
    return is_installed and not arguments.no_peers


def _run_heads_and_backbones(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    peers, torch = not arguments.no_peers, _has_torch(arguments)
    given = arguments.n or [[SAMPLES]], arguments.width, arguments.views, arguments.classes
    sweeps = [list(itertools.chain(*values)) for values in given]
    workloads = [
        Workload(n, width, views, classes, arguments.features, arguments.ridge, arguments.repeats, peers, torch, hosts)
        for n, width, views, classes in itertools.product(*sweeps)
    ]
    suites = [arguments.suite] if arguments.suite else ["head", "vote", "backbone"]
    backbones = arguments.backbone if "backbone" in suites else []
    for name in backbones:  # a mistake shows before any long work
        load_backbone(name, arguments.image_size)
    for workload in workloads:
        workload.head(combine="vote" if "vote" in suites else "sum")
    for suite in suites:
        for workload in workloads if suite in _HEAD_SUITES else ():
            yield from _HEAD_SUITES[suite](workload)
    for name in backbones:
        yield from backbone.against_peers(name, arguments.image_size, arguments.batch_size, arguments.repeats, torch)


def _format_comparison(comparison: Comparison, device: str) -> str:
    rows = [
        [
            timing.name,
            f"{timing.first:.3g}",
            "-" if timing.compilation is None else f"{timing.compilation:.2f}",
            f"{timing.seconds:.3g}",
            f"{min(timing.runs):.3g}-{max(timing.runs):.3g}",
            naturalsize(timing.peak_bytes),
        ]
        for timing in comparison.timings
    ]
    lines = [f"{comparison.title} ({device})"]
    if comparison.rows:
        cells = [list(map(_format_cell, row.values())) for row in comparison.rows]
        lines.append(table(cells, [heading.replace("_", " ") for heading in comparison.rows[0]]))
    if rows:
        lines.append(table(rows, ["", "first s", "compiling s", "steady s", "range s", "peak memory"]))
    for ratio in comparison.ratios:
        verdict = "" if ratio.met is None else f" (target {ratio.target}: {'met' if ratio.met else 'MISSED'})"
        lines.append(f"{ratio.name}: {_format_cell(ratio.value)}{verdict}")
    lines += [f"{check.name}: {'yes' if check.passed else 'NO'} ({check.detail})" for check in comparison.checks]
    return "\n".join(lines)


def _format_cell(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if 0.99 < value < 1:  # a cosine
        return f"{value:.5f}"
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
