"""Turn a `data.source` into a sequence of tasks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boostcl_jax.datasets.aircraft import read_aircraft
from boostcl_jax.datasets.cars import read_cars
from boostcl_jax.datasets.downloads import OTHER_PLACES, PUBLISHED_SPLITS, comes_with_empty_files, explain_download
from boostcl_jax.datasets.own import drop_empty_files, read_own
from boostcl_jax.datasets.plans import ClassOrder, plan_apart, plan_domains, plan_split
from boostcl_jax.datasets.tfds import read_tfds
from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import Dataset, ImageSet, cap_classes, hold_out
from boostcl_jax.sources.folders import TABLE_EXTENSIONS, find_subfolder, is_table

_TFDS = "tfds:"
_ARCHIVED = {"aircraft": read_aircraft, "cars196": read_cars}
_SOURCES = (
    "A source is digits, aircraft, cars196, tfds:NAME, a folder with train/CLASS/IMAGE and test/CLASS/IMAGE, "
    "or a table with the columns path, label and split."
)


@dataclass(frozen=True)
class Task:
    """The images of the classes that are learned together."""

    train: ImageSet
    test: ImageSet


@dataclass(frozen=True)
class Benchmark:
    """Tasks in the order learned. Label i is the i-th class learned, and `class_names[i]` is its name."""

    class_names: list[str]
    tasks: list[Task]


def load_benchmark(
    source: str,
    *,
    num_tasks: int,
    num_classes: int = 0,
    class_order_seed: int | None = 1993,
    data_dir: str | None = None,
    validation: float = 0.0,
    max_per_class: int = 0,
    first_task: int = 0,
    shots: int = 0,
    shared_classes: bool = False,
) -> Benchmark:
    """Cuts one source into `num_tasks` tasks, or makes one task of each of several comma-joined sources.

    Args:
        source: `digits`, `aircraft[:PATH]`, `cars196[:PATH]`, `tfds:NAME`, a folder with the SOURCEs `train` and
            `test` in it, or a table with the columns `path`, `label` and `split`.
        num_tasks: The first tasks take any remainder, one class each. Ignored for several sources.
        num_classes: Keep this many classes from the start of each source's order; 0 keeps all.
        class_order_seed: Seeds the class order as RanPAC does. None or negative keeps the source's order.
        data_dir: TFDS's folder, and the second place to look for a relative folder or an archive.
        validation: If above 0, test on this share of each class's training images, not on the test split.
        max_per_class: If above 0, train on at most this many images a class.
        first_task: If above 0, the first task has this many classes, and the other tasks share the rest.
        shots: If above 0, every task after the first trains on at most this many images a class.
        shared_classes: Whether equal names in several sources are one class, as in domain-incremental learning.

    Raises:
        UserError: A setting is out of range, a source cannot be read, or a task has nothing to test on.
    """
    counts = {"num_classes": num_classes, "max_per_class": max_per_class, "first_task": first_task, "shots": shots}
    _check_settings(counts, class_order_seed, validation)
    sources = _split_sources(source, data_dir)
    _check_protocol(len(sources), first_task, shared_classes)
    downloads_last = sorted(sources, key=lambda part: part.startswith(_TFDS))
    datasets = {part: _read(part, data_dir, with_test=not validation) for part in downloads_last}
    order = ClassOrder(class_order_seed, num_classes)
    if len(sources) == 1:
        names, plans = plan_split(sources[0], datasets[sources[0]].class_names, order, num_tasks, first_task)
    elif shared_classes:
        names, plans = plan_domains([(part, datasets[part].class_names) for part in sources], order)
    else:
        named = [(part, [f"{_shorten(part)}/{name}" for name in datasets[part].class_names]) for part in sources]
        names, plans = plan_apart(named, order)

    if validation:
        datasets = {part: Dataset(one.class_names, *hold_out(one.train, validation)) for part, one in datasets.items()}
    tasks: list[Task] = []
    for plan in plans:
        dataset, limits = datasets[plan.source], [max_per_class, shots if tasks else 0]
        train = cap_classes(dataset.train, min(filter(None, limits))) if any(limits) else dataset.train
        tasks.append(Task(plan.take(train), plan.take(dataset.test)))
        if not len(tasks[-1].test):
            raise UserError(
                f"Task {len(tasks)} has no images to test on. Add images of its classes, such as "
                f"{dataset.class_names[plan.classes[0]]!r}, to {plan.source}, or lower data.num_tasks."
            )
    return Benchmark(names, tasks)


def preferred_source(source: str, data_dir: str | None) -> str:
    """Returns the folder with the field's own split of a dataset if the user has it, and otherwise `source`."""
    folder = PUBLISHED_SPLITS.get(source)
    place = _locate(folder, data_dir) if folder else None
    return folder if folder and place and find_subfolder(place, "train") and find_subfolder(place, "test") else source


