"""`boostcl predict`: a row of CSV or JSON for each image, written as soon as its batch is classified."""

import argparse
import csv
import itertools
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from boostcl_jax.cli.arguments import call_with
from boostcl_jax.cli.text import counted
from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import UnreadableImage
from boostcl_jax.images.loader import decode_each
from boostcl_jax.model import Model, load
from boostcl_jax.sources.folders import find_images, is_table
from boostcl_jax.sources.memory import list_images
from boostcl_jax.sources.tables import guarded

logger = logging.getLogger(__name__)

Row = dict[str, Any]


def predict(arguments: argparse.Namespace) -> None:
    """Prints the class of each image among the files, folders and tables in `arguments.paths`.

    Raises:
        UserError: There is no image, or some could not be read. All others have been answered by then.
    """
    model = call_with(arguments, load, arguments.model)
    paths, classes = _list_images(arguments.paths), model.classes
    found = answered = 0
    while block := list(itertools.islice(paths, arguments.batch_size)):
        readable, probabilities = _classify(model, block)
        for path, scores in zip(readable, probabilities, strict=True):
            row = _build_row(path, scores, classes, arguments.top, arguments.threshold)
            if arguments.format == "csv":
                _print_csv(row, with_header=not answered)
            else:
                print(json.dumps(row, ensure_ascii=False))
            answered += 1
        sys.stdout.flush()
        found += len(block)
    if not found:
        raise UserError(f"There are no images in {', '.join(arguments.paths)}.")
    if answered < found:
        raise UserError(f"{counted(found - answered, 'file')} of {found} could not be read, as listed above.")


def _list_images(paths: list[str]) -> Iterator[Path]:
    """The images in the order given. Tables are read at once, so that a faulty one stops the command before any row."""
    groups = [_list_files(path) if is_table(path) else [path] for path in map(Path, paths)]
    return find_images(itertools.chain.from_iterable(groups))


def _list_files(table: Path) -> list[Path]:
    images = list(list_images(table))
    files = [image for image in images if isinstance(image, Path)]
    if len(files) < len(images):
        raise UserError(f"{table} holds the images themselves, so no row has a path. Use Model.predict in Python.")
    return files


def _classify(model: Model, paths: list[Path]) -> tuple[list[Path], Float[np.ndarray, "n classes"]]:
    """Only a block that fails is decoded a second time, to find the files at fault."""
    try:
        return paths, model.predict_proba(paths)
    except UnreadableImage:
        readable = []
        for path, image in decode_each(paths, reading=model.method.main.encoder.reading):
            if isinstance(image, UnreadableImage):
                logger.warning("%s", image)
            else:
                readable.append(path)
        return readable, model.predict_proba(readable)


def _build_row(
    path: Path, probabilities: Float[np.ndarray, " classes"], classes: list[str], top: int, threshold: float
) -> Row:
    best = np.argsort(-probabilities, kind="stable")[:top]
    ranked = [{"label": classes[label], "confidence": round(float(probabilities[label]), 4)} for label in best]
    row: Row = {"path": str(path), **ranked[0]}
    if threshold:
        unsure = bool(probabilities[best[0]] < threshold)  # a column of its own: a class may be named "unknown"
        row |= {"label": "unknown" if unsure else row["label"], "unknown": unsure}
    return row | ({"top": ranked} if top > 1 else {})


def _print_csv(row: Row, with_header: bool) -> None:
    """The runners-up become the columns label_2, confidence_2 and so on."""
    for rank, entry in enumerate(row.pop("top", [])[1:], start=2):
        row |= {f"{key}_{rank}": value for key, value in entry.items()}
    if with_header:
        print(",".join(row))
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(guarded(cell) if isinstance(cell, str) else cell for cell in row.values())
