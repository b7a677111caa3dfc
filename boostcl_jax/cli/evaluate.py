"""`boostcl evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted, table
from boostcl_jax.errors import UserError
from boostcl_jax.model import load
from boostcl_jax.workflows.evaluate import evaluate_with_answers


def evaluate(arguments: argparse.Namespace) -> None:
    """Tests a model on a SOURCE, and prints how it did."""
    plot = arguments.plot and Path(arguments.plot)
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise UserError(f"--plot takes a .png, .svg or .pdf file in a folder that exists, not {plot}.")
    model = call_with(arguments, load, arguments.model)
    summary, answers = call_with(arguments, evaluate_with_answers, model, arguments.source, None)
    print(as_json(summary) if arguments.json else _format_summary(summary))
    if plot:
        from boostcl_jax.report import confusion

        confusion.draw(answers, model.classes).savefig(plot)


def _format_summary(summary: dict[str, Any]) -> str:
    rows = [[name, summary["per_class_images"][name], f"{value:.1f}%"] for name, value in summary["per_class"].items()]
    parts = [table(rows, ["class", "images", "accuracy"])]
    if summary["confusions"]:
        mistakes = [list(entry.values()) for entry in summary["confusions"]]
        parts.append(table(mistakes, ["class", "mistaken for", "images"]))
    lines = [
        f"Accuracy {summary['accuracy']:.1f}% on {counted(summary['images'], 'image')}; "
        f"calibration error {summary['calibration_error']:.3f}."
    ]
    if summary["unlearned_classes"]:
        lines.append(
            f"Left out of that: {counted(summary['unlearned_images'], 'image')} of "
            f"{counted(len(summary['unlearned_classes']), 'class')} not yet learned. "
            f"Confidence tells them from the rest with AUROC {summary['unknown_auroc']:.3f}."
        )
    if "threshold" in summary:
        (_, threshold), *shares = summary["threshold"].items()
        found = [f"{key.replace('_', ' ')} {share:.1f}%" for key, share in shares if share is not None]
        lines.append(f"At threshold {threshold}: {', '.join(found)}.")
    return "\n\n".join([*parts, "\n".join(lines)])
