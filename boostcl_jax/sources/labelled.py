"""A user's labelled images: from a class folder, from a table, or from memory."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import ImageLike, as_column, as_image
from boostcl_jax.images.sets import ImageSet, as_sequence
from boostcl_jax.sources.folders import TABLE_EXTENSIONS, read_class_folder
from boostcl_jax.sources.memory import is_frame, is_labelled, list_images, list_labels
from boostcl_jax.sources.names import (
    check_near,
    class_name,
    find_compounds,
    near_error,
    near_pairs,
    normalise_name,
    suggest_same,
    undo_spreadsheet,
)
from boostcl_jax.sources.rows import refuse_rows
from boostcl_jax.sources.splits import parse_split
from boostcl_jax.sources.tables import FOUND, describe, read_table, unguarded

if TYPE_CHECKING:
    from pandas import DataFrame, Series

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
        source: A class folder, or a table's file with the columns `path` and `label`.
        same: New names for classes of the source, such as `{"Apple": "apple"}`. Two classes may get one name.
        distinct: Accept names that differ only by case, spaces or Unicode form as different classes, and a table's
            cell that holds several labels as one.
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
        images, labels = _read_labelled_table(path, renames, distinct, known)
    else:
        names, found = read_class_folder(path, meant={*known, *renames})
        _warn_of_unused(renames, names, path)
        images = list(map(Path, found.images))  # type: ignore[arg-type]
        labels = [renames.get(names[label], names[label]) for label in found.labels]
    if not distinct:
        _check_names(labels, known)
    # A Parquet file may hold the images themselves.
    return (sort_by_class if isinstance(images[0], Path) else _number_classes)(images, labels)


def from_memory(
    images: Any,
    labels: Iterable[Any] | None,
    *,
    same: Mapping[Any, Any] | None = None,
    distinct: bool = False,
    known: Collection[str] = (),
) -> tuple[list[str], ImageSet]:
    """Pairs a program's images with their labels, as `read_source` does for a SOURCE.

    No image is decoded, except by a PyTorch dataset, which gives a label only with its image.

    Args:
        images: Paths, encoded bytes, PIL images or RGB arrays, in a list, a generator, a pandas Series or one array; or
            a DataFrame or a dataset of Hugging Face or PyTorch.
        labels: One label of any type for each image. Its text is the class name, and `3.0` is the class `3`. None takes
            those of a DataFrame or a dataset.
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
    renames = parse_same(same)
    if labels is None and is_frame(images):
        listed, texts = _read_labelled_table(images, renames, distinct, known)
        if not distinct:
            _check_names(texts, known)
        return _number_classes(listed, texts)
    found = list_images(images)
    if labels is None and not is_labelled(images):
        raise UserError(
            "These images have no labels. Pass a list of labels too, or a class folder, a table, or a labelled dataset "
            "that has a length and can be indexed."
        )
    pictures = as_sequence(found)
    given = list_labels(images) if labels is None else list(as_column(labels, "labels"))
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
    table: object, rows: "DataFrame", renames: Mapping[str, str], known: Collection[str] = ()
) -> tuple[list[Any], list[str]]:
    """Returns each image of the rows that `read_table` gave once, and its class name after `renames`.

    The rows that `predict` answered with "unknown", and nobody corrected, are left out with a warning.

    Raises:
        UserError: It lists the rows with a missing file, a blank label, or a second label for one image.
    """
    meant = {*known, *renames}
    labels = _read_labels(rows, meant)
    is_unanswered = _find_unanswered(rows, labels, meant)
    rows, labels, unanswered = rows[~is_unanswered], labels[~is_unanswered], int(is_unanswered.sum())
    label_faults = {label: _find_label_fault(label, meant) for label in labels.unique()}
    first: dict[object, tuple[int, Any, str]] = {}
    problems, repeats = [], 0
    for number, cell, image, label in rows.assign(label=labels)[["path", FOUND, "label"]].astype(object).itertuples():
        faults = list(filter(None, [_find_path_fault(cell, image), label_faults[label]]))
        if faults:
            problems.append((number, " and ".join(faults)))
            continue
        label = renames.get(label, label)
        identity = os.path.realpath(image) if isinstance(image, Path) else number
        earlier, _, other = first.setdefault(identity, (number, as_image(image), label))
        repeats += earlier != number
        if other != label:
            problems.append((number, f"{image} is {label!r} here, but {other!r} in row {earlier}"))
    refuse_rows(table, problems)
    if unanswered:
        advice = f"Correct them, or if it is a class, add {suggest_same([('unknown', 'unknown')])}."
        if not first:
            raise UserError(f'Every row of {table} says "unknown". {advice}')
        _log.warning('Left out %d row(s) of %s that say "unknown". %s', unanswered, table, advice)
    if repeats:
        _log.warning("Left out %d row(s) of %s that repeat an earlier one.", repeats, table)
    return [image for _, image, _ in first.values()], [label for _, _, label in first.values()]


