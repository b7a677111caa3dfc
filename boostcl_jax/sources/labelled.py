"""A user's labelled images: from a class folder, from a table, or from memory."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import ImageLike, as_column, iterate_images
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.sources.folders import TABLE_EXTENSIONS, read_class_folder
from boostcl_jax.sources.names import check_near, near_error, near_pairs, normalise_name, suggest_same, undo_spreadsheet
from boostcl_jax.sources.splits import parse_split
from boostcl_jax.sources.tables import Row, read_rows, refuse_rows, unguarded

_SPREADSHEET_ERRORS = frozenset({"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"})
_FALSE = frozenset({"", "0", "false", "falsch", "faux", "falso"})  # Spreadsheets save it in their own language.
_COLLECTION = re.compile(r"""[\[{]\s*["'{].*[\]}]""")  # as labelling tools save several choices, or boxes
_PREDICTED_COLUMNS = re.compile(r"path|unknown|(label|confidence)\d*")

_log = logging.getLogger(__name__)


def read_source(
    source: str | os.PathLike,
    *,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    known: Collection[str] = (),
) -> tuple[list[str], ImageSet]:
    """Lists the images of a SOURCE with their classes. No image is opened.

    Args:
        source: A class folder, or a CSV or TSV table with the columns `path` and `label`.
        same: New names for classes of the source, such as `{"Apple": "apple"}`. Two classes may get one name.
        distinct: Accept names that differ only by case, spaces or Unicode form as different classes.
        known: The classes of the model that the images are for. They are taken as they stand, and the source's other
            names are checked against them as `check_near` does.

    Returns:
        The sorted class names, and the images' paths with labels that index the names. The images are in the order of
        their classes and then of their paths, so a table gives what a folder of the same files gives.

    Raises:
        UserError: The layout, a row or a name is wrong or ambiguous.
    """
    path, renames = Path(os.path.expanduser(source)), parse_same(same)
    if os.path.isfile(path) or (path.suffix.lower() in TABLE_EXTENSIONS and not os.path.isdir(path)):
        rows = read_rows(path)
        _check_one_split(path, rows)
        _warn_of_added_columns(path, rows)
        _warn_of_unused(renames, {_read_label(row, {*known, *renames}) for row in rows}, path)
        images, labels = label_rows(path, rows, renames, known)
        rewritten = [] if distinct else near_pairs(labels, known, key=undo_spreadsheet)
        if rewritten:
            raise near_error(rewritten, "look like one name that a spreadsheet rewrote")
    else:
        names, found = read_class_folder(path, meant={*known, *renames})
        _warn_of_unused(renames, names, path)
        images = list(map(Path, found.images))  # type: ignore[arg-type]
        labels = [renames.get(names[label], names[label]) for label in found.labels]
    if not distinct:
        _check_names(labels, known)
    return sort_by_class(images, labels)


def from_memory(
    images: Iterable[ImageLike],
    labels: Iterable[Any],
    *,
    same: Mapping[Any, Any] | None = None,
    distinct: bool = False,
    known: Collection[str] = (),
) -> tuple[list[str], ImageSet]:
    """Pairs a program's images with their labels, as `read_source` does for a SOURCE. No image is decoded.

    Args:
        images: Paths, encoded bytes, PIL images or uint8 arrays, in a list, a generator or a pandas Series; or one
            array of n x height x width x channels.
        labels: One label of any type for each image. Its text is the class name, and `3.0` is the class `3`.
        same: As for `read_source`.
        distinct: As for `read_source`.
        known: As for `read_source`.

    Returns:
        The sorted class names, and the images in the order given, with labels that index the names.

    Raises:
        UserError: The counts differ, a label is missing or blank, or two names are nearly the same.
    """
    for what, values in {"images": images, "labels": labels}.items():
        if isinstance(values, Set):
            raise UserError(f"Pass the {what} as a list. A set has no order by which to pair images and labels.")
    pictures, given, renames = list(iterate_images(images)), list(as_column(labels, "labels")), parse_same(same)
    if len(given) != len(pictures):
        raise UserError(f"There are {len(pictures)} image(s) and {len(given)} label(s). Pass one label for each image.")
    if not pictures:
        raise UserError("There are no images. Pass at least one, with its label.")
    texts = [class_name(label) for label in given]
    if blank := [position for position, text in enumerate(texts) if not text.strip()]:
        raise UserError(
            f"{len(blank)} label(s) are missing or blank, the first at position {blank[0]}: {given[blank[0]]!r}. "
            "Label those images, or leave them out."
        )
    _warn_of_unused(renames, set(texts), "these images")
    texts = [renames.get(text, text) for text in texts]
    if not distinct:
        _check_names(texts, known)
    return _number_classes(pictures, texts)


def label_rows(
    table: Path, rows: Sequence[Row], renames: Mapping[str, str], known: Collection[str] = ()
) -> tuple[list[Path], list[str]]:
    """Returns each image of a table's rows once, and its class name after `renames`.

    The rows that `predict` answered with "unknown", and nobody corrected, are left out with a warning.

    Raises:
        UserError: It lists the rows with a missing file, a blank label, or a second label for one image.
    """
    meant = {*known, *renames}
    first: dict[str, tuple[Row, str]] = {}
    problems, unanswered, repeats = [], 0, 0
    for row in rows:
        label = _read_label(row, meant)
        if _is_unanswered(label, row, meant):
            unanswered += 1
        elif faults := _find_faults(row, label, meant):
            problems.append((row.number, " and ".join(faults)))
        else:
            label = renames.get(label, label)
            earlier, other = first.setdefault(os.path.realpath(row.image), (row, label))
            repeats += earlier is not row
            if other != label:
                problems.append((row.number, f"{row.image} is {label!r} here, but {other!r} in row {earlier.number}"))
    refuse_rows(table, problems)
    if unanswered:
        advice = f"Correct them, or if it is a class, add {suggest_same([('unknown', 'unknown')])}."
        if not first:
            raise UserError(f'Every row of {table} says "unknown". {advice}')
        _log.warning('Left out %d row(s) of %s that say "unknown". %s', unanswered, table, advice)
    if repeats:
        _log.warning("Left out %d row(s) of %s that repeat an earlier one.", repeats, table)
    return [row.image for row, _ in first.values()], [label for _, label in first.values()]


def sort_by_class(paths: Sequence[Path], labels: Sequence[str]) -> tuple[list[str], ImageSet]:
    """Returns the sorted names among `labels`, and the paths in the order in which a class folder lists them."""
    order = sorted(range(len(paths)), key=lambda row: (labels[row], normalise_name(str(paths[row])).split(os.sep)))
    return _number_classes([paths[row] for row in order], [labels[row] for row in order])


def _number_classes(images: Sequence[ImageLike], labels: Sequence[str]) -> tuple[list[str], ImageSet]:
    index = {name: label for label, name in enumerate(sorted(set(labels)))}
    return list(index), ImageSet(images, np.array([index[name] for name in labels]))


def _read_label(row: Row, meant: Collection[str]) -> str:
    """Strips spaces, and the apostrophe that keeps a cell from being a formula, unless a `meant` name has them."""
    cell = normalise_name(row.cells["label"])
    for spelling in (cell, unguarded(cell)):
        if spelling in meant:
            return spelling
    return unguarded(cell.strip())


def _is_unanswered(label: str, row: Row, meant: Collection[str]) -> bool:
    """Tells `predict`'s answer "unknown" from a class of that name."""
    if label != "unknown" or not {"confidence", "unknown"} & row.cells.keys():
        return False
    return "unknown" not in meant or row.cells.get("unknown", "").strip().lower() not in _FALSE


def _find_faults(row: Row, label: str, meant: Collection[str]) -> list[str]:
    faults = []
    if not row.cells["path"].strip():
        faults.append("the path is blank")
    elif not os.path.isfile(row.image):
        faults.append(f"there is no file {row.image}")
    if not label.strip():
        faults.append("the label is blank")
    elif label in _SPREADSHEET_ERRORS:
        faults.append(f"the label is a spreadsheet's error, {label}")
    elif _COLLECTION.fullmatch(label) and label not in meant:
        faults.append(f"the label is a list or a record, not the name of one class: {label:.80}")
    return faults


def _check_names(labels: Iterable[str], known: Collection[str]) -> None:
    names = set(labels)
    check_near(names, known)
    if pairs := near_pairs(names - set(known)):
        raise near_error(pairs, "differ only by case, spaces or Unicode form")


def _check_one_split(table: Path, rows: Sequence[Row]) -> None:
    parsed = (parse_split(row.cells.get("split", "")) for row in rows)
    splits = sorted({split for split, _ in filter(None, parsed)})
    if len(splits) > 1:
        raise UserError(
            f"{table} holds the splits {' and '.join(splits)}. Save each split's rows as a table of its own, and pass "
            "one to learn and another to evaluate. To use all rows, remove the column of splits."
        )


def _warn_of_added_columns(table: Path, rows: Sequence[Row]) -> None:
    """A person who corrects what `predict` wrote may type beside its labels, instead of over them."""
    if "confidence" in rows[0].cells:
        filled = {heading for row in rows for heading, cell in row.cells.items() if cell.strip()}
        if added := sorted(heading for heading in filled if not _PREDICTED_COLUMNS.fullmatch(heading)):
            _log.warning(
                "The as_column(s) %s of %s are not read. If they hold corrections, move those into the column label.",
                ", ".join(map(repr, added)),
                table,
            )


def _warn_of_unused(renames: Mapping[str, str], names: Collection[str], source: object) -> None:
    """It is no error, because one `same` serves both the images to learn and those to check on."""
    if unused := [name for name in renames if name not in names]:
        _log.warning("--same does not apply to %s: no class is named %s.", source, " or ".join(map(repr, unused)))


def parse_same(same: Mapping[Any, Any] | None) -> dict[str, str]:
    """Returns a user's `same` as a dict from each given class name to the one meant."""
    if same is not None and not isinstance(same, Mapping):
        raise UserError(f'same is {same!r}. Pass a dict from the names given to those meant: {{"Apple": "apple"}}.')
    renames = {class_name(name): class_name(other) for name, other in (same or {}).items()}
    if blank := [name for name, other in renames.items() if not other.strip()]:
        raise UserError(f"The class {blank[0]!r} cannot be given a blank name. Say which class it is the same as.")
    return renames


def class_name(label: Any) -> str:
    """Returns a label's text, which is empty for a missing value such as None or NaN."""
    if isinstance(label, list) or hasattr(label, "__array__"):
        values = np.asarray(label).ravel()
        if len(values) != 1:
            raise UserError(f"A label holds {len(values)} values. Pass one class for each image, not a one-hot row.")
        label = values[0]
    try:
        if label is None or label != label:
            return ""
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return ""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)  # One gap turns a pandas column of integers into floats.
    return normalise_name(os.fsdecode(label) if isinstance(label, bytes) else str(label))
