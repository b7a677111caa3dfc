"""Finds finished runs, and reads their results.json."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
from etils import epath

from boostcl_jax.defaults import KEYS
from boostcl_jax.errors import UserError
from boostcl_jax.storage import buckets
from boostcl_jax.storage.array_files import is_remote

logger = logging.getLogger(__name__)

RESULTS = "results.json"
PER_IMAGE = "per-image"
ORDER = "data.class_order_seed"

_MODEL = "model.json"  # a run has it from its start, and results.json only at its end

Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class Run(msgspec.Struct):
    """A run's folder, and the keys of its results.json that a report reads."""

    folder: str
    method: str
    seed: int
    config: dict[str, Any]  # by dotted key, without the unset ones
    accuracy: list[list[Finite]]
    faa: Finite
    caa: Finite | None = None
    ffm: Finite | None = None
    task_accuracy: Finite | None = None
    first_stage_accuracy: Finite | None = None
    filtered: Finite | None = None
    passes: Finite | None = None
    overall: list[Finite] = []
    steps: int = 0
    protocol: str = PER_IMAGE
    seconds: dict[str, Finite] = {}
    stored_bytes: dict[str, Finite] = {}
    fingerprints: dict[str, Any] = {}
    devices: dict[str, Any] = {}
    versions: dict[str, Any] = {}

    def __post_init__(self) -> None:
        rows = self.accuracy
        is_triangle = all(len(row) == tasks for tasks, row in enumerate(rows, start=1))
        if not (rows and rows[0] and (len(rows) == 1 or is_triangle)):
            raise ValueError("`accuracy` is not a matrix whose row t holds t numbers")
        self.config = dict(_flatten(self.config))
        if not isinstance(self.config.get(ORDER, 0), int):
            raise ValueError(f"`{ORDER}` is not a whole number")

    @property
    def tasks(self) -> int:
        """The number of tasks. `data.num_tasks` cannot tell, as several sources override it."""
        return len(self.accuracy[-1])

    @property
    def order(self) -> int:
        """The seed of the class order, which is -1 for the source's own order."""
        return max(self.config.get(ORDER, KEYS[ORDER].default), -1)

    @property
    def joint(self) -> bool:
        """Whether all tasks were learned at once."""
        return (self.steps or len(self.accuracy)) < self.tasks

    def measure(self, name: str) -> float | None:
        """Returns the number that a column of report.csv averages, or None if the run lacks it."""
        if name in ("caa", "ffm") and len(self.accuracy) < self.tasks:  # one test leaves no history to measure
            return None
        nested = {
            "overall": self.overall[-1] if self.overall else None,
            "seconds": self.seconds.get("total"),
            "state_bytes": self.stored_bytes.get("state"),
            "gram_bytes": self.stored_bytes.get("grams"),
        }
        return nested[name] if name in nested else getattr(self, name)


def find(folders: Sequence[str]) -> list[Run]:
    """Returns the runs in or under `folders`, each once. An unusable one is left out with a warning.

    Raises:
        UserError: No usable run is left.
    """
    visited: set[str] = set()
    found = [item for folder in folders for item in _search(locate(folder), visited)]
    runs = [item for item in found if isinstance(item, Run)]
    problems = [item for item in found if isinstance(item, str)]
    if not runs:
        nothing = f"There is no {RESULTS} in or under {', '.join(folders)}. Give the workdir of a `boostcl train`."
        raise UserError("\n".join(problems) or nothing)
    for problem in problems:
        logger.warning("Left out: %s", problem)
    return runs


def locate(folder: str) -> epath.Path:
    """Returns the folder or the place in a bucket that a user has named."""
    return buckets.open_path(folder) if is_remote(folder) else epath.Path(os.path.expanduser(folder))


def _search(folder: epath.Path, visited: set[str]) -> Iterator[Run | str]:
    """Yields each run, or the reason why it cannot be used."""
    place = str(folder) if is_remote(folder) else os.path.realpath(folder)
    if place in visited:  # given twice, or reached again through a link
        return
    visited.add(place)
    try:
        if not folder.is_dir():
            yield f"{folder} is not a folder. Give the workdir of a `boostcl train`, or a folder above it."
        elif (folder / RESULTS).exists():
            yield _read(folder / RESULTS)
        elif (folder / _MODEL).exists():
            yield f"{folder} is not a finished run: it has no {RESULTS}. Repeat its `boostcl train` command to resume."
        else:
            for child in sorted(folder.iterdir()):
                if not child.name.startswith(".") and child.is_dir():
                    yield from _search(child, visited)
    except OSError as error:
        yield f"{folder} cannot be read: {error}."


def _read(file: epath.Path) -> Run | str:
    """Returns the run of a results.json, or what is wrong with the file."""
    try:
        results = json.loads(file.read_bytes())
        if isinstance(results, dict):
            given = {key: value for key, value in results.items() if value is not None}
            return msgspec.convert(given | {"folder": str(file.parent)}, Run)
        cause = "it holds no JSON object"
    except msgspec.ValidationError as error:
        cause = str(error)
    except ValueError as error:
        cause = f"it is not JSON ({error})"
    return f"{file} is malformed: {cause}. Repeat its `boostcl train` command to write it again."


def _flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
