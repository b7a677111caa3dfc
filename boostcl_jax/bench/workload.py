"""The features that the head is benchmarked on: synthetic ones, or real ones from a file."""

import math
import zipfile
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boostcl_jax import defaults
from boostcl_jax.errors import UserError
from boostcl_jax.heads.kernels import packed_size
from boostcl_jax.heads.ridge import schedule
from boostcl_jax.heads.ridge.head import Ridge
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import ALONE, Hosts

DIM = 384  # of synthetic features, as of DINOv2-small's
TASKS = 10
FIXED_RIDGE = 1e6  # lambda where it must be fixed, unless --ridge gives one
CLASS_ORDER_SEED = 1993


class Samples(NamedTuple):
    """Labelled features."""

    features: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Workload:
    """Up to ten tasks of `n` samples, which share `classes` classes evenly."""

    n: int
    width: int
    views: int
    classes: int
    file: str | None = None  # of real features
    ridge: float | None = None
    repeats: int = 1
    peers: bool = True
    torch: bool = False  # whether the peers in PyTorch take part too
    hosts: Hosts = ALONE
    dim: int = DIM

    def __post_init__(self) -> None:
        if self.classes < 2 or self.n < max(20, self.classes):
            raise UserError("A benchmark needs at least 2 classes, and --n of at least 20 and at least --classes.")
        if not self.fits("sequential"):
            raise UserError(f"{self.views} views of width {self.width} do not fit in memory. Lower --views or --width.")

    def __str__(self) -> str:
        source = "real" if self.file else "synthetic"
        return f"{self.n} {source} samples a task, width {self.width}, {self.classes} classes"

    @property
    def has_papers_size(self) -> bool:
        """Whether the head is BoostCL's, for which most targets are set."""
        return (self.views, self.width) == defaults.BOOSTCL_HEAD

    def fits(self, plan: str) -> bool:
        """Whether this schedule's work fits in memory, beside the Gram matrices of the task before and of this one."""
        grams = 2 * 4 * packed_size(self.width) * math.ceil(self.views / self.hosts.count)
        working = schedule.working_bytes(plan, schedule.Sizes(self.n, self.width, self.views), self.hosts.count)
        return grams + working < devices.total_memory()

    @property
    def fixed_ridge(self) -> float:
        """Lambda, for the comparisons that cannot choose it."""
        return FIXED_RIDGE if self.ridge is None else self.ridge

    def head(self, **settings: Any) -> Ridge:
        """Returns the ridge head of this size, with any other settings."""
        return Ridge(**{"views": self.views, "width": self.width, "hosts": self.hosts, **settings})

    def tasks(self) -> list[np.ndarray]:
        """Returns each task's classes."""
        return np.array_split(np.arange(self.classes), min(TASKS, self.classes // 2))

    def last_task(self) -> tuple[Samples, Samples]:
        """Returns a few samples of all earlier classes, to stand for what was learned before, and the last task.

        A task costs the same however much came before it.
        """
        last = self.tasks()[-1]
        earlier = self.draw("train", np.arange(last[0] or self.classes), 5 * self.classes)
        return earlier, self.draw("train", last, self.n)

    def test(self, count: int) -> Samples:
        """Returns up to `count` test samples of all classes."""
        return self.draw("test", np.arange(self.classes), count)

    def draw(self, split: str, classes: np.ndarray, count: int) -> Samples:
        """Returns `count` samples of these classes from the split "train" or "test", the same ones each time."""
        rng = np.random.default_rng([split == "test", int(classes[0]), count])
        if self.file is None:
            # Classes overlap in a subspace of falling variance, which makes them about as hard as real ones.
            means = np.random.default_rng(0).standard_normal((self.classes, self.dim), np.float32)
            features = rng.standard_normal((count, self.dim), np.float32)
            for turn, label in enumerate(classes):  # in place, or the copies would count as the head's memory
                features[turn :: len(classes)] += 0.4 * means[label]
            features *= 15 / np.sqrt(4 + np.arange(self.dim, dtype=np.float32))
            return Samples(features, np.resize(classes, count))
        features, labels = self._read(split)
        rows = np.flatnonzero(np.isin(labels, classes))
        if len(rows) > count:
            rows = np.sort(rng.choice(rows, count, replace=False))
        elif len(rows) < count and split == "train":
            raise UserError(f"{self.file} has {len(rows)} samples for a task, and --n asks for {count}.")
        return Samples(features[rows].astype(np.float32), labels[rows])

    def _read(self, split: str) -> Samples:
        try:
            with np.load(str(self.file)) as stored:
                features, labels = stored[f"{split}_x"], stored[f"{split}_y"]
        except (OSError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise UserError(f"--features takes an .npz with train_x, train_y, test_x and test_y: {error}") from error
        names, labels = np.unique(labels, return_inverse=True)
        if len(names) < self.classes:
            raise UserError(f"{self.file} has {len(names)} classes, and --classes asks for {self.classes}.")
        return Samples(features, np.argsort(np.random.RandomState(CLASS_ORDER_SEED).permutation(len(names)))[labels])
