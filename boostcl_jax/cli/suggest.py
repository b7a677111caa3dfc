"""`boostcl suggest`."""

import argparse
import sys

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import as_json, counted
from boostcl_jax.labelling.review import write_table


def suggest(arguments: argparse.Namespace) -> None:
    """Prints the images that are most worth labelling, or says where it has written them."""
    result = call_with(arguments, boostcl_jax.suggest, arguments.model, arguments.paths)
    if arguments.json:
        print(as_json(result))
    elif arguments.out:
        chosen = f"{len(result['images'])} of {counted(result['unlearned'], 'unlearned image')}"
        print(f"Wrote {chosen} to {arguments.out}. Label them there, and give the saved table to `boostcl learn`.")
    else:
        write_table(sys.stdout, result["images"], ["path", "label", "confidence"])
