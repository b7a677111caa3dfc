"""`boostcl compare`."""

import argparse

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted, table


def compare(arguments: argparse.Namespace) -> None:
    """Prints how each method and backbone did on a SOURCE, and the command for the one to use."""
    result = call_with(arguments, boostcl_jax.compare)
    if arguments.json:
        print(as_json(result))
        return
    rows = [
        [
            row["method"],
            row["backbone"],
            f"{row['accuracy']:.1f}% ± {row['standard_error']:.1f}",
            f"{row['seconds']:.0f} s",
            f"{row['megabytes']:.0f} MB",
            "clearly worse" if row["clearly_worse"] else "",
        ]
        for row in result["rows"]
    ]
    print(
        table(rows, ["method", "backbone", "accuracy", "time to learn", "size", ""]),
        "",
        f"Each learned {counted(result['learned'], 'image')}, and was tested on {result['held_back']} others. "
        "± is one standard error.",
        "The quickest that is not clearly worse than the best:",
        "",
        f"    {result['command']}",
        sep="\n",
    )
