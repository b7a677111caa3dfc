"""A user's own benchmark: a folder with a SOURCE for each split, or one table with a column of splits."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.images.sets import Dataset, ImageSet
from boostcl_jax.sources.folders import find_tables, is_table, list_class_folders, list_entries, read_class_folder
from boostcl_jax.sources.labelled import label_rows, sort_by_class
from boostcl_jax.sources.names import find_compounds, fold_name, format_pairs, near_pairs, undo_spreadsheet
from boostcl_jax.sources.rows import refuse_rows
from boostcl_jax.sources.splits import Split, find_splits, parse_split
from boostcl_jax.sources.tables import FOUND, read_table

if TYPE_CHECKING:
    from pandas import DataFrame

_Labelled = tuple[list[str], ImageSet]
_LAYOUT = "It needs train/CLASS/IMAGE and test/CLASS/IMAGE, or the tables train.csv and test.csv."
_OR_VALIDATION = "Or set data.validation, to test on a share of the training images."

_log = logging.getLogger(__name__)


def read_own(source: Path, *, with_test: bool) -> Dataset:
    """Reads a folder of splits, or a table with the columns `path`, `label` and `split`.

    Args:
        source: The folder or table.
        with_test: Read the test split too. A validation split stands in for a missing one. It may lack classes of the
            training split, but may have no others.
    """
    read = _read_table if is_table(source) else _read_folder
    (names, train), held_out = read(source, with_test)
    if pairs := sorted({*near_pairs(names), *near_pairs(names, key=undo_spreadsheet)}):
        listed = format_pairs(pairs)
        _log.warning(
            "These stay different classes of %s: %s. If a pair is one class, give it one name.", source, listed
        )
    compounds = find_compounds(names, ())
    if compounds:
        _log.warning("These classes of %s may each be several labels: %s.", source, abridge(compounds))
    if len(names) == 1:
        _log.warning("%s has just one class, %r. If that folder holds the classes, move them up.", source, names[0])
    if held_out is None:
        return Dataset(names, train, train.subset([]))
    test_names, test = held_out
    if unknown := sorted(set(test_names) - set(names)):
        near = "".join(f", where train/ has {name!r}" for name in names if fold_name(name) == fold_name(unknown[0]))
        raise UserError(
            f"{source} has {len(unknown)} class(es) in test/ that train/ lacks, such as {unknown[0]!r}{near}. "
            "Name each class the same in both."
        )
    if untested := sorted(set(names) - set(test_names)):
        _log.warning("%d class(es) of %s have no test images, such as %r.", len(untested), source, untested[0])
    labels = np.array([names.index(name) for name in test_names])[test.labels]
    return Dataset(names, train, ImageSet(test.images, labels))


def drop_empty_files(images: ImageSet) -> ImageSet:
    """Leaves out the image files of no bytes, with a warning for each."""
    paths = [Path(str(image)) for image in images.images]
    empty = np.array([path.is_file() and not path.stat().st_size for path in paths], bool)
    empty &= np.isin(images.labels, images.labels[~empty])  # A class of nothing else is a failed copy, to be refused.
    for row in np.flatnonzero(empty):
        _log.warning("Left out %s, which is empty.", paths[row])
    return images.subset(~empty)


def _read_folder(folder: Path, with_test: bool) -> tuple[_Labelled, _Labelled | None]:
    splits = _locate_splits(folder)
    train = _read_split(_require_one(splits["train"]), known=())
    if not with_test:
        return train, None
    if "validation" in splits and not any(map(_has_labels, splits.get("test", []))):
        splits.pop("test", None)  # A competition keeps the labels of its test images secret.
    split = _choose_test_split(folder, splits)
    if split is None:
        raise UserError(f"{folder} has no test/ folder. {_LAYOUT} {_OR_VALIDATION}")
    return train, _read_split(_require_one(splits[split]), known=train[0])


def _locate_splits(folder: Path) -> dict[Split, list[Path]]:
    """The class folders or tables of each split, here or in a folder that is alone here."""
    listing = list_entries(folder)
    folders = {path.name: path for path in listing if os.path.isdir(path)}
    tables = {path.stem: path for path in find_tables(listing)}
    splits = {split: [folders[name] for name in names] for split, names in find_splits(folders).items()}
    for split, names in find_splits(tables).items():
        # Beside train.csv, a train/ without class folders holds that table's images.
        if not any(map(_list_subfolders, splits.get(split, []))):
            splits[split] = [tables[name] for name in names]
    if "train" in splits:
        return splits
    inner = list(folders.values())
    if len(inner) == 1 and not splits and not inner[0].is_symlink():
        return _locate_splits(inner[0])
    raise UserError(f"{folder} has no train/ folder. {_LAYOUT}")


def _require_one(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise UserError(f"Both {paths[0]} and {paths[1]} may be the split to read. Move or rename one.")
    return paths[0]


def _list_subfolders(folder: Path) -> list[Path]:
    return list(filter(os.path.isdir, list_entries(folder)))


def _find_source(split: Path, known: Collection[str] = ()) -> Path:
    """The class folder or table that a split is, or encloses: train/train/, train/images/, train/_annotations.csv."""
    if is_table(split):
        return split
    match _list_subfolders(split), find_tables(list_entries(split)):
        case [], [table]:
            return table
        case [only], _ if only.name not in known and list_class_folders(split) and not only.is_symlink():
            if only.name == split.name or list_class_folders(only):
                return _find_source(only, known)
    return split


def _has_labels(split: Path) -> bool:
    source = _find_source(split)
    return is_table(source) or bool(_list_subfolders(source))


def _read_split(split: Path, known: Collection[str]) -> _Labelled:
    """`known` are the training split's classes, and none if this is that split."""
    path = _find_source(split, known)
    if path != split:
        _log.info("The split %s is read from %s.", split, path)
    if is_table(path):
        return sort_by_class(*label_rows(path, _read_files(path), {}, known))
    # `train` has no --same, and a split cannot be mistaken for more splits: its folders are classes.
    meant = {*known, *(entry.name for entry in list_entries(path))}
    return read_class_folder(path, meant=meant, allow_empty=bool(known))


