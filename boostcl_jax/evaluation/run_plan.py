"""What a benchmark run will do: its config, its workdir, its data and its steps. `train` and `doctor` both ask."""

import copy
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from boostcl_jax import config, defaults, methods, model
from boostcl_jax.datasets.sources import Benchmark, Task, load_benchmark
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import protocols
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store


def plan_run(
    config: str | os.PathLike[str] | ConfigDict, workdir: str | os.PathLike[str] | None, overrides: Mapping[str, Any]
) -> tuple[ConfigDict, str | os.PathLike[str]]:
    """Returns the resolved config and the workdir that these arguments of `train` stand for."""
    settings = _resolve_config(config, overrides)
    workdir = workdir or default_workdir(config, settings.method)
    if "data.source" not in overrides:
        store = Store(workdir)
        began_on = store.record().config["data"]["source"] if store.current() else None
        settings.data.source = protocols.choose_source(settings.data, began_on)
    return settings, workdir


def default_workdir(config: str | os.PathLike[str] | ConfigDict, method: str) -> str:
    """Returns runs/CONFIG-METHOD."""
    name = "config" if isinstance(config, ConfigDict | Mapping) else Path(_split_name_and_method(config)[0]).stem
    return f"runs/{name}-{method}"


def load_data(settings: ConfigDict) -> Benchmark:
    """Returns the tasks that a config's `data` keys describe."""
    data = settings.data
    if not data.source:
        raise UserError("This config names no data. Add --config.data.source=FOLDER, with train/ and test/ inside.")
    return load_benchmark(**{key: data[key] for key in defaults.BENCHMARK})


def steps_of(benchmark: Benchmark, method: str) -> list[list[Task]]:
    """Returns the tasks that a method learns in each step: one, or all at once."""
    return [benchmark.tasks] if methods.recipe(method).all_at_once else [[task] for task in benchmark.tasks]


def resume(store: Store, settings: ConfigDict, overridden: Collection[str]) -> tuple[ConfigDict, Record | None]:
    """Returns the config with which a run starts or goes on, and the record of what it has done, if anything."""
    earlier = check_same_config(store, settings, overridden)
    if not earlier:
        return settings, None
    return config.updated(copy.deepcopy(settings), kept_values(earlier, settings, overridden)), earlier


def check_same_config(store: Store, settings: ConfigDict, overridden: Collection[str]) -> Record | None:
    """Returns the record of the run that the workdir holds, if any, and refuses a run with another config."""
    if not store.current():
        return None
    record = store.record()
    if not record.is_benchmark_run:
        raise UserError(
            f"{store.path} holds a model that `learn` has added to, or a corrected one. Choose another --workdir."
        )
    stored = config.resolved(model.settings_of(record), {})
    ignored = (*defaults.OPERATIONAL, *kept_values(record, settings, overridden))
    changed = config.differences(stored, settings, ignored)
    if changed:
        raise UserError(
            f"{store.path} holds a run with another config: {'; '.join(changed)}. Choose another --workdir."
        )
    return record


def kept_values(record: Record, settings: ConfigDict, overridden: Collection[str]) -> dict[str, Any]:
    """Returns the values that a run keeps, whatever the `settings` that resume it say.

    They are those of the keys that came, or whose default changed, after it began, unless the user has `overridden`
    them. It also keeps the dtype that "auto" came to.
    """
    kept = [key for key in model.newer_keys(record) if key not in overridden]
    if settings.backbone.dtype == "auto":
        kept.append("backbone.dtype")
    stored = model.settings_of(record)
    return {key: stored[key] for key in kept}


def _resolve_config(given: str | os.PathLike[str] | ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    if not isinstance(given, str | os.PathLike | ConfigDict | Mapping):
        raise UserError(f"The config is {given!r}. Pass a shipped one's name, a Python file or a ConfigDict.")
    if "method" in overrides:
        name = "CONFIG" if isinstance(given, ConfigDict | Mapping) else _split_name_and_method(given)[0]
        raise UserError(f"The method goes after the config's name: --config {name}:{overrides['method']}.")
    if isinstance(given, ConfigDict | Mapping):
        return config.resolved(config.completed(given), overrides)
    return config.resolved(config.load(*_split_name_and_method(given)), overrides)


def _split_name_and_method(given: str | os.PathLike[str]) -> tuple[str, str]:
    name, _, method = os.fspath(given).rpartition(":")
    return (name, method) if name and not method.endswith(".py") else (os.fspath(given), "")
