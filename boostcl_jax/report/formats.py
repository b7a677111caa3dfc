"""A table as Markdown, LaTeX or CSV."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a line, they would be read as part of the last one's end
)
_SHRINK_TO_FIT = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"


def escape_markdown(text: str) -> str:
    """Returns Markdown that shows `text` as it is. An underscore inside a word, as in config keys, needs no escape."""
    return re.sub(r"[\\`*|<>\[\]$~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    """Returns LaTeX that shows `text` as it is."""
    return text.translate(_LATEX)


def lay_out(cells: Sequence[Sequence[str]], style: str, text_columns: int = 1) -> str:
    """Returns the headers and lines in `cells` in a style of tabulate's, with the numbers aligned right."""
    alignment = ["left"] * text_columns + ["right"] * (len(cells[0]) - text_columns)
    return tabulate(cells[1:], cells[0], style, colalign=alignment, disable_numparse=True)


def wrap_latex(tabular: str, caption: str, label: str | None = None) -> str:
    """Returns a `table` environment that needs no LaTeX package. With graphicx, one that is too wide shrinks."""
    heading = rf"\caption{{{escape_latex(caption)}}}" + (f"\n\\label{{{label}}}" if label else "")
    lines = [r"\begin{table}", r"\centering", r"\small", heading, rf"\sbox0{{{tabular}}}", _SHRINK_TO_FIT]
    return "\n".join([*lines, r"\end{table}", ""])


def as_csv(records: Sequence[dict[str, Any]]) -> str:
    """Returns CSV with a line for each record. Numbers are not rounded, and None is left empty."""
    return pd.DataFrame(records, dtype=object).to_csv(index=False, lineterminator="\n")
