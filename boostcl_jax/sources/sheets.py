"""Open a table's file with pandas: text as spreadsheets and labelling tools save it, workbooks, Parquet, JSON lines."""

import csv
import io
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.sources.folders import IMAGE_EXTENSIONS, WORKBOOK_EXTENSIONS
from boostcl_jax.sources.headings import Likeness, find_header, names_image
from boostcl_jax.sources.names import class_name
from boostcl_jax.sources.rows import refuse_rows

MOST_TITLE_ROWS = 1000
_MOST_SURPLUS_CELLS = 100  # beyond the header's last; they must be blank
_SEPARATORS = ",;\t|"
_SPACE_AFTER_IMAGE = re.compile(rf"""((?:{"|".join(map(re.escape, IMAGE_EXTENSIONS))})"?) +(?=[^\s,;|])""", re.I)

_log = logging.getLogger(__name__)


def read_sheet(table: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Returns the rows below a file's header, which is the line that best fits `columns`.

    The index numbers the rows as a spreadsheet does. A list without a header gets `path` and `label` as its own.
    """
    kind = table.suffix.lower()
    try:
        if kind in WORKBOOK_EXTENSIONS:
            return _read_workbook(table, columns)
        if kind not in (".parquet", ".jsonl", ".ndjson"):
            return _read_text(table, columns)
        frame = _read_parquet(table) if kind == ".parquet" else _read_json_lines(table)
        return frame.set_axis(range(1, len(frame) + 1))
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each format's library has errors of its own.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UserError(f"Cannot read {table}: {reason:.300}.") from None


def _read_parquet(table: Path) -> pd.DataFrame:
    """Hugging Face stores a class as its number, and the names in the file's schema."""
    from pyarrow import parquet

    frame, metadata = pd.read_parquet(table), parquet.read_schema(table).metadata or {}
    for column, feature in json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {}).items():
        if "names" in feature:
            frame[column] = frame[column].map(dict(enumerate(feature["names"])))
    return frame


def _read_json_lines(table: Path) -> pd.DataFrame:
    return pd.read_json(io.StringIO(_decode(table)), lines=True, dtype=False)


def _read_workbook(table: Path, columns: Sequence[str]) -> pd.DataFrame:
    sheets = pd.read_excel(table, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    grids = {name: sheet.map(class_name) for name, sheet in sheets.items()}
    headers = {name: find_header(grid.values[:MOST_TITLE_ROWS].tolist(), columns) for name, grid in grids.items()}
    best = max(headers, key=headers.__getitem__)
    header = headers[best]
    rivals = [name for name in headers if headers[name].likeness == header.likeness]
    if header.likeness >= Likeness.IMAGE_ROW and len(rivals) > 1:
        raise UserError(f"{table} has several sheets of images: {abridge(rivals)}. Save each as a file of its own.")
    grid = grids[best].set_axis(grids[best].index + 1)
    return _name_columns(table, grid.iloc[header.above :], header.likeness, columns)


def _read_text(table: Path, columns: Sequence[str]) -> pd.DataFrame:
    lines = list(io.StringIO(_decode(table), newline=""))
    likeness, above, separator = _find_separator(lines, columns)
    if likeness < Likeness.SOME_HEADINGS:  # a list may have only spaces between a path and its label
        lines = [_SPACE_AFTER_IMAGE.sub("\\1\t", line, count=1) for line in lines]
        likeness, above, separator = _find_separator(lines, columns)
    lines = lines[above:] or ["\n"]
    counts = [line.count(separator) + 1 for line in lines]
    stream = io.StringIO("".join(lines), newline="")
    try:
        # Unlike the faster engine, this one refuses a stray quotation mark, which would swallow rows.
        grid = pd.read_csv(
            stream, sep=separator, names=range(min(max(counts), counts[0] + _MOST_SURPLUS_CELLS)), dtype=str,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True, engine="python",
        )  # fmt: skip
    except pd.errors.ParserError as error:
        raise UserError(f"{table} cannot be used. {_explain(error, lines, above, stream)}") from None
    grid = grid.set_axis(grid.index + above + 1)
    is_beyond = grid.iloc[0].isna()  # the header's last cell
    surplus = grid.loc[:, is_beyond].replace(r"^\s*$", None, regex=True).dropna(how="all").index
    frame = _name_columns(table, grid.loc[:, ~is_beyond].fillna(""), likeness, columns)
    refuse_rows(
        table, [(row, f"it has more cells than the header; quote text that holds {separator!r}") for row in surplus]
    )
    return frame


def _decode(table: Path) -> str:
    """Detectors that guess from the letters take short tables for Czech or Chinese, even ones in UTF-8."""
    content = table.read_bytes()
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if content and not str(decoded.original_encoding).startswith("utf"):
        _log.warning('%s is read as Western European text. If its names look wrong, save it as "CSV UTF-8".', table)
    return decoded.unicode_markup or ""


def _find_separator(lines: Sequence[str], columns: Sequence[str]) -> tuple[Likeness, int, str]:
    """How like a header the best line is, the number of lines above it, and the separator that makes it one."""
    top, found = [line[: csv.field_size_limit()] for line in lines[:MOST_TITLE_ROWS]], {}
    for separator in _SEPARATORS:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top]
        found[separator] = find_header(rows, columns)
    best = max(found, key=found.__getitem__)
    return found[best].likeness, found[best].above, best


def _name_columns(table: Path, grid: pd.DataFrame, likeness: Likeness, columns: Sequence[str]) -> pd.DataFrame:
    """Takes the headings from the first row, or makes them up if that row is already an image's."""
    if likeness >= Likeness.SOME_HEADINGS:
        return grid.iloc[1:].set_axis(grid.iloc[0].tolist(), axis="columns")
    if likeness == Likeness.IMAGE_ROW:
        grid = grid.loc[:, grid.ne("").any()]
        is_path = list(map(names_image, grid.iloc[0]))
        if sum(is_path) == 1 and (len(is_path) == 2 or "label" not in columns):
            if grid.index[0] > 1:  # Those above may be a title, other headings, or rows with a misspelled extension.
                _log.warning("%s is read from row %d, the first that names an image's file.", table, grid.index[0])
            return grid.set_axis(["path" if found else "label" for found in is_path], axis="columns")
    start = f"It starts with {','.join(grid.iloc[0])[:80]!r}" if likeness else "It is empty"
    raise UserError(f"{table} has no header row with the column(s) {' and '.join(columns)}. {start}. Add such a row.")


def _explain(error: Exception, lines: Sequence[str], above: int, stream: io.StringIO) -> str:
    """Names the row at which pandas gave up."""
    stopped = len(stream.getvalue()[: stream.tell()].splitlines())
    unclosed = next((number for number, line in enumerate(lines[:stopped], 1) if line.count('"') % 2), None)
    if "field limit" in str(error) and not unclosed:
        return f"Row {above + stopped}: a cell is above the limit of {csv.field_size_limit():,} characters."
    surplus = re.search(r"fields in line (\d+)", str(error))
    if surplus:
        return f"Row {above + int(surplus[1])}: it has more cells than the header."
    return f"Row {above + (unclosed or stopped)}: a quotation mark is not closed, or text follows the closing one."
