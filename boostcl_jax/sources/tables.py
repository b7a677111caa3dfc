"""A table of images as a DataFrame, whatever file it came from, with each row's label and image found."""

from __future__ import annotations

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.sources.folders import walk_images
from boostcl_jax.sources.headings import HEADINGS, LAST_RESORTS, names_image, read_headings
from boostcl_jax.sources.names import class_name, normalise_name
from boostcl_jax.sources.rows import refuse_rows

if TYPE_CHECKING:  # A command that reads no table must not wait for pandas.
    from pandas import DataFrame, Series

FOUND = "found_image"
"""The column of each row's image: a file, which may not exist, or an image in memory. No heading can have this name."""

_MENDS = {
    "path": "Give that name to the column of the images' files.",
    "label": "Give that name to one column of class names, or give each class a column of ones and zeros.",
}
_IN_MEMORY = "<an image>"  # the text of a cell that holds the image itself
_NO_CLASSES = ("", "path", "split", "unnamed0", "index")
_ONES, _ZEROS = ("1", "true"), ("", "0", "false")
_ITEMS_SHOWN = 10  # of a cell that is a list, which may be a whole embedding
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_log = logging.getLogger(__name__)


def read_table(table: Path | DataFrame, columns: Sequence[str] = ("path", "label")) -> DataFrame:
    """Returns the rows that are not blank, as text under the headings of `read_headings`, and each one's `FOUND`.

    Paths count from the table's folder, or from the working directory if more of them are found from there, as those
    that `predict` wrote may be. A file's rows are numbered as a spreadsheet numbers them, and a DataFrame's from 0.

    Raises:
        UserError: The table lacks one of `columns`, has no rows, or has rows that cannot be made out.
    """
    if isinstance(table, Path):
        from boostcl_jax.sources.sheets import read_sheet

        given, folder = read_sheet(table, columns), table.parent
    else:
        given, folder = table.reset_index(drop=True), Path()
    name, titles = describe(table), [str(title).strip() for title in given.columns]
    given = given.set_axis(range(len(titles)), axis="columns")
    cells = given if given.empty else _drop_other_rows(given.apply(_to_text), titles)
    if cells.empty:
        raise UserError(f"{name} has no rows below its header. Add one for each image.")
    headings = _choose_columns(name, cells, titles, columns)
    frame = cells.set_axis(headings, axis="columns")
    frame = frame.loc[:, ~frame.columns.duplicated(keep="last")].copy()
    if "label" in columns and "label" not in headings:
        frame["label"] = _read_one_hot(name, cells, titles, headings)
    images = given.loc[cells.index, headings.index("path")]
    in_memory = frame["path"].eq(_IN_MEMORY)
    frame[FOUND] = images.astype(object)
    frame.loc[~in_memory, FOUND] = _find_files(name, folder, frame["path"][~in_memory])
    return frame


def describe(table: Path | DataFrame) -> str:
    """Returns what a message calls a table."""
    return str(table) if isinstance(table, Path) else "The table"


