"""`boostcl info`."""

import argparse
import textwrap

from humanize import naturalsize

import boostcl_jax
from boostcl_jax.cli.text import as_json, counted, table


def info(arguments: argparse.Namespace) -> None:
    """Prints a model's classes and history."""
    facts = boostcl_jax.info(arguments.model)
    if arguments.json:
        print(as_json(facts))
        return
    backbone = facts["backbone"]
    rows = [
        [number, step["command"], step["images"], textwrap.fill(", ".join(step["classes"]), 80)]
        for number, step in enumerate(facts["history"], start=1)
    ]
    print(
        f"{arguments.model}: {facts['method']} {facts['kind']}, format {facts['format_version']}, "
        f"{counted(len(facts['classes']), 'class')}, {naturalsize(facts['state_bytes'])} without Gram matrices",
        f"Backbone: {backbone['name']} at {backbone['image_size']} px (SHA-256 {backbone['sha256'][:12]})",
        "",
        table(rows, ["step", "by", "images", "classes added"]),
        sep="\n",
    )
