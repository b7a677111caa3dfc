"""Peak memory of the sequential schedule. Each figure comes from a process of its own, and is all of it."""

import resource
import tempfile
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from etils import epath

from boostcl_jax.bench.timing import Check, Comparison, Ratio, Timing, call_in_new_process, race
from boostcl_jax.bench.workload import Workload
from boostcl_jax.runtime import process
from boostcl_jax.runtime.context import Ledger, Moments
from boostcl_jax.storage.ledger import DiskLedger


def peaks(work: Workload) -> Iterator[Comparison]:
    """Measures the peak memory with the Gram matrices resident, and with them on disk."""
    resident, ours = _measure_apart("Grams resident", work, on_disk=False)
    on_disk, theirs = _measure_apart("Grams on disk", work, on_disk=True)
    yield Comparison(
        f"Peak memory of the whole process, {work.views} views: {work}",
        [resident, on_disk],
        [
            Ratio.at_most("resident, GB", resident.peak_bytes / 1e9, 9 if work.has_papers_size else None),
            Ratio.at_most("on disk, GB", on_disk.peak_bytes / 1e9, 3 if work.has_papers_size else None),
        ],
        [Check.close("Same weights", ours, theirs, 1e-6)],
    )


def growth(work: Workload) -> Iterator[Comparison]:
    """Measures how time and memory grow with ten times the samples."""
    small, large = (_measure_apart(f"{n} samples", replace(work, n=n), on_disk=False)[0] for n in (work.n, 10 * work.n))
    more_features = 9 * work.n * work.test(1).features.nbytes
    yield Comparison(
        f"Ten times the samples, with the peak memory of the whole process, {work.views} views: {work}",
        [small, large],
        [
            Ratio.at_most("time", large.seconds / small.seconds, 11),
            Ratio("more memory / more features", (large.peak_bytes - small.peak_bytes) / more_features),
        ],
    )


def _measure_apart(name: str, work: Workload, on_disk: bool) -> tuple[Timing, np.ndarray]:
    return call_in_new_process(_measure, name, work, on_disk, setup=partial(process.configure, cached=False))


def _measure(name: str, work: Workload, on_disk: bool) -> tuple[Timing, np.ndarray]:
    (earlier, task), head = work.last_task(), work.head(ridge=work.fixed_ridge, schedule="sequential")
    with tempfile.TemporaryDirectory() as scratch:
        old, new, resident = epath.Path(scratch, "old"), epath.Path(scratch, "new"), dict[int, Moments]()
        state, _ = head.update(
            head.init(task.features.shape[1]), *earlier, DiskLedger(None, old) if on_disk else resident
        )

        def learn() -> np.ndarray:
            ledger: Ledger = DiskLedger(old, new) if on_disk else ChainMap({}, resident)
            return head.update(state, *task, ledger)[0].weights[-1]

        timings, answers = race({name: learn}, work.repeats)
    return replace(timings[name], peak_bytes=_peak_resident_bytes()), answers[name]


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would report the parent's peak if that was higher
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