def guarded(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def unguarded(text: str) -> str:
    """Takes off the apostrophe that `guarded` put on."""
    return text[1:] if guarded(text[1:]) == text and text else text


def _to_text(column: Series) -> Series:
    return column.fillna("") if column.dtype == "str" else column.astype(object).map(_cell_to_text).astype(str)


def _cell_to_text(cell: Any) -> str:
    if isinstance(cell, str | os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, dict) and "bytes" in cell:  # as Hugging Face stores an image
        return cell["path"] if cell["bytes"] is None else _IN_MEMORY
    axes = getattr(cell, "ndim", 0)
    if isinstance(cell, bytes | Image.Image) or axes > 1:
        return _IN_MEMORY
    if isinstance(cell, list) or axes:
        return class_name(cell[0]) if len(cell) == 1 else str(list(map(class_name, cell[:_ITEMS_SHOWN])) or "")
    return class_name(cell)


def _drop_other_rows(cells: DataFrame, titles: Sequence[str]) -> DataFrame:
    """Leaves out blank rows and those that repeat the header, as joined files do."""
    cells = cells[cells.apply(lambda column: column.str.strip().ne("")).any(axis="columns")]
    words = cells.apply(lambda column: column.str.lower().str.replace("[^a-z]", "", regex=True))
    suspects, headings = cells[words.isin(HEADINGS).any(axis="columns")], read_headings(titles)
    return cells.drop([number for number, *row in suspects.itertuples() if read_headings(row) == headings])


def _choose_columns(name: str, cells: DataFrame, titles: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Each column's heading, with just one `path` and at most one `label`."""
    headings = read_headings(titles)
    for column in columns:
        rivals = [at for at, heading in enumerate(headings) if heading == column]
        if not rivals and column == "path":
            rivals = [at for at, cell in enumerate(cells.iloc[0]) if names_image(cell) or cell == _IN_MEMORY]
        if not rivals:
            rivals = [headings.index(other) for other in LAST_RESORTS[column] if other in headings][:1]
        if len(rivals) > 1:
            listed = ", ".join(repr(titles[at]) for at in rivals)
            raise UserError(f"{name} has several columns that may be the {column}: {listed}. Name just one {column}.")
        if rivals:
            headings[rivals[0]] = column
    if "path" not in headings:
        raise _lacking_error(name, titles, "path")
    return headings


def _read_one_hot(name: str, cells: DataFrame, titles: Sequence[str], headings: Sequence[str]) -> Series:
    """Each row's class, from a column of ones and zeros for each class."""
    marks = cells.apply(lambda column: column.str.strip().str.lower().str.replace(r"[.,]0+$", "", regex=True))
    is_binary = marks.isin([*_ONES, *_ZEROS]).all()
    classes = [at for at, heading in enumerate(headings) if is_binary[at] and heading not in _NO_CLASSES]
    if len(classes) < 2:
        raise _lacking_error(name, titles, "label")
    ones = marks[classes].isin(_ONES)
    counts = ones.sum(axis="columns")
    problems = [(number, f"it has a 1 under {count} classes") for number, count in counts[counts != 1].items()]
    refuse_rows(name, problems, "In columns of ones and zeros, each row needs just one 1: an image has one label.")
    return ones.idxmax(axis="columns").map(titles.__getitem__)


def _lacking_error(name: str, titles: Sequence[str], column: str) -> UserError:
    return UserError(f"{name} has the header {','.join(titles)[:80]!r}, with no column {column}. {_MENDS[column]}")


def _find_files(name: str, folder: Path, cells: Series) -> list[Path]:
    texts = cells.tolist()
    files = [_find_file(folder, text) for text in texts]
    if None in files:
        from_here = [_find_file(Path(), text) for text in texts]
        if from_here.count(None) < files.count(None):
            _log.warning("The paths in %s are read from the working directory, not from its own folder.", name)
            folder, files = Path(), from_here
    lost = {row: _tidy(text) for row, text in enumerate(texts) if files[row] is None}
    ids = {row: text for row, text in lost.items() if text and not ("/" in text and names_image(text))}
    by_id, problems = _index_images(folder) if ids else {}, []
    for row, text in ids.items():
        ending = f"/{normalise_name(text).casefold()}"
        named = by_id.get(ending.rpartition("/")[2], [])
        matches = [file for spelling, file in named if spelling.endswith(ending)]
        files[row] = matches[0] if matches else None
        if len(matches) > 1:
            problems.append((cells.index[row], f"{text!r} may be {abridge(matches)}"))
    refuse_rows(name, problems, "Give these rows' files with their folders and extensions.")
    return [file or folder / lost[row] for row, file in enumerate(files)]


def _find_file(folder: Path, cell: str) -> Path | None:
    """The file that a cell names: as it is written, or else as it would be on this system."""
    written = folder / cell
    if os.path.isfile(written):
        return written
    tidy = _tidy(cell)
    # Our own tables escape the bytes of a name that is not UTF-8.
    unescaped = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda byte: chr(int(byte[1], 16)), cell)
    spellings = dict.fromkeys([unescaped, tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy)])
    return next(filter(os.path.isfile, (folder / text for text in spellings if text != cell)), None)


def _tidy(cell: str) -> str:
    return os.path.expanduser(unguarded(cell.strip()).replace("\\", "/"))


def _index_images(folder: Path) -> dict[str, list[tuple[str, Path]]]:
    """The images below a folder by their names, with and without extension, each beside its path in that spelling."""
    index = defaultdict(list)
    for file in walk_images(folder, skipped=[]):
        whole = f"/{normalise_name(file.as_posix()).casefold()}"
        for spelling in {whole, os.path.splitext(whole)[0]}:
            index[spelling.rpartition("/")[2]].append((spelling, file))
    return index
