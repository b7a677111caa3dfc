"""What programs hold their images in: lists, arrays, DataFrames, and the datasets of Hugging Face and PyTorch.

Each is known by what it has, so that none of their libraries is imported. A dataset's images are fetched on demand.
"""

import bisect
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.images.decoding import ImageLike, as_image, iterate_images
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.sources.folders import find_images, is_table
from boostcl_jax.sources.headings import read_headings
from boostcl_jax.sources.names import class_name
from boostcl_jax.sources.rows import refuse_rows
from boostcl_jax.sources.tables import FOUND, describe, read_table


def list_images(source: Any) -> Iterable[ImageLike]:
    """Returns the images of a folder, a table, a dataset or any other collection, in order and without their labels."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if is_table(path):
            return _list_table(path)
        if not os.path.isdir(path):
            raise UserError(f"{path} is no folder or table. Pass a list of images, even for one: [image].")
        images = list(find_images([path]))
        if not images:
            raise UserError(f"There are no images in {path}.")
        return images
    if is_frame(source):
        if not len(source):
            return []
        return _list_table(source) if len(source.columns) > 1 else iterate_images(source)
    if is_dataset(source):
        return _fetch_lazily(_open_dataset(source))
    if isinstance(source, Mapping) and source and all(map(is_dataset, source.values())):
        raise UserError(
            f"This dataset has the splits {abridge(list(source))}. Pass one: dataset[{next(iter(source))!r}]."
        )
    if hasattr(source, "dataset") and hasattr(source, "batch_size"):
        raise UserError("A DataLoader gives batches. Pass its dataset: loader.dataset.")
    return (as_image(_pick(item, "path")) for item in iterate_images(source))


def gather_images(source: Any) -> Sequence[ImageLike]:
    """Returns what `list_images` does, but takes one image's file too, and searches the folders in a list."""
    is_path = isinstance(source, str | os.PathLike) and not is_table(Path(source))
    images = [Path(source)] if is_path else list_images(source)
    if isinstance(images, LazyImages):
        return images
    return [found for item in images for found in (find_images([item]) if isinstance(item, os.PathLike) else [item])]


def list_labels(dataset: Any) -> list[Any]:
    """Returns each image's label in a dataset: its class's name wherever the dataset has names for its numbers."""
    if not _is_hugging_face(dataset):
        labels = (_pick(dataset[row], "label") for row in range(len(dataset)))
        return [_name_number(label, _find_classes(dataset, row)) for row, label in enumerate(labels)]
    column = _find_column(dataset, "label", "ClassLabel")
    names = getattr(dataset.features[column], "names", None)
    return [_name_number(label, names) for label in dataset.with_format(None)[column][:]]


def is_frame(source: Any) -> bool:
    """Says whether this is a pandas DataFrame."""
    return hasattr(source, "columns") and hasattr(source, "iloc")


def is_dataset(source: Any) -> bool:
    """Says whether this gives its items by position, as PyTorch's and Hugging Face's datasets do, and is no array."""
    is_other = isinstance(source, str | bytes | Mapping) or hasattr(source, "__array__") or hasattr(source, "columns")
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)  # whose `[]` only raises
    if is_other or is_stream or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        return False
    return not isinstance(source, Sequence) or (bool(source) and isinstance(source[0], tuple | Mapping))


def is_labelled(source: Any) -> bool:
    """Says whether this is a DataFrame or a dataset that has a label for each image."""
    if is_frame(source):
        return len(source.columns) > 1
    if _is_hugging_face(source):
        return is_dataset(source) and len(source.features) > 1
    first = source[0] if is_dataset(source) and len(source) else None
    return isinstance(first, tuple | list | Mapping) and len(first) > 1


def _list_table(table: Any) -> list[ImageLike]:
    frame = read_table(table, ["path"])
    # A blank cell would name the table's own folder, and every image in it.
    refuse_rows(describe(table), [(row, "the path is blank") for row in frame.index[frame["path"].str.strip() == ""]])
    return list(map(as_image, frame[FOUND]))


def _is_hugging_face(dataset: Any) -> bool:
    return hasattr(dataset, "features") and hasattr(dataset, "select_columns")


def _open_dataset(dataset: Any) -> Any:
    """Hugging Face's dataset of only the images, as their files hold them. Any other stays as it is."""
    if not _is_hugging_face(dataset):
        return dataset
    column = _find_column(dataset, "path", "Image")
    images, feature = dataset.with_format(None).select_columns([column]), dataset.features[column]
    return images.cast_column(column, type(feature)(decode=False)) if hasattr(feature, "decode") else images


def _fetch_lazily(dataset: Any) -> LazyImages:
    lock = threading.Lock()  # A dataset may read from one open file, and expects a process to itself.

    def fetch(row: int) -> ImageLike:
        with lock:
            return as_image(_pick(dataset[row], "path"))

    return LazyImages(fetch, np.arange(len(dataset)))


def _find_column(dataset: Any, heading: str, kind: str) -> str:
    """The one column of a Hugging Face dataset that has this kind of feature, or else this heading."""
    columns = [name for name, feature in dataset.features.items() if type(feature).__name__ == kind]
    return columns[0] if len(columns) == 1 else _find_key(columns or list(dataset.features), heading)


def _find_key(keys: Sequence[str], heading: str) -> str:
    wanted = "image" if heading == "path" else heading
    found = [key for key, read in zip(keys, read_headings(keys), strict=True) if read == heading]
    if wanted in keys:
        return wanted
    if len(found) != 1:
        raise UserError(f"It is unclear which of {', '.join(map(str, keys))} is the {wanted}. Name just one {wanted}.")
    return found[0]


def _pick(item: Any, heading: str) -> Any:
    """The image or the label of a dataset's item, which is a pair or a dict."""
    if isinstance(item, Mapping) and "bytes" not in item:
        keys = list(item)
        return item[keys[0] if len(keys) == 1 else _find_key(keys, heading)]
    if isinstance(item, tuple) or (isinstance(item, list) and len(item) == 2):
        return item[heading == "label"]
    return item


def _find_classes(dataset: Any, row: int) -> Any:
    """The `classes` that a row's number indexes, through PyTorch's `Subset` and `ConcatDataset`."""
    names = getattr(dataset, "classes", None)
    if isinstance(names, Sequence | np.ndarray) and len(names) and isinstance(names[0], str):
        return names
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _find_classes(dataset.dataset, dataset.indices[row])
    if hasattr(dataset, "cumulative_sizes"):
        part = bisect.bisect_right(dataset.cumulative_sizes, row)
        return _find_classes(dataset.datasets[part], row - [0, *dataset.cumulative_sizes][part])
    return None


def _name_number(label: Any, names: Sequence[str] | None) -> Any:
    """A number outside the names, such as Hugging Face's -1, is a missing label."""
    text = class_name(label)
    if names is None or isinstance(label, str) or not text.removeprefix("-").isdecimal():
        return text
    return names[int(text)] if 0 <= int(text) < len(names) else None
