"""The field's benchmarks, and the FAA that papers print for them, from published.toml. None was measured here."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from boostcl_jax.report.rows import Benchmark, Row, Spread

_FILE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

METHOD_NAMES: dict[str, str] = _FILE["methods"]
"""The methods to which a paper has given a name."""


class Score(NamedTuple):
    """One published FAA. published.toml says what the fields mean."""

    citation: str
    listed: bool
    method: str
    variant: str
    dataset: str
    config: dict[str, Any]
    spread: Spread


def name_dataset(benchmark: Benchmark) -> str:
    """Returns the papers' name for a benchmark's images, or else that of its folders."""
    return _FILE["datasets"].get(_dataset_key(benchmark), {}).get("name", _shorten_source(benchmark))


def find_scores(benchmark: Benchmark) -> list[Score]:
    """Returns what has been published for a dataset of the same name, if the benchmark cuts it as the papers do."""
    dataset = _FILE["datasets"].get(_dataset_key(benchmark))
    if not dataset or benchmark.protocol != (f"{dataset['tasks']} tasks",):
        return []
    return [score for score in SCORES if _FILE["datasets"][score.dataset]["name"] == dataset["name"]]


def match(row: Row, benchmark: Benchmark) -> Score | None:
    """Returns the first published score for the row's method, split of the dataset and settings, if there is one."""
    for score in find_scores(benchmark):
        same_run = (score.method, score.dataset) == (row.first.method, _dataset_key(benchmark))
        same_first_stage = score.config.get("first_backbone.name") == row.settings.get("first_backbone.name")
        if same_run and same_first_stage and score.config.items() <= row.settings.items():
            return score
    return None


def _shorten_source(benchmark: Benchmark) -> str:
    parts = [part.strip().removeprefix("tfds:").partition(":")[0] for part in benchmark.source.split(",")]
    return " + ".join(part.rstrip("/").rpartition("/")[2] for part in parts)


def _dataset_key(benchmark: Benchmark) -> str:
    return re.sub(r"[\W_]", "", _shorten_source(benchmark).lower())


def _read_scores(table: dict[str, Any]) -> Iterator[Score]:
    for line in table["lines"]:
        source = table["citation"], table["listed"], line["method"], line.get("variant", "")
        settings = table.get("config", {}) | line.get("config", {})
        for column, dataset in enumerate(table["datasets"]):
            config = {key: value[column] if isinstance(value, list) else value for key, value in settings.items()}
            spread = Spread(line["faa"][column], line["std"][column] if "std" in line else None)
            yield Score(*source, dataset, config, spread)


SCORES = [score for table in _FILE["table"] for score in _read_scores(table)]
