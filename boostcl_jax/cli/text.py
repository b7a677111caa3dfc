"""Small pieces of the commands' output."""

import json
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate


def table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    """Returns a plain table. Cells are shown as they are: a class named 007 is not a number."""
    return tabulate(rows, headers, disable_numparse=True)


def as_json(content: Any) -> str:
    """Returns what `--json` prints."""
    return json.dumps(content, indent=1, ensure_ascii=False)


def counted(count: int, noun: str) -> str:
    """Returns "1 class" or "2 classes"."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count} {noun if count == 1 else plural}"


def state_classes(model: str, classes: Sequence[str]) -> str:
    """Returns the sentence with which a change to a model ends."""
    return f"{model} now knows {counted(len(classes), 'class')}."
