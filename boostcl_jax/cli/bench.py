"""`boostcl bench`."""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from humanize import naturalsize

from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.bench import backbone, commands, head, memory, step, vote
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
    """Fails if two sides give different answers. A missed target is only reported."""
    hosts, quiet = Hosts.of_run(), arguments.json == "-"
    if (arguments.config or arguments.overrides) and arguments.suite != "step":
        raise UserError("Only `boostcl bench step` takes a config.")
    file = Path(arguments.json) if arguments.json and not quiet else None
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise UserError(f"--json takes a file in a folder that exists, not {file}.")
    found, installed, comparisons = devices.describe(), versions("torch", "onnxruntime", "openvino"), []
    headlines = defaultdict[str, dict](dict)
    for comparison in _SUITES.get(arguments.suite, _comparisons)(arguments, hosts):
        comparisons.append(comparison)
        results = [dataclasses.asdict(comparison) for comparison in comparisons]
        for result in results:
            for key, entries in result.pop("headline").items():
                headlines[key] |= entries
        content = json.dumps({"devices": found, "versions": installed, **headlines, "results": results}, indent=1)
        if hosts.leads and not quiet:
            print(_text(comparison, f"{found['count']} x {found['kind']}"), end="\n\n", flush=True)
        if hosts.leads and file:  # as they come, so that an interruption loses none
            file.write_text(content + "\n")
    if hosts.leads and quiet:
        print(content)
    return 0 if all(check.passed for comparison in comparisons for check in comparison.checks) else 1


def _comparisons(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    peers = not arguments.no_peers
    torch = peers and all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    if peers and not torch:
        logger.warning('The PyTorch peers are left out. To add them: pip install ".[torch]"')
    given = arguments.n or [[SAMPLES]], arguments.width, arguments.views, arguments.classes
    sweeps = [list(itertools.chain(*values)) for values in given]
    workloads = [
        Workload(n, width, views, classes, arguments.features, arguments.ridge, arguments.repeats, peers, torch, hosts)
        for n, width, views, classes in itertools.product(*sweeps)
    ]
    suites = [arguments.suite] if arguments.suite else ["head", "vote", "backbone"]
    for name in arguments.backbone if "backbone" in suites else ():  # a mistake shows before any long work
        load_backbone(name, arguments.image_size)
    for workload in workloads:
        workload.head(combine="vote" if "vote" in suites else "sum")
    for suite in suites:
        if suite == "backbone":
            for name in arguments.backbone:
                yield from backbone.against_peers(
                    name, arguments.image_size, arguments.batch_size, arguments.repeats, torch
                )
        else:
            for workload in workloads:
                yield from _HEAD_SUITES[suite](workload)


def _input(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    return input_bench.against_peers(arguments.image_size, arguments.repeats, not arguments.no_peers)


def _step(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    if arguments.config:
        yield from step.of_config(arguments.config, arguments.overrides, arguments.steps, hosts)
        return
    sizes = {"backbone.image_size": arguments.image_size, "train.batch_size": arguments.batch_size}
    for name in arguments.backbone:
        yield from step.on_small_images({"backbone.name": name, **sizes, **arguments.overrides}, arguments.steps, hosts)


def _commands(arguments: argparse.Namespace, hosts: Hosts) -> Iterator[Comparison]:
    if hosts.count > 1 or not devices.on_cpu():  # an accelerator is this process's alone
        raise UserError("This benchmark starts CPU processes of its own. Run it on one host, with JAX_PLATFORMS=cpu.")
    for name in arguments.backbone:
        counts = list(itertools.chain(*arguments.n or [commands.COUNTS]))
        yield from commands.time_all(name, arguments.image_size, counts)


_SUITES = {"input": _input, "step": _step, "commands": _commands}


def _text(comparison: Comparison, device: str) -> str:
    rows = [
        [
            timing.name,
            f"{timing.first:.3g}",
            "-" if timing.compilation is None else f"{timing.compilation:.2f}",
            f"{timing.seconds:.3g}",
            f"{min(timing.runs):.3g}-{max(timing.runs):.3g}",
            "-" if timing.gflops is None else f"{timing.gflops:.0f}",
            naturalsize(timing.peak_bytes),
        ]
        for timing in comparison.timings
    ]
    lines = [f"{comparison.title} ({device})"]
    if comparison.rows:
        cells = [[cell if isinstance(cell, str) else _figure(cell) for cell in row.values()] for row in comparison.rows]
        lines.append(table(cells, [heading.replace("_", " ") for heading in comparison.rows[0]]))
    if rows:
        lines.append(table(rows, ["", "first s", "compiling s", "steady s", "range s", "GFLOP/s", "peak memory"]))
    for ratio in comparison.ratios:
        verdict = "" if ratio.met is None else f" (target {ratio.target}: {'met' if ratio.met else 'MISSED'})"
        lines.append(f"{ratio.name}: {_figure(ratio.value)}{verdict}")
    lines += [f"{check.name}: {'yes' if check.passed else 'NO'} ({check.detail})" for check in comparison.checks]
    return "\n".join(lines)


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    if 0.99 < value < 1:  # a cosine
        return f"{value:.5f}"
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
