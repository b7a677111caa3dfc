"""Timing several sides against each other, and the record of what was found."""

import contextlib
import ctypes
import gc
import platform
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

PAUSE = 0.2  # seconds before each run, as the last side's idle threads spin for a while


class Side(NamedTuple):
    """One contestant of a race."""

    run: Callable[[], Any]  # returns its answer
    flops: float | None = None


@dataclass(frozen=True)
class Timing:
    """What a race measured of one side."""

    name: str
    first: float  # seconds of the first run, which compiles and warms up
    compilation: float | None  # the part of those spent lowering and compiling, for JAX
    seconds: float  # the median of the later runs
    runs: list[float]
    gflops: float | None
    peak_bytes: int  # on top of what was held before the run, unless the title says otherwise


@dataclass(frozen=True)
class Ratio:
    """A figure that compares sides, with any target that it has."""

    name: str
    value: float
    target: str | None = None
    met: bool | None = None

    @classmethod
    def at_most(cls, name: str, value: float, limit: float) -> "Ratio":
        return cls(name, value, f"at most {limit:.3g}", bool(value <= limit))

    @classmethod
    def at_least(cls, name: str, value: float, limit: float) -> "Ratio":
        return cls(name, value, f"at least {limit:.3g}", bool(value >= limit))

    def judged(self, applies: bool) -> "Ratio":
        """Without its target, where that is meant for another size."""
        return self if applies else Ratio(self.name, self.value)


@dataclass(frozen=True)
class Check:
    """Whether two sides gave the same answer, without which their times mean nothing."""

    name: str
    passed: bool
    detail: str

    @classmethod
    def same_labels(cls, name: str, ours: np.ndarray, theirs: np.ndarray, least: float = 0.99) -> "Check":
        share = float(np.mean(ours == theirs))
        return cls(name, share >= least, f"{share:.2%} of {len(ours)} agree")

    @classmethod
    def close(cls, name: str, ours: Any, theirs: Any, tolerance: float) -> "Check":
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


def race(sides: Mapping[str, Side], repeats: int) -> tuple[dict[str, Timing], dict[str, Any]]:
    """Each side's timing and first answer. The sides take turns, so that a drifting machine slows all alike."""
    first = {name: once(name, side) for name, side in sides.items()}
    runs: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            runs[name].append(_clock(side.run)[0])
    timings = {}
    for name, (timing, _) in first.items():
        seconds = statistics.median(runs[name])
        timings[name] = replace(timing, seconds=seconds, runs=runs[name], gflops=_gflops(sides[name], seconds))
    return timings, {name: answer for name, (_, answer) in first.items()}


def once(name: str, side: Side) -> tuple[Timing, Any]:
    """One run, with its compilation and its memory watched."""
    with _compile_times() as compiling, _memory_samples() as held:
        seconds, answer = _clock(side.run)
    compilation = sum(compiling) if compiling else None
    return Timing(name, seconds, compilation, seconds, [seconds], _gflops(side, seconds), max(held) - held[0]), answer


def _gflops(side: Side, seconds: float) -> float | None:
    return side.flops and side.flops / seconds / 1e9


def _clock(run: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(PAUSE)
    start = time.perf_counter()
    answer = jax.block_until_ready(run())
    return time.perf_counter() - start, answer


@contextlib.contextmanager
def _compile_times() -> Iterator[list[float]]:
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
def _memory_samples() -> Iterator[list[int]]:
    """The bytes held by this process and its accelerators, every few milliseconds."""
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
