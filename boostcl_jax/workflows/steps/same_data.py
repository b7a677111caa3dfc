"""Whether a benchmark still has the classes and images on which a run began."""

import hashlib
import itertools
import json
import os

import numpy as np

from boostcl_jax.datasets.sources import Benchmark, Task
from boostcl_jax.errors import UserError
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage.record import Record
from boostcl_jax.workflows.steps import check_images


def fingerprint_steps(benchmark: Benchmark, steps: list[list[Task]], hosts: Hosts, monitor: Monitor) -> list[str]:
    """Returns a hash for each step, of its class names and its images."""
    sets = [images for step in steps for task in step for images in (task.train, task.test)]
    found, fingerprints = iter(check_images.check_files(sets, hosts, monitor)), []
    for step in steps:
        names = [benchmark.class_names[label] for task in step for label in np.unique(task.train.labels)]
        outline = json.dumps([names, list(itertools.islice(found, 2 * len(step)))])
        fingerprints.append(hashlib.sha256(outline.encode()).hexdigest())
    return fingerprints


def check(record: Record, fingerprints: list[str], workdir: str | os.PathLike[str], advice: str) -> None:
    """Raises a `UserError` that ends in `advice`, if a step that the run has learned now has another fingerprint."""
    for number, lesson in enumerate(record.lessons):
        if [lesson.fingerprint] != fingerprints[number : number + 1]:
            raise UserError(
                f"The classes or images of task {number + 1} have changed since {workdir} learned it. {advice}"
            )