def _check_protocol(sources: int, first_task: int, shared_classes: bool) -> None:
    if first_task and sources > 1:
        raise UserError("data.first_task cuts one source, but several are one task each. Set it to 0, or name one.")
    if shared_classes and sources == 1:
        raise UserError(
            "data.shared_classes needs several sources, one for each domain. "
            "Join them by commas, as in --config.data.source=photo,sketch."
        )


def _check_settings(counts: Mapping[str, int], seed: int | None, validation: float) -> None:
    for key, count in counts.items():
        if count < 0:
            raise UserError(f"data.{key} is {count}. Give a positive number, or 0 to leave it unset.")
    if not 0 <= validation < 1:
        raise UserError(f"data.validation is {validation}. Give a share below 1, or 0 for the test split.")
    if seed is not None and seed >= 2**32:
        raise UserError(f"data.class_order_seed is {seed}. Give a number below 2**32.")


def _split_sources(source: str, data_dir: str | None) -> list[str]:
    """Splits at commas, apart from those within the path of an existing folder."""
    pieces, sources = source.split(","), []
    while pieces:
        longest_first = range(len(pieces), 1, -1)
        count = next((n for n in longest_first if _locate(",".join(pieces[:n]), data_dir)), 1)
        text, pieces = ",".join(pieces[:count]), pieces[count:]
        sources.append(text if _locate(text, data_dir) else text.strip())
    if not all(sources):
        raise UserError(f"data.source is {source!r}, which leaves a source empty. {_SOURCES}")
    return sources


def _locate(source: str, data_dir: str | None) -> Path | None:
    """The folder or table that a source spells out, if it exists."""
    name, _, path = source.partition(":")
    places = _list_places(path if name in _ARCHIVED and path else source, data_dir)
    if source in OTHER_PLACES:
        places += _list_places(OTHER_PLACES[source], data_dir)
    return next((place for place in map(Path, places) if os.path.isdir(place) or is_table(place)), None)


def _list_places(path: str, data_dir: str | None) -> list[str]:
    path = os.path.expanduser(path)
    return [path, os.path.join(os.path.expanduser(data_dir), path)] if data_dir else [path]


def _list_archive_folders(path: str, data_dir: str | None) -> list[Path]:
    """Where to look for a dataset's archives. The path of one archive stands for its folder."""
    places = (Path(place).absolute() for place in _list_places(path, data_dir))
    return list(dict.fromkeys(place.parent if os.path.isfile(place) else place for place in places))


def _shorten(source: str) -> str:
    """Returns what goes before a source's class names where several sources are joined."""
    if source.startswith(_TFDS):
        return source.split(":")[1]
    name = source.partition(":")[0]
    if name in _ARCHIVED:
        return name
    path = Path(os.path.abspath(source))
    return path.stem if path.suffix.lower() in TABLE_EXTENSIONS else path.name


def _read(source: str, data_dir: str | None, *, with_test: bool) -> Dataset:
    if source == "digits":
        return _read_digits()
    if source.startswith(_TFDS):
        return read_tfds(source.removeprefix(_TFDS), data_dir)
    name, _, path = source.partition(":")
    if name in _ARCHIVED:
        return _ARCHIVED[name](_list_archive_folders(path, data_dir))
    if place := _locate(source, data_dir):
        dataset = read_own(place, with_test=with_test)
        if comes_with_empty_files(place):
            return Dataset(dataset.class_names, drop_empty_files(dataset.train), drop_empty_files(dataset.test))
        return dataset
    also = f", here or in {data_dir}" if data_dir and not os.path.isabs(source) else ""
    kind = "table" if Path(source).suffix.lower() in TABLE_EXTENSIONS else "folder"
    raise UserError(f"There is no {kind} {source}{also}. {explain_download(source, data_dir) or _SOURCES}")


def _read_digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    train, test = hold_out(ImageSet(list(pixels), digits.target), 0.25)
    return Dataset([str(digit) for digit in digits.target_names], train, test)
