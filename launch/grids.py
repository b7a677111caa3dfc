"""The runs of a sweep: read from a file, multiplied out, and given a workdir each."""

import hashlib
import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from launch.commands import UsageError

Grid = dict[str, list[str]]
"""The values to try for `config`, `method` and any config keys, as they would be typed."""

ORDER = "data.class_order_seed"
FIRST_ORDER = "first_class_order"
"""A sweep's key that gives each seed a class order of its own: this number plus the seed."""

_AXES = {"configs": "config", "methods": "method", "seeds": "seed", "class_orders": ORDER}
_DEFAULTS = {"method": ["boostcl"], "seed": ["0"]}


class Run(NamedTuple):
    """One `boostcl train` of a sweep."""

    config: str
    method: str
    overrides: dict[str, str]  # `seed` is one of them

    @property
    def name(self) -> str:
        """A folder's name. Its words are for the reader, and its digest tells apart what they cannot."""
        settings = sorted(self.overrides.items(), key=lambda item: (item[0] == "seed", item[0]))
        digest = hashlib.sha256(json.dumps([self.config, self.method, settings]).encode()).hexdigest()
        words = [Path(self.config).stem, self.method, *(f"{key}={value[-24:]}" for key, value in settings)]
        readable = re.sub(r"[^A-Za-z0-9.+=-]+", "_", "-".join(words))
        return f"{readable[:160]}-{digest[:10]}"

    @property
    def family(self) -> str:
        """A name common to the runs that may train alike: the variants of one method, on one config and seed."""
        base_method = re.split("[-+]", self.method)[0]
        return Run(self.config, base_method, {key: self.overrides.get(key, "") for key in ("seed", ORDER)}).name


def shipped() -> dict[str, Path]:
    """Returns the file of each shipped sweep, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parent / "sweeps").glob("*.toml"))}


def runs(sweep: str) -> Iterator[Run]:
    """Yields each run of a shipped sweep or a .toml file."""
    return expand(load(sweep))


def load(sweep: str) -> list[Grid]:
    """Returns a sweep's [[grid]] tables, each on top of the keys that stand before them."""
    path = Path(sweep) if sweep.endswith(".toml") else shipped().get(sweep)
    if path is None:
        raise UsageError(f"There is no sweep {sweep!r}. Give a .toml file, or one of {', '.join(shipped())}.")
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}.") from error
    tables = shared.pop("grid", [{}])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"Start each grid of {path} with [[grid]].")
    return [_DEFAULTS | _grid(shared) | _grid(table) for table in tables]


def on(grids: Sequence[Grid], configs: Sequence[str]) -> list[Grid]:
    """Returns the grids for these configs.

    A config that the sweep names keeps its own grids. Any other gets those that all of the sweep's configs have, since
    the rest hold settings for one dataset. It also keeps its own class order, which may be part of its protocol.

    Raises:
        UsageError: That leaves a config without a run.
    """
    named = dict.fromkeys(config for grid in grids for config in grid.get("config", []))
    narrowed = []
    for grid in grids:
        own = grid.get("config", list(named))
        narrowed.append(grid | {"config": [each for each in configs if each in own]})
        if named.keys() <= set(own):
            common = {key: values for key, values in grid.items() if key != FIRST_ORDER or not named}
            narrowed.append(common | {"config": [each for each in configs if each not in named]})
    for each in configs:
        if not any(each in grid["config"] for grid in narrowed):
            raise UsageError(
                f"No grid of the sweep is for {each}, or for every config. Choose from {', '.join(named)}."
            )
    return narrowed


def expand(grids: Sequence[Grid]) -> Iterator[Run]:
    """Yields every combination within each grid, once."""
    seen = set()
    for grid in grids:
        if "config" not in grid:
            raise UsageError("No config is named. Give a sweep with `configs` in it, or --configs.")
        axes = _DEFAULTS | grid
        for values in itertools.product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            if FIRST_ORDER in chosen:
                chosen.setdefault(ORDER, _offset_order(chosen.pop(FIRST_ORDER), chosen["seed"]))
            run = Run(chosen.pop("config"), chosen.pop("method"), chosen)
            if run.name not in seen:
                seen.add(run.name)
                yield run


def _offset_order(first: str, seed: str) -> str:
    try:
        return str(int(first) + int(seed))
    except ValueError as error:
        raise UsageError(f"{FIRST_ORDER} and the seeds must be whole numbers, not {first} and {seed}.") from error


def _grid(table: Mapping[str, Any], prefix: str = "") -> Grid:
    grid: Grid = {}
    for name, value in table.items():
        key = prefix + name
        if isinstance(value, dict):  # TOML reads head.views as a table within a table
            grid |= _grid(value, f"{key}.")
            continue
        values = value if isinstance(value, list) else [value]
        if not values or not all(isinstance(each, str | int | float) for each in values):
            raise UsageError(f"{key} takes a value or a list of values, not {value!r}.")
        grid[_AXES.get(key, key)] = [each if isinstance(each, str) else json.dumps(each) for each in values]
    return grid
