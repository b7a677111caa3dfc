"""Gathers runs into benchmarks, and the seeds and class orders of one config into a row."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from boostcl_jax.defaults import BENCHMARK, KEYS, OPERATIONAL
from boostcl_jax.report.runs import ORDER, PER_IMAGE, Run

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

NAMED_SETTINGS: dict[str, dict[str, Any]] = {
    "paper's head": {"head.activation": "softplus", "head.shrinkage": 1},
    "BoostCL's optimiser": {
        "train.batch_size": 128,
        "train.learning_rate": 0.005,
        "train.head_learning_rate": 0.005,
        "train.schedule": "constant",
    },
}
"""What the BoostCL paper states. A row's label gives the name where it would otherwise list several of the keys."""

_ALWAYS_NAMED = ("source", "data_dir", "num_classes", "num_tasks")
USUAL_DATA = {f"data.{key}": KEYS[f"data.{key}"].default for key in BENCHMARK if key not in _ALWAYS_NAMED}

# A key that a run lacks is newer than the run, which behaved as these values do.
_IMPLIED = {name: key.default for name, key in KEYS.items() if not key.optional} | {"backbone.legacy": True}
_PHRASES = {
    "data.first_task": "{} classes in the first",
    "data.shots": "{}-shot after the first",
    "data.shared_classes": "shared classes",
}


class Spread(NamedTuple):
    """A measure's mean and deviation over runs."""

    mean: float
    deviation: float | None  # the sample's, which one run does not have


class Row(NamedTuple):
    """The runs of one config, one for each seed and class order, from the lowest seed up."""

    runs: list[Run]
    settings: dict[str, Any]  # by dotted key, and under each of `NAMED_SETTINGS` whether the config has them
    varied: list[str]  # the keys of `settings` in which the rows of this method differ

    @property
    def first(self) -> Run:
        """The run with the lowest seed, which stands for the row in figures."""
        return self.runs[0]

    @property
    def caveat(self) -> list[str]:
        """The protocol, if its scores cannot be compared with the others'."""
        return [] if self.first.protocol == PER_IMAGE else [self.first.protocol]

    @property
    def label(self) -> str:
        """The method's name, with what sets this row apart from its others."""
        details = ", ".join(self.describe(self.varied) + self.caveat)
        return f"{self.first.method} ({details})" if details else self.first.method

    @property
    def faa(self) -> float:
        """The mean final average accuracy, by which rows are ranked."""
        return statistics.fmean(run.faa for run in self.runs)

    @property
    def orders(self) -> list[int]:
        """The seeds of its class orders."""
        return sorted({run.order for run in self.runs})

    @property
    def hidden_differences(self) -> list[str]:
        """What differs among its runs, though their configs are equal."""
        # A class order changes the images' fingerprint too, so fingerprints can be compared only within one.
        images = {(run.order, run.fingerprints["images"]) for run in self.runs if "images" in run.fingerprints}
        images_comparable = len(self.orders) == 1 and all("images" in run.fingerprints for run in self.runs)
        found = {
            "images": len(images) > len({order for order, _ in images}),
            "data.data_dir": not images_comparable and len({run.config.get("data.data_dir") for run in self.runs}) > 1,
            "backbone weights": len({run.fingerprints.get("weights") for run in self.runs} - {None}) > 1,
            "the version of boostcl_jax": len({run.versions.get("boostcl_jax") for run in self.runs} - {None}) > 1,
        }
        return [name for name, differs in found.items() if differs]

    def describe(self, keys: Sequence[str]) -> list[str]:
        """Returns "key=value" for these keys, but a name for those that one of the `NAMED_SETTINGS` covers."""
        names = [name for name in NAMED_SETTINGS if name in keys and self.settings[name]]
        covered = set(NAMED_SETTINGS).union(*(NAMED_SETTINGS[name] for name in names))
        return names + [f"{key}={self.settings.get(key, 'unset')}" for key in keys if key not in covered]

    def spread(self, measure: str) -> Spread | None:
        """Returns a measure's spread over the runs that have it, or None if none does.

        `overall` is shown with the row's count of runs, so it needs them all.
        """
        values = [value for run in self.runs if (value := run.measure(measure)) is not None]
        if not values or (measure == "overall" and len(values) < len(self.runs)):
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


class Benchmark(NamedTuple):
    """The rows of all runs on the same images and tasks, which make one table."""

    source: str  # the `data.source` of its runs
    protocol: tuple[str, ...]  # phrases for all else that chooses its images and tasks
    rows: list[Row]  # the best FAA first

    @property
    def title(self) -> str:
        """All that chooses the images, so runs under one title are comparable."""
        return ", ".join([self.source, *self.protocol])


def gather(runs: Iterable[Run]) -> list[Benchmark]:
    """Returns the benchmarks that the runs belong to, sorted by title."""
    by_data = group(runs, _describe_data).items()
    benchmarks = [Benchmark(source, protocol, _make_rows(members)) for (source, protocol), members in by_data]
    return sorted(benchmarks, key=lambda benchmark: benchmark.title)


def group(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    """Returns the items under each value of `key`, in the order first met."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _describe_data(run: Run) -> tuple[str, tuple[str, ...]]:
    """Returns the source and the protocol of a run's benchmark."""
    classes = run.config.get("data.num_classes")
    phrases = [f"{classes} classes"] if classes else []
    phrases.append(f"{run.tasks} task{'s' * (run.tasks > 1)}")
    unusual = [key for key, usual in USUAL_DATA.items() if key != ORDER and run.config.get(key, usual) != usual]
    phrases += [_PHRASES.get(key, f"{key}={{}}").format(run.config[key]) for key in unusual]
    return str(run.config.get("data.source", "unknown data")), tuple(phrases)


def _make_rows(runs: Sequence[Run]) -> list[Row]:
    rows = []
    for of_method in group(runs, lambda run: run.method).values():
        varied = _find_varied_keys([_settings_of(run) for run in of_method])
        by_config = group(of_method, lambda run: repr((run.protocol, run.joint, sorted(_settings_of(run).items()))))
        rows += [Row(_drop_repeats(members), _settings_of(members[0]), varied) for members in by_config.values()]
    for row in rows:
        if row.hidden_differences:
            logger.warning("%s averages runs that differ in %s.", row.label, " and ".join(row.hidden_differences))
    return sorted(rows, key=lambda row: (-row.faa, row.label))


def _settings_of(run: Run) -> dict[str, Any]:
    config = {key: value for key, value in (_IMPLIED | run.config).items() if key not in ("seed", ORDER, *OPERATIONAL)}
    return config | {name: values.items() <= config.items() for name, values in NAMED_SETTINGS.items()}


def _find_varied_keys(configs: Sequence[dict[str, Any]]) -> list[str]:
    keys = sorted(set().union(*configs) - NAMED_SETTINGS.keys())
    varied = [key for key in keys if len({repr(config.get(key)) for config in configs}) > 1]
    return [name for name, values in NAMED_SETTINGS.items() if len(values.keys() & varied) > 1] + varied


def _drop_repeats(runs: Sequence[Run]) -> list[Run]:
    kept = []
    for _, (first, *repeats) in sorted(group(runs, lambda run: (run.seed, run.order)).items()):
        kept.append(first)
        for run in repeats:
            logger.warning("Left out: %s repeats the config and seed %d of %s.", run.folder, run.seed, first.folder)
    return kept
