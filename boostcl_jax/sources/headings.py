"""Tell a table's header from its title and its rows, and its columns by the words that other tools use for them."""

import enum
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from boostcl_jax.sources.folders import IMAGE_EXTENSIONS

_OTHER_HEADINGS = {
    "path": {"filepath", "filename", "file", "image", "imagepath", "imagefile", "imagename", "img", "imgpath"},
    "label": {"labels", "labelname", "class", "classname", "category", "choice"},
    "split": {"set", "subset"},
}
LAST_RESORTS = {
    "path": ("imageid", "imgid", "fileid", "idcode", "id", "name"),
    "label": ("species", "breed", "diagnosis", "target", "tags"),
}
"""Headings that stand for a column only in a table that has no better one, the likeliest first."""

HEADINGS = {word for column in LAST_RESORTS for word in (column, *_OTHER_HEADINGS[column], *LAST_RESORTS[column])}
"""Every word for the column of paths or of labels."""


class Likeness(enum.IntEnum):
    """How like a header a row is."""

    BLANK = 0
    TEXT = 1
    IMAGE_ROW = 2  # the first row of a list that has no header
    SOME_HEADINGS = 3
    ALL_HEADINGS = 4


class Header(NamedTuple):
    """A row that may be the header. The likelier of two is the greater."""

    likeness: Likeness
    width: int  # its filled cells, where it has only some headings; a title has few
    position: int  # 0 for the top row, and negative below
    cells: int

    @property
    def above(self) -> int:
        """The number of rows above it."""
        return -self.position


def find_header(rows: Sequence[Sequence[str]], columns: Sequence[str]) -> Header:
    """Returns the first row that has all of `columns`, or else the one that is most like a header."""
    best = Header(Likeness.BLANK, 0, 0, 0)
    for above, cells in enumerate(rows):
        headings, filled = set(read_headings(cells)), sum(bool(cell.strip()) for cell in cells)
        if set(columns) <= headings:
            return Header(Likeness.ALL_HEADINGS, 0, -above, len(cells))
        if any(map(names_image, cells)):
            likeness = Likeness.IMAGE_ROW
        elif filled > 1 and headings & HEADINGS:
            likeness = Likeness.SOME_HEADINGS
        else:
            likeness = Likeness.TEXT if filled else Likeness.BLANK
        width = filled if likeness == Likeness.SOME_HEADINGS else 0
        best = max(best, Header(likeness, width, -above, len(cells)))
    return best


def read_headings(cells: Sequence[object]) -> list[str]:
    """Returns the cells in lower case, without spaces or punctuation.

    Another tool's word for one of our columns becomes ours, unless ours is there too.
    """
    plain = [re.sub(r"[\W_]", "", str(cell)).casefold() for cell in cells]
    ours = {other: column for column, others in _OTHER_HEADINGS.items() if column not in plain for other in others}
    return [ours.get(heading, heading) for heading in plain]


def names_image(cell: str) -> bool:
    """Says whether a cell ends in an image's extension."""
    return os.path.splitext(cell.strip())[1].lower() in IMAGE_EXTENSIONS
