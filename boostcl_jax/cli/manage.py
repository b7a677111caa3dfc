"""`boostcl info`, `rollback` and `export`."""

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


def rollback(arguments: argparse.Namespace) -> None:
    """Undoes the last change, and prints what it was."""
    undone = boostcl_jax.rollback(arguments.model)
    lines = [
        f"Undid the last {undone['command']}"
        + (f" of {counted(undone['images'], 'image')}." if undone["images"] else ".")
    ]
    lines += [
        f"{title}: {', '.join(undone[key])}."
        for key, title in [("removed", "Gone"), ("restored", "Back")]
        if undone[key]
    ]
    print(*lines, f"{arguments.model} now knows {counted(len(undone['classes']), 'class')}.")


def export(arguments: argparse.Namespace) -> None:
    """Exports a model."""
    from boostcl_jax.workflows.export import export  # which, unlike the others, imports the backbones

    names = ("format", "int8", "with_backbone", "backbone", "first_backbone")
    exported = export(arguments.model, arguments.out, **{name: getattr(arguments, name) for name in names})
    print(f"Exported {counted(len(exported['classes']), 'class')} to {arguments.out}.")
