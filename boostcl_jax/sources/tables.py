"""Read the cells of a CSV or TSV file of images, as spreadsheets and labelling tools save it."""

import csv
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from boostcl_jax.errors import UserError

_SEPARATORS = ",;\t|"
_OTHER_HEADINGS = {
    "path": {"filepath", "filename", "file", "image", "imagepath", "imagefile", "imagename", "img", "imgpath"},
    "label": {"labels", "labelname", "class", "classname", "category", "choice"},
    "split": {"set", "subset"},
}
_MENDS = {
    "path": "Give that name to the column of the images' files, with their folders and extensions.",
    "label": "Give that name to one column of class names. A column of ones and zeros for each class is not read.",
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PROBLEMS_SHOWN = 20

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    """One row of a table that is not blank."""

    number: int  # as a spreadsheet counts, from 1 at the top of the file
    cells: dict[str, str]  # by heading, in lower case and without spaces or punctuation
    image: Path  # the file that the `path` cell names, which may not exist


def read_rows(table: Path, columns: Sequence[str] = ("path", "label")) -> list[Row]:
    """Reads the rows below the first line that has all of `columns`, and finds each one's image.

    Paths count from the table's folder, or from the working directory if more of them are found from there, as those
    that `predict` wrote may be.

    Raises:
        UserError: The file is no such table, or has no rows.
    """
    records = list(_records(table, columns))
    if not records:
        raise UserError(f"{table} has no rows below its header. Add one for each image.")
    images = [_find(table.parent, cells["path"]) for _, cells in records]
    if not all(map(os.path.isfile, images)):
        from_here = [_find(Path(), cells["path"]) for _, cells in records]
        if sum(map(os.path.isfile, from_here)) > sum(map(os.path.isfile, images)):
            _log.warning("The paths in %s are read from the working directory, not from its own folder.", table)
            images = from_here
    return [Row(number, cells, image) for (number, cells), image in zip(records, images, strict=True)]


def guarded(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def unguarded(text: str) -> str:
    """Takes off the apostrophe that `guarded` put on."""
    return text[1:] if guarded(text[1:]) == text and text else text


def refuse_rows(table: Path, problems: Sequence[tuple[int, str]]) -> None:
    """Raises one UserError for all `problems`, which are row numbers with what is wrong there, if there is any."""
    if problems:
        lines = [f"Row {number}: {problem}." for number, problem in sorted(problems)]
        if rest := lines[_PROBLEMS_SHOWN:]:
            lines[_PROBLEMS_SHOWN:] = [f"... and {len(rest)} more."]
        raise UserError("\n  ".join([f"{table} cannot be used. Mend or remove these rows.", *lines]))


def _records(table: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    lines = _lines(table)
    number, separator, headings = _header(table, lines, columns)
    problems = []
    try:
        for cells in csv.reader(lines[number:], delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            if any(cell.strip() for cell in cells[len(headings) :]):
                problems.append((number, f"it has more cells than the header; quote text that holds {separator!r}"))
            elif any(cell.strip() for cell in cells) and _headings(cells) != headings:  # Joined files repeat it.
                yield number, dict(zip(headings, cells + [""] * len(headings), strict=False))
    except csv.Error:
        problems.append((number + 1, "a quotation mark is not closed, or text follows the closing one"))
    refuse_rows(table, problems)


def _lines(table: Path) -> list[str]:
    try:
        with table.open(encoding="utf-8-sig", newline="") as stream:
            return list(stream)
    except UnicodeDecodeError:
        raise UserError(f'{table} is not UTF-8 text. Pass a class folder, or a table saved as "CSV UTF-8".') from None
    except OSError as error:
        raise UserError(f"Cannot read {table}: {error.strerror}.") from None


def _header(table: Path, lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's row number, the separator that makes it one, and its headings."""
    partial = None
    for number, line in enumerate(lines, start=1):
        line = line[: csv.field_size_limit()]
        split = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        separator = max(split, key=lambda mark: len(set(columns) & set(_headings(split[mark]))))
        headings = _headings(split[separator])
        if set(columns) <= set(headings):
            for column in columns:
                rivals = [cell for cell, heading in zip(split[separator], headings, strict=True) if heading == column]
                if len(rivals) > 1:
                    raise UserError(
                        f"Row {number} of {table} has several columns that may be the {column}: "
                        f"{', '.join(map(repr, rivals))}. Name just one of them {column}."
                    )
            return number, separator, headings
        if not partial and len(headings) > 1 and set(columns) & set(headings):
            lacking = next(column for column in columns if column not in headings)
            partial = f"The header of {table}, {line.strip()[:80]!r}, has no column {lacking}. {_MENDS[lacking]}"
    if partial:
        raise UserError(partial)
    start = next((f"It starts with {line.strip()[:80]!r}" for line in lines if line.strip()), "It is empty")
    raise UserError(f"{table} has no header row with the column(s) {' and '.join(columns)}. {start}. Add such a row.")


def _headings(cells: Sequence[str]) -> list[str]:
    """The cells as headings. Another tool's word for one of our columns stands for it, unless ours is there too."""
    plain = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    ours = {other: column for column, others in _OTHER_HEADINGS.items() if column not in plain for other in others}
    return [ours.get(heading, heading) for heading in plain]


def _find(folder: Path, cell: str) -> Path:
    """The file that a cell names: as it is written, or else as it would be on this system."""
    if os.path.isfile(folder / cell):
        return folder / cell
    tidy = os.path.expanduser(unguarded(cell.strip()).replace("\\", "/"))
    spellings = (
        folder / text for text in (tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy))
    )
    return next(filter(os.path.isfile, spellings), folder / tidy)
