"""`boostcl export`."""

import argparse

import boostcl_jax
from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import counted


def export(arguments: argparse.Namespace) -> None:
    """Exports a model."""
    classes = call_with(arguments, boostcl_jax.export)["classes"]
    print(f"Exported {counted(len(classes), 'class')} to {arguments.out}.")
