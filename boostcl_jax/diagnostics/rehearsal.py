"""The checks of the run that a config describes: each does a little of what `train` would do, and keeps nothing."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from humanize import naturalsize
from ml_collections import ConfigDict

from boostcl_jax import config, defaults, model
from boostcl_jax.backbones.backbone import fastest_dtype
from boostcl_jax.diagnostics import budget
from boostcl_jax.diagnostics.findings import FAILED, Finding, as_failure
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import protocols, run_plan
from boostcl_jax.images.decoding import UnreadableImage
from boostcl_jax.images.loader import decode_each
from boostcl_jax.images.sets import ImageSet, join_sets
from boostcl_jax.learning.method import Method
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store

DECODING_SECONDS = 5.0  # for a sample of the images; `train` reads all files before it begins


class Rehearsal:
    """A run's checks, in the order in which they build on one another. Each keeps what it loads for the later ones."""

    def __init__(
        self,
        given: str | os.PathLike[str] | ConfigDict,
        workdir: str | os.PathLike[str] | None,
        overrides: Mapping[str, Any],
        hosts: Hosts,
    ) -> None:
        self.given, self.workdir, self.overrides, self.hosts = given, workdir or "", overrides, hosts
        self.settings = ConfigDict()
        self.earlier: Record | None = None
        self.method: Any = None

    def check_config(self) -> Finding:
        """The config and its overrides are valid. A fault of the workdir is left to the check of that."""
        try:
            self.settings, self.workdir = run_plan.plan_run(self.given, self.workdir, self.overrides)
            self.settings, self.earlier = run_plan.resume(Store(self.workdir), self.settings, self.overrides)
        except Exception:  # try again with an empty workdir, where only a fault of the config can raise
            with tempfile.TemporaryDirectory() as empty:
                self.settings, _ = run_plan.plan_run(self.given, empty, self.overrides)
            self.workdir = self.workdir or run_plan.default_workdir(self.given, self.settings.method)
        summary = f"A run of {self.settings.method} on {self.settings.data.source or 'no data'}"
        if self.earlier:
            summary += f", which goes on after task {len(self.earlier.lessons)}"
        local = (*defaults.OPERATIONAL, "data.source", "backbone.name", "first_backbone.name")  # may differ by host
        alike = {key: value for key, value in config.flatten(self.settings).items() if key not in local}
        return Finding(f"{summary}.", alike=alike)

    def check_weights(self) -> Finding:
        """The backbones load, and the method can be built on them."""
        if self.settings.backbone.dtype == "auto":  # by this host alone, as the others may be out of reach
            self.settings.backbone.dtype = fastest_dtype()
        blank = model.create(self.settings, self.hosts, self.earlier)
        if self.earlier:
            model.restore(Store(self.workdir), self.earlier, blank)
        self.method = blank.method
        backbones = dict.fromkeys(encoder.backbone for encoder in self.method.encoders.values())
        summary = " and ".join(f"{one.name} at {one.image_size} px" for one in backbones)
        digests = [one.sha256[:12] for one in backbones]
        return Finding(f"Loaded {summary}.", facts={"sha256": digests}, alike={"the weights' SHA-256": digests})

    def check_data(self) -> Finding:
        """The data is there, and a random sample of its images can be decoded."""
        self.benchmark = run_plan.load_data(self.settings)
        self.steps = run_plan.steps_of(self.benchmark, self.settings.method)
        if self.method:
            protocols.check_domains(self.settings.method, self.method, self.steps)
        names, tasks = self.benchmark.class_names, self.benchmark.tasks
        images = join_sets([part for task in tasks for part in (task.train, task.test)])
        read, problems = _decode_sample(images, self.hosts.index)
        facts = {"classes": len(names), "tasks": len(tasks), "images": len(images), "decoded": read}
        if problems:
            summary = f"{len(problems)} of the {read} images tried cannot be read. {' '.join(problems[:3])}"
            return Finding(summary, FAILED, "Mend or remove them. `boostcl train` lists all such files.", facts)
        labels = hashlib.sha256(json.dumps(names).encode() + images.labels.tobytes()).hexdigest()[:12]
        summary = f"{len(names)} classes in {len(tasks)} tasks; decoded {read} of {len(images)} images."
        return Finding(summary, facts=facts, alike={"the number of images": len(images), "the labels' digest": labels})

    def check_memory(self) -> Finding:
        """The largest task fits in every host and device. Every host must call it."""
        try:
            self.method, self.needs = budget.fit_run_to_memory(
                self.method, self.benchmark, self.steps, self.hosts, bool(self.earlier)
            )
        except UserError as error:  # on every host alike
            return as_failure(error)
        there = [devices.host_memory()] + [devices.device_memory()] * bool(self.needs.device)
        summary = f"Needs about {budget.describe_memory(self.needs)}, of {' and '.join(map(naturalsize, there))}."
        return Finding(summary, facts={"host_bytes": int(self.needs.memory), "device_bytes": int(self.needs.device)})

    def check_disk(self) -> Finding:
        """The workdir has room for the checkpoints."""
        store = Store(self.workdir)
        needed = int(budget.disk_needed(self.needs, self.steps, store))
        free = budget.check_disk(needed, store)
        room = "in the bucket" if free is None else f"of the {naturalsize(free)} that are free"
        return Finding(f"Needs about {naturalsize(needed)} {room}.", facts={"bytes": needed, "free_bytes": free})

    @property
    def width(self) -> int:
        """The most random features that a head of the method has."""
        return max(getattr(stage.head, "width", 0) for stage in self.method.stages.values())

    def first_task(self) -> tuple[Method, ImageSet]:
        """Returns the method and what it learns first."""
        return self.method, join_sets([task.train for task in self.steps[0]])


def _decode_sample(images: ImageSet, seed: int) -> tuple[int, list[str]]:
    """The number of images that were decoded in the time allowed, and why any of them could not be."""
    order, deadline = np.random.default_rng(seed).permutation(len(images)), time.monotonic() + DECODING_SECONDS
    read, problems = 0, []
    for _, image in decode_each((images.images[row] for row in order.tolist()), least_side=1):
        read += 1
        problems += [str(image)] if isinstance(image, UnreadableImage) else []
        if time.monotonic() > deadline:
            break
    return read, problems
