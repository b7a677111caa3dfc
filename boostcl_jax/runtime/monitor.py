"""What a run shows while it works: progress bars, seconds by phase and training curves."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tqdm import tqdm

Callback = Callable[[dict[str, float]], object]
"""Receives a flat dict of numbers after every training step and every task, as trackers' `log` functions do."""


@dataclass
class Monitor:
    """Shows the progress of one task, and passes on its losses."""

    visible: bool = False
    heading: str = ""  # in front of every bar, such as "task 2/5"
    record: Callable[[str, float, int], None] = lambda name, value, step: None  # a point of a curve
    seconds: dict[str, float] = field(default_factory=dict)
    notify: Callback = lambda metrics: None

    def step(self, name: str, value: float, step: int) -> None:
        """Passes on a training step's value, to the curves and to the callback."""
        self.record(name, value, step)
        self.notify({"step": step, name: value})

    def bar(self, name: str, total: int | None) -> tqdm:
        """Returns a bar that vanishes on a terminal, and is redrawn rarely when it goes to a log file."""
        terminal = sys.stderr.isatty()
        return tqdm(
            desc=f"{self.heading} {name}".strip(),
            total=total,
            unit="image",
            disable=not self.visible,
            leave=not terminal,
            mininterval=0.1 if terminal else 30,
            maxinterval=60,
            delay=0.5 if terminal else 2,
        )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Adds the time inside it to `seconds`."""
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start


def notify_task(callback: Callback | None, task: int, metrics: dict[str, float]) -> None:
    """Calls a user's callback, if there is one, with the task's number in front of the metrics."""
    if callback:
        callback({"task": task, **metrics})