def sort_by_class(paths: Sequence[Path], labels: Sequence[str]) -> tuple[list[str], ImageSet]:
    """Returns the sorted names among `labels`, and the paths in the order in which a class folder lists them."""
    order = sorted(range(len(paths)), key=lambda row: (labels[row], normalise_name(str(paths[row])).split(os.sep)))
    return _number_classes([paths[row] for row in order], [labels[row] for row in order])


def _number_classes(images: Sequence[ImageLike], labels: Sequence[str]) -> tuple[list[str], ImageSet]:
    index = {name: label for label, name in enumerate(sorted(set(labels)))}
    return list(index), ImageSet(images, np.array([index[name] for name in labels]))


def _read_labelled_table(
    table: "Path | DataFrame", renames: Mapping[str, str], distinct: bool, known: Collection[str]
) -> tuple[list[Any], list[str]]:
    rows, name, meant = read_table(table), describe(table), {*known, *renames}
    given = _read_labels(rows, meant)
    _check_one_split(name, rows)
    _warn_of_added_columns(name, rows)
    _warn_of_unused(renames, given.unique().tolist(), name)
    images, labels = label_rows(name, rows, renames, known)
    if not distinct:
        compounds = given[given.isin(find_compounds(given.unique().tolist(), meant))]
        problems = [(number, f"{label!r} is several labels") for number, label in compounds.items()]
        advice = "Give each image one label or, if these are classes, add --distinct (in Python, distinct=True)."
        refuse_rows(name, problems, advice)
        rewritten = near_pairs(labels, known, key=undo_spreadsheet)
        if rewritten:
            raise near_error(rewritten, "look like one name that a spreadsheet rewrote")
    return images, labels


def _read_labels(rows: "DataFrame", meant: Collection[str]) -> "Series":
    return rows["label"].map({cell: _read_label(cell, meant) for cell in rows["label"].unique()})


def _read_label(cell: str, meant: Collection[str]) -> str:
    """Strips spaces, and the apostrophe that keeps a cell from being a formula, unless a `meant` name has them."""
    cell = normalise_name(cell)
    for spelling in (cell, unguarded(cell)):
        if spelling in meant:
            return spelling
    return unguarded(cell.strip())


def _find_unanswered(rows: "DataFrame", labels: "Series", meant: Collection[str]) -> "Series":
    """Tells `predict`'s answer "unknown" from a class of that name."""
    says_unknown = labels.eq("unknown") & ("confidence" in rows or "unknown" in rows)
    if "unknown" not in meant:
        return says_unknown
    return says_unknown & ("unknown" in rows and ~rows["unknown"].str.strip().str.lower().isin(_FALSE))


def _find_path_fault(cell: str, image: Any) -> str | None:
    if not cell.strip():
        return "the path is blank"
    return f"there is no file {image}" if isinstance(image, Path) and not os.path.isfile(image) else None


def _find_label_fault(label: str, meant: Collection[str]) -> str | None:
    if not label.strip():
        return "the label is blank"
    if label in _SPREADSHEET_ERRORS:
        return f"the label is a spreadsheet's error, {label}"
    if _COLLECTION.fullmatch(label) and label not in meant:
        return f"the label is a list or a record, not the name of one class: {label:.80}"
    return None


def _check_names(labels: Iterable[str], known: Collection[str]) -> None:
    names = set(labels)
    check_near(names, known)
    if pairs := near_pairs(names - set(known)):
        raise near_error(pairs, "differ only by case, spaces or Unicode form")


def _check_one_split(table: str, rows: "DataFrame") -> None:
    parsed = map(parse_split, rows["split"].unique() if "split" in rows else ())
    splits = sorted({split for split, _ in filter(None, parsed)})
    if len(splits) > 1:
        raise UserError(
            f"{table} holds the splits {' and '.join(splits)}. Save each split's rows as a table of its own, and pass "
            "one to learn and another to evaluate. To use all rows, remove the column of splits."
        )


def _warn_of_added_columns(table: str, rows: "DataFrame") -> None:
    """A person who corrects what `predict` wrote may type beside its labels, instead of over them."""
    if "confidence" in rows:
        others = [heading for heading in rows.columns if heading != FOUND and not _PREDICTED_COLUMNS.fullmatch(heading)]
        added = ", ".join(repr(heading) for heading in sorted(others) if rows[heading].str.strip().ne("").any())
        if added:
            advice = "If they hold corrections, move those into the column label."
            _log.warning("The column(s) %s of %s are not read. %s", added, table, advice)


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
