"""`boostcl rename`, `forget` and `merge`."""

import argparse
from typing import Any

import boostcl_jax
from boostcl_jax.cli.text import as_json, counted
from boostcl_jax.workflows import merge as merging


def rename(arguments: argparse.Namespace) -> None:
    """Renames a class, or joins two."""
    done = boostcl_jax.rename(
        arguments.model, arguments.old, arguments.new, join=arguments.join, backbone=arguments.backbone
    )
    verb = "Joined {} into {}." if arguments.join else "Renamed {} to {}."
    _say(arguments, done, arguments.model, verb.format(repr(arguments.old), repr(arguments.new)))


def forget(arguments: argparse.Namespace) -> None:
    """Forgets images or classes, and says what stays."""
    source = arguments.source[0] if len(arguments.source) == 1 else arguments.source or None
    done = boostcl_jax.forget(
        arguments.model, source, classes=arguments.classes, purge=arguments.purge, same=arguments.same,
        inexact=arguments.inexact, backbone=arguments.backbone, verbose=True,
    )  # fmt: skip
    lines = []
    if source or arguments.classes:
        gone = f", and with them {', '.join(done['removed'])}" if done["removed"] else ""
        lines.append(f"Forgot {counted(done['images'], 'image')}{gone}.")
    if arguments.classes:
        lines.append(
            "How those images varied around their class's mean stays in the scatter that all classes share. "
            "Only forgetting the images themselves removes that too."
        )
    kept = (
        "The model's history still holds what it forgot, for `rollback`. `boostcl forget MODEL --purge` deletes that."
    )
    lines.append("Its earlier generations are deleted; copies and exports are not." if arguments.purge else kept)
    _say(arguments, done, arguments.model, *lines)


def merge(arguments: argparse.Namespace) -> None:
    """Merges models."""
    options = {name: getattr(arguments, name) for name in ("shared", "same", "distinct", "backbone")}
    done = merging.merge(arguments.out, *arguments.models, **options, verbose=True)
    once = f", of which {done['shared']} were shared and count once" if done["shared"] else ""
    _say(
        arguments,
        done,
        arguments.out,
        f"Merged {len(arguments.models)} models: {counted(done['images'], 'image')}{once}.",
    )


def _say(arguments: argparse.Namespace, done: dict[str, Any], name: str, *lines: str) -> None:
    now = f"{name} now knows {counted(len(done['classes']), 'class')}."
    print(as_json(done) if arguments.json else "\n".join([*lines, now]))
