"""Images for a person to look at: as a table that `learn` reads, or as one HTML page that works offline."""

import base64
import csv
import hashlib
import io
import json
import os
import string
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode
from boostcl_jax.images.reading import Reading
from boostcl_jax.images.threads import map_ahead
from boostcl_jax.runtime.filesystems import draft_of, make_absolute
from boostcl_jax.sources.tables import guarded

THUMBNAIL_SIDE = 224  # pixels; about 10 kB an image


class Card(NamedTuple):
    """One image to review."""

    path: str
    guess: str  # the model's, or blank
    confidence: float | None
    label: str = ""  # the one that it came with, if any


def check_target(
    file: str | os.PathLike[str] | None, flag: str, images: Iterable[Any] = (), sources: Iterable[Any] = ()
) -> None:
    """Refuses at once a file that cannot be written or is one of the `sources`, and images that have no paths."""
    if file is None:
        return
    path = Path(file).expanduser()
    if path.suffix.lower() not in (".csv", ".html") or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"{flag} takes a .csv or an .html file in a folder that exists, not {file}.")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write to {path.parent}. Give {flag} a file in another folder.")
    read = (Path(one).expanduser() for one in sources if isinstance(one, str | os.PathLike))
    if path.exists() and any(one.exists() and one.samefile(path) for one in read):
        raise UserError(f"{flag} would overwrite {file}, the table that is being read. Name another file.")
    if not all(isinstance(image, str | os.PathLike) for image in images):
        raise UserError(f"{flag} lists images by their paths, and some of these are in memory. Pass files.")


def write(
    file: str | os.PathLike[str], title: str, cards: Sequence[Card], classes: Sequence[str], reading: Reading
) -> None:
    """Writes a table or the review page, as the file's extension says. Paths become absolute, so that it may be moved.

    Args:
        file: Where to write.
        title: The page's heading.
        cards: The images.
        classes: The names that the page offers.
        reading: How the model sees an image's samples, which is how the page shows them.
    """
    target, cards = Path(file).expanduser(), [card._replace(path=make_absolute(card.path)) for card in cards]
    with draft_of(target) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        if target.suffix.lower() == ".html":
            stream.write(_build_page(title, f"{target.stem}-labels.csv", cards, classes, reading))
        elif any(card.label for card in cards):
            write_table(stream, [card._asdict() for card in cards], ["path", "label", "guess"])
        else:
            rows = [card._replace(label=card.guess)._asdict() for card in cards]
            write_table(stream, rows, ["path", "label", "confidence"])


def write_table(stream: TextIO, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Writes some columns of the rows as CSV, in which no text can become a spreadsheet's formula."""
    stream.write(",".join(columns) + "\n")
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(guarded(row[name]) if isinstance(row[name], str) else row[name] for name in columns)


def _build_page(title: str, saved_as: str, cards: Sequence[Card], classes: Sequence[str], reading: Reading) -> str:
    thumbnails = map_ahead(lambda card: _make_thumbnail(card.path, reading), cards, ahead=8)
    shown = [card._asdict() | {"thumbnail": thumbnail} for card, thumbnail in zip(cards, thumbnails, strict=True)]
    content = json.dumps({"title": title, "savedAs": saved_as, "classes": list(classes), "cards": shown})
    folder = resources.files(__package__)
    html, style, script = ((folder / f"review.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    return string.Template(
        html
    ).substitute(
        style=style,
        script=script,
        content=content.replace("<", "\\u003c"),  # so that no name can end the element that holds it
        key=hashlib.sha256(content.encode()).hexdigest()[:16],  # under which the browser keeps this page's work
    )


def _make_thumbnail(path: str, reading: Reading) -> str:
    image, jpeg = decode(path, THUMBNAIL_SIDE, reading), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(jpeg, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