def _read_files(table: Path) -> "DataFrame":
    rows = read_table(table)
    if not all(isinstance(image, Path) for image in rows[FOUND]):
        raise UserError(f"{table} holds the images themselves, which only `learn` reads. Give `train` image files.")
    return rows


def _read_table(table: Path, with_test: bool) -> tuple[_Labelled, _Labelled | None]:
    frame = _read_files(table)
    cells = frame["split"] if "split" in frame else frame["path"].map(lambda _: "train")
    splits = cells.map({cell: (parse_split(cell) or [""])[0] for cell in cells.unique()})
    unclear = cells[splits == ""].items()
    refuse_rows(table, [(row, f"the split is {cell!r}, not train, validation or test") for row, cell in unclear])
    rows = dict(iter(frame.groupby(splits)))
    if "train" not in rows:
        raise UserError(f"No row of {table} has the split train. Mark the images to learn from.")
    train = sort_by_class(*label_rows(table, rows["train"], {}))
    if not with_test:
        return train, None
    split = _choose_test_split(table, rows)
    if split is None:
        raise UserError(f"No row of {table} says test in a column named split. Mark some that way. {_OR_VALIDATION}")
    learned = {os.path.realpath(image): number for number, image in rows["train"][FOUND].items()}
    leaks = ((number, learned.get(os.path.realpath(image))) for number, image in rows[split][FOUND].items())
    refuse_rows(table, [(number, f"row {other} trains on this test image") for number, other in leaks if other])
    return train, sort_by_class(*label_rows(table, rows[split], {}, train[0]))


def _choose_test_split(source: Path, splits: Collection[Split]) -> Split | None:
    if "test" not in splits and "validation" in splits:
        _log.warning("%s has no labelled test split, so its validation split is tested on.", source)
        return "validation"
    return "test" if "test" in splits else None
