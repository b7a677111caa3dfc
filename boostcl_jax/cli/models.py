"""The commands that look after a stored model: `info`, `export`, `rename`, `forget`, `merge` and `rollback`."""

import argparse
import sys
import textwrap
from typing import Any

from humanize import naturalsize

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted, state_classes, table
from boostcl_jax.storage.store import Store

_SCATTER_STAYS = (
    "How those images varied around their class's mean stays in the scatter that all classes share. "
    "Forgetting the images themselves removes that too, until the model is purged."
)
_HISTORY_STAYS = "The model's history still holds what it forgot. `boostcl forget MODEL --purge` deletes that."
_NO_PATHS = "A model has no paths for what it learned from memory, through `train`, or with release 0.2 or earlier."
_PURGED = "Its history and the cache of features are deleted; copies and exports are not."
_SCATTER_UNKNOWN = "It no longer knows the images of forgotten classes, whose scatter counts twice if they return."


def info(arguments: argparse.Namespace) -> None:
    """Prints a model's classes and history, or its images."""
    facts = call_with(arguments, boostcl_jax.info)
    if arguments.json:
        print(as_json(facts))
        return
    if arguments.files:
        from boostcl_jax.labelling.review import write_table  # which the rest of `info` need not wait for

        write_table(sys.stdout, facts["files"], ["path", "label"])
        if facts["unlisted"]:
            print(f"The table lacks {counted(facts['unlisted'], 'image')}. {_NO_PATHS}", file=sys.stderr)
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


def export(arguments: argparse.Namespace) -> None:
    """Exports a model."""
    classes = call_with(arguments, boostcl_jax.export)["classes"]
    print(f"Exported {counted(len(classes), 'class')} to {arguments.out}.")


def rename(arguments: argparse.Namespace) -> None:
    """Renames a class, or joins two."""
    result = call_with(arguments, boostcl_jax.rename)
    sentence = "Joined {!r} into {!r}." if arguments.join else "Renamed {!r} to {!r}."
    _print_result(arguments, result, arguments.model, sentence.format(arguments.old, arguments.new))


def forget(arguments: argparse.Namespace) -> None:
    """Forgets images or classes, and says what stays."""
    source = arguments.source[0] if len(arguments.source) == 1 else arguments.source or None
    result = call_with(arguments, boostcl_jax.forget, arguments.model, source)
    lines = []
    if source or arguments.classes:
        gone = f", and with them {', '.join(result['removed'])}" if result["removed"] else ""
        lines.append(f"Forgot {counted(result['images'], 'image')}{gone}.")
    if arguments.classes:
        lines.append(_SCATTER_STAYS)
    lines.append(_PURGED if arguments.purge else _HISTORY_STAYS)
    if arguments.purge and Store(arguments.model).record().remains:
        lines.append(_SCATTER_UNKNOWN)
    _print_result(arguments, result, arguments.model, *lines)


def merge(arguments: argparse.Namespace) -> None:
    """Merges models."""
    result = call_with(arguments, boostcl_jax.merge, arguments.out, arguments.models)
    shared = f", of which {result['shared']} were shared and count once" if result["shared"] else ""
    sentence = f"Merged {len(arguments.models)} models: {counted(result['images'], 'image')}{shared}."
    _print_result(arguments, result, arguments.out, sentence)


def rollback(arguments: argparse.Namespace) -> None:
    """Undoes the last change, and prints what it was."""
    result = boostcl_jax.rollback(arguments.model)
    images = f" of {counted(result['images'], 'image')}" if result["images"] else ""
    changes = {"Gone": result["removed"], "Back": result["restored"]}
    lines = [f"{title}: {', '.join(names)}." for title, names in changes.items() if names]
    print(f"Undid the last {result['command']}{images}.", *lines, state_classes(arguments.model, result["classes"]))


def _print_result(arguments: argparse.Namespace, result: dict[str, Any], model: str, *lines: str) -> None:
    print(as_json(result) if arguments.json else "\n".join([*lines, state_classes(model, result["classes"])]))
