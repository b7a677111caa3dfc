"""`boostcl learn`."""

import argparse
from typing import Any

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted, state_classes, table
from boostcl_jax.evaluation import regression
from boostcl_jax.runtime.hosts import Hosts

SUSPECTS_SHOWN = 5  # without --json


def learn(arguments: argparse.Namespace) -> None:
    """Learns a SOURCE, and prints what changed."""
    summary = call_with(arguments, boostcl_jax.learn)
    if Hosts.of_run().leads:
        parts = [_format_classes(summary), _format_suspects(summary), _format_totals(summary, arguments.model)]
        print(as_json(summary) if arguments.json else "\n\n".join(filter(None, parts)))


def _format_classes(summary: dict[str, Any]) -> str:
    rows = [
        [
            name,
            "new" if one["new"] else "known",
            one["images"],
            "-" if one["estimated_accuracy"] is None else f"{one['estimated_accuracy']:.0f}%",
            ", ".join(f"{rival} ({count})" for rival, count in one["confused_with"].items()),
        ]
        for name, one in summary["per_class"].items()
    ]
    return table(rows, ["class", "", "images", "estimated accuracy", "confused with"])


def _format_suspects(summary: dict[str, Any]) -> str:
    shown = summary["suspects"][:SUSPECTS_SHOWN]
    if not shown:
        return ""
    rows = [[one["path"], one["label"], f"{one['likely']} ({one['confidence']:.0%})"] for one in shown]
    hidden = len(summary["suspects"]) - len(shown)
    more = f"\n... and {hidden} less doubtful, which --suspects FILE shows." if hidden else ""
    return table(rows, ["check these images", "labelled", "looks like"]) + more


def _format_totals(summary: dict[str, Any], name: str) -> str:
    added = f"Added {counted(len(summary['added']), 'class')} from {counted(summary['images'], 'image')}."
    lines = [f"{added} {state_classes(name, summary['classes'])}"]
    if summary["relabelled"]:
        lines.append(f"Moved {counted(summary['relabelled'], 'image')} out of another class.")
    if summary["repeats"]:
        lines.append(f"Left out {counted(summary['repeats'], 'repeated image')}: each counts once.")
    if groups := summary["near_copies"]["groups"]:
        images = summary["near_copies"]["images"]
        lines.append(
            f"{images} images are near copies, in {counted(groups, 'group')}. Each group is tested as a whole."
        )
    if summary["estimated_accuracy"] is not None:
        tested = counted(summary["estimated_from"], "image")
        lines.append(f"Estimated accuracy on these classes: {summary['estimated_accuracy']:.1f}%, from {tested}.")
    elif summary["trained"] and not summary["check"]:
        lines.append(
            "It trained on these images, so they cannot tell its accuracy. `boostcl evaluate` tests on others."
        )
    if check := summary["check"]:
        lines.append(f"Accuracy on the check's images: {check['accuracy']:.1f}%.")
        if check["images"]:
            lines[-1] += f" The classes known before went from {check['before']:.1f}% to {check['after']:.1f}%."
        if check["lost_most"]:
            lines.append(f"They lost most: {regression.describe_losses(check['lost_most'])}.")
    return "\n".join(lines)
