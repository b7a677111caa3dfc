"""What a benchmark run reports: results.json, and each task's metrics."""

import hashlib
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Sequence
from typing import Any

from boostcl_jax.evaluation import metrics
from boostcl_jax.runtime import devices
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store

_PACKAGES = ("boostcl_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "pillow")


def summarise(record: Record, store: Store, test_images: Sequence[int] = ()) -> dict[str, Any]:
    """Returns the content of results.json. `overall` needs `test_images`, the number that each task has."""
    accuracy, last = _accuracy_matrix(record), record.lessons[-1].scores
    seconds: Counter[str] = Counter()
    for lesson in record.lessons:
        seconds.update(lesson.seconds)
    return {
        "method": record.config["method"],
        "seed": record.config["seed"],
        "steps": len(record.lessons),
        "accuracy": accuracy,
        "faa": metrics.final_average_accuracy(accuracy),
        **(_history_metrics(record) or {"caa": None, "ffm": None}),
        "overall": metrics.overall_accuracy(accuracy, test_images) if test_images else None,
        **{key: last[key] for key in ("task_accuracy", "first_stage_accuracy", "filtered", "passes")},
        "protocol": "test-set threshold" if record.config["routing"]["filter"] == "test" else "per-image",
        "stored_bytes": store.sizes(),
        "seconds": {**seconds, "total": sum(seconds.values())},
        "config": record.config,
        "fingerprints": {
            "images": _combine_digests([lesson.fingerprint for lesson in record.lessons]),
            "weights": _combine_digests(sorted(record.backbones.items())),
        },
        "devices": devices.describe(),
        "versions": versions(),
    }


def versions(*more: str) -> dict[str, str | None]:
    """Returns the versions of Python, of the packages that results depend on, and of any `more`."""
    return {"python": platform.python_version()} | {name: _find_version(name) for name in (*_PACKAGES, *more)}


def task_metrics(record: Record, test_images: Sequence[int]) -> dict[str, float]:
    """Returns what a callback is told once a task is committed."""
    accuracy, last = _accuracy_matrix(record), record.lessons[-1]
    learned = {"images": last.images, "classes": len(record.classes), "seconds": sum(last.seconds.values())}
    if not last.scores:
        return learned
    return {
        **{name: value for name, value in last.scores.items() if value is not None},
        **{f"accuracy/task {number}": value for number, value in enumerate(accuracy[-1], start=1)},
        "accuracy": metrics.final_average_accuracy(accuracy),
        **_history_metrics(record),
        "overall": metrics.overall_accuracy(accuracy, test_images)[-1],
        **learned,
    }


def _accuracy_matrix(record: Record) -> metrics.Matrix:
    return [lesson.scores["accuracy"] for lesson in record.lessons if lesson.scores]


def _history_metrics(record: Record) -> dict[str, float]:
    """The measures that need a test after every task, if there was one."""
    accuracy = _accuracy_matrix(record)
    if len(accuracy) < len(record.lessons):
        return {}
    return {"caa": metrics.cumulative_average_accuracy(accuracy), "ffm": metrics.final_forgetting(accuracy)}


def _combine_digests(digests: Sequence[object]) -> str:
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]


def _find_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
