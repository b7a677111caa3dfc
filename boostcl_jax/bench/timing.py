"""Times several sides against each other, and records what was found. A side is one way to do the same work."""

import contextlib
import ctypes
import gc
import multiprocessing
import platform
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import numpy as np
import psutil

PAUSE = 0.2  # seconds before each run, as the last side's idle threads spin for a while

Name = TypeVar("Name")
Side = Callable[[], Any]
"""Does the work once, and returns its answer."""


@dataclass(frozen=True)
class Timing:
    """What `race` measured of one side."""

    name: str
    first: float  # seconds of the first run, which compiles and warms up
    compilation: float | None  # the part of those spent lowering and compiling, for JAX
    seconds: float  # the median of the later runs
    runs: list[float]
    peak_bytes: int  # on top of what was held before the run, unless the title says otherwise


@dataclass(frozen=True)
class Ratio:
    """A figure that compares sides, with any target that it has."""

    name: str
    value: float
    target: str | None = None
    met: bool | None = None

    @classmethod
    def at_most(cls, name: str, value: float, limit: float | None) -> "Ratio":
        """Returns a ratio that should not exceed `limit`. With None it has no target."""
        return cls(name, value, f"at most {limit:.3g}", bool(value <= limit)) if limit else cls(name, value)

    @classmethod
    def at_least(cls, name: str, value: float, limit: float | None) -> "Ratio":
        """Returns a ratio that should reach `limit`. With None it has no target."""
        return cls(name, value, f"at least {limit:.3g}", bool(value >= limit)) if limit else cls(name, value)


@dataclass(frozen=True)
class Check:
    """Whether two sides gave the same answer, without which their times mean nothing."""

    name: str
    passed: bool
    detail: str

    @classmethod
    def same_labels(cls, name: str, ours: np.ndarray, theirs: np.ndarray, least: float = 0.99) -> "Check":
        """Checks that at least this share of the labels agree."""
        share = float(np.mean(ours == theirs))
        return cls(name, share >= least, f"{share:.2%} of {len(ours)} agree")

    @classmethod
    def close(cls, name: str, ours: Any, theirs: Any, tolerance: float) -> "Check":
        """Checks that the norm of the difference is within this share of the norm of `theirs`."""
        error = float(np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(theirs)))
        return cls(name, error <= tolerance, f"relative difference {error:.1e}")


@dataclass(frozen=True)
class Comparison:
    """One table of a benchmark."""

    title: str
    timings: list[Timing]
    ratios: list[Ratio] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    headline: dict[str, dict[str, Any]] = field(default_factory=dict)  # entries for the top level of the JSON
    rows: list[dict[str, Any]] = field(default_factory=list)  # a table of its own, for figures that are no race


def race(sides: Mapping[Name, Side], repeats: int) -> tuple[dict[Name, Timing], dict[Name, Any]]:
    """Returns each side's timing and first answer. They take turns, so that a drifting machine slows all alike."""
    timings, answers = {}, {}
    for name, side in sides.items():
        with _watch_compilation() as compiling, _watch_memory() as held:
            seconds, answers[name] = _clock(side)
        timings[name] = Timing(str(name), seconds, sum(compiling) or None, seconds, [seconds], max(held) - held[0])
    turns = [{name: _clock(side)[0] for name, side in sides.items()} for _ in range(repeats)]
    for name in sides:
        runs = [turn[name] for turn in turns] or timings[name].runs
        timings[name] = replace(timings[name], seconds=statistics.median(runs), runs=runs)
    return timings, answers


def call_in_new_process(function: Callable[..., Any], *arguments: Any, setup: Callable[[], None] | None = None) -> Any:
    """Returns the function's result from a fresh Python process, which calls `setup` first."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), setup) as pool:
        return pool.submit(function, *arguments).result()


def _clock(run: Side) -> tuple[float, Any]:
    time.sleep(PAUSE)
    start = time.perf_counter()
    answer = jax.block_until_ready(run())
    return time.perf_counter() - start, answer


@contextlib.contextmanager
def _watch_compilation() -> Iterator[list[float]]:
    spans: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            spans.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def _watch_memory() -> Iterator[list[int]]:
    """Samples the bytes held by this process and its accelerators, every few milliseconds."""
    process, done = psutil.Process(), threading.Event()

    def held() -> int:
        on_devices = sum((device.memory_stats() or {}).get("bytes_in_use", 0) for device in jax.local_devices())
        return process.memory_info().rss + on_devices

    def sample() -> None:
        while not done.wait(0.01):
            samples.append(held())

    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # or memory that an earlier side freed would hide this one's
    samples, thread = [held()], threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
        samples.append(held())
