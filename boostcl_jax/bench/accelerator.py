"""Whether this machine's accelerator is right and how fast it is, with no network, data or weights."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from boostcl_jax import defaults
from boostcl_jax.backbones.backbone import Backbone, fastest_dtype
from boostcl_jax.bench import agreement, head, step
from boostcl_jax.bench import backbone as races
from boostcl_jax.bench.timing import Check, Comparison, Ratio, race
from boostcl_jax.bench.workload import Workload
from boostcl_jax.evaluation import run_plan
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import ALONE

logger = logging.getLogger(__name__)

CONFIG = "cifar100:boostcl"
TASKS, CLASSES = 10, 100  # of that config
# A run's passes for each training image: each stage reads it, and a fifth as many test images, of which some twice.
PASSES = 2.5
PUBLISHED = "The paper reports 65.5 minutes a task, of which the head takes 21.4"
HEAD_SECONDS, WAITING = 5, 0.05  # the targets on an accelerator
CHECKED_VIEWS = 2  # which the CPU must learn too
STEP_BYTES = 2**28  # of an accelerator's memory for each image of a timed step
# One for each family: sums on a frozen backbone, a prompt for each task, a pool of prompts, LoRA, and fine-tuning.
FAMILIES = ("lda", "boostcl", "l2p", "one-pass", "slca")


class Scale(NamedTuple):
    """The sizes of the benchmark."""

    backbone: str
    image_size: int
    batch_size: int
    samples: int  # in a task
    head: defaults.HeadSize
    product: int  # the side of the matrices whose product gives the peak
    batches: int  # of a timed pass
    steps: int  # of a real training loop
    methods: tuple[str, ...] = FAMILIES


FULL = Scale("random:sup-21k", 224, 128, 5000, defaults.BOOSTCL_HEAD, 8192, 8, 30)
REDUCED = Scale("random:tiny", 64, 16, 500, defaults.HeadSize(3, 1000), 1024, 1, 5, FAMILIES[:2])


def examine(repeats: int, torch: bool) -> Iterator[Comparison]:
    """Yields each part's findings as they come. A part that fails gives a failed check, and the next one begins."""
    scale, start = REDUCED if devices.on_cpu() else FULL, time.monotonic()
    speeds = _Speeds(scale, repeats, torch and _can_torch_compete())
    parts: dict[str, Callable[[], Iterator[Comparison]]] = {
        "the backbone's answers": partial(agreement.compare_backbone, scale.backbone, scale.image_size),
        "the head's answers": lambda: head.schedules(replace(speeds.workload(), views=CHECKED_VIEWS, repeats=0)),
        "the backbone's speed": speeds.time_backbone,
        "the head's speed": speeds.time_head,
        "the wait for the host": speeds.time_training,
        "the time of a run": speeds.expect_run,
        "tiny runs": partial(agreement.compare_runs, scale.methods),
    }
    for name, part in parts.items():
        logger.info("After %.0f s: %s", time.monotonic() - start, name)
        try:
            yield from map(_drop_targets, part()) if scale != FULL else part()
        except Exception as error:  # drivers, compilers and PyTorch each fail in ways of their own
            logger.exception("It failed.")
            failure = Check("It ran", False, f"{type(error).__name__}: {error!s:.1000}")
            yield Comparison(f"Failed: {name}", [], checks=[failure])


class _Speeds:
    """The timings, each of which keeps what the time of a run follows from."""

    def __init__(self, scale: Scale, repeats: int, torch: bool) -> None:
        self.scale, self.repeats, self.torch = scale, repeats, torch
        self.task_seconds = dict[str, float]()

    def workload(self) -> Workload:
        """Returns a task of the head, on features as wide as ViT-B's."""
        views, width = self.scale.head
        return Workload(self.scale.samples, width, views, CLASSES, torch=self.torch, dim=768)

    def time_backbone(self) -> Iterator[Comparison]:
        """Yields the pass and the steps in the fastest dtype, as shares of the peak too."""
        name, side, dtype = self.scale.backbone, self.scale.image_size, fastest_dtype()
        sides = races.load_sides(name, side, [dtype], self.torch)
        backbone, peak = sides.ours[dtype], _measure_peak(self.scale.product, dtype)
        title = f"The peak, by products of side {self.scale.product} in {dtype}"
        yield Comparison(title, [], [Ratio("TFLOP/s", peak / 1e12)])

        def add_shares(found: Comparison, backward: bool) -> Comparison:
            share = _count_operations(backbone, backward) / peak
            return replace(found, rows=[row | {"share_of_peak": share * row["images_a_second"]} for row in found.rows])

        pixels = races.crop_photos(self.scale.batches * devices.inference_layout(backbone.tokens).rows, side)
        found = races.race_passes(sides, pixels, self.repeats, engines=False)
        self.task_seconds["features"] = PASSES * self.scale.samples / found.rows[0]["images_a_second"]
        yield add_shares(found, backward=False)
        images = min(self.scale.batch_size, max(devices.device_memory() // STEP_BYTES, 1) * jax.device_count())
        for kind in races.STEPS:
            found = races.race_steps(kind, sides, pixels[:images], self.repeats, dropout=False)
            yield add_shares(found, backward=True)

    def time_head(self) -> Iterator[Comparison]:
        """Yields a task of all views beside RanPAC's procedure. BoostCL's first stage learns one view more."""
        found = head.race_choosing_lambda(self.workload())
        one, many, *_ = (timing.seconds for timing in found.timings)
        self.task_seconds["head"] = one + many
        ratios = _drop_targets(found).ratios  # whose targets are a CPU's
        yield replace(found, ratios=[*ratios, Ratio.at_most("Seconds of a task", many, HEAD_SECONDS)])

    def time_training(self) -> Iterator[Comparison]:
        """Yields the rate of the config's own training loop, on files like CIFAR's."""
        sizes = {"backbone.name": self.scale.backbone, "backbone.image_size": self.scale.image_size}
        sizes |= {"train.batch_size": self.scale.batch_size, "head.width": self.scale.head.width}
        with tempfile.TemporaryDirectory() as workdir:  # so that no earlier run has a say
            settings, _ = run_plan.plan_run(CONFIG, workdir, sizes)
        for found in step.on_small_images(settings, self.scale.steps, ALONE):
            rates = found.headline["step"]["main"]
            self.task_seconds["training"] = settings.train.epochs * self.scale.samples / rates["images_a_second"]
            waiting = Ratio.at_most(step.WAITING, rates["waiting"], WAITING)
            yield replace(found, ratios=[waiting if ratio.name == step.WAITING else ratio for ratio in found.ratios])

    def expect_run(self) -> Iterator[Comparison]:
        """Yields the time of the config's run at these rates, without compiling and checkpoints."""
        parts = "training", "features", "head"
        if not all(part in self.task_seconds for part in parts):  # whose failure has been reported
            return
        minutes = {part: self.task_seconds[part] / 60 for part in parts}
        minutes["task"] = sum(minutes.values())
        minutes["run"] = TASKS * minutes["task"]
        title = f"Expected minutes of {CONFIG} at its published schedule. {PUBLISHED}"
        if self.scale != FULL:
            title = f"Expected minutes of {CONFIG}'s schedule at the reduced sizes above, which are not the paper's"
        yield Comparison(title, [], rows=[minutes], headline={"expected_minutes": minutes})


def _drop_targets(found: Comparison) -> Comparison:
    return replace(found, ratios=[Ratio(ratio.name, ratio.value) for ratio in found.ratios])


def _can_torch_compete() -> bool:
    import torch

    is_fair = devices.on_cpu() != torch.cuda.is_available() and (devices.on_cpu() or jax.device_count() == 1)
    if not is_fair:
        logger.warning("PyTorch is left out, as it would not use the same devices. Show both one GPU to compare them.")
    return is_fair


def _measure_peak(side: int, dtype: str) -> float:
    """The operations a second of all devices on large products. That is somewhat below a maker's figure."""
    count = jax.local_device_count()
    matrices = devices.split(jax.random.normal(jax.random.key(0), (count, side, side), dtype))
    multiply = jax.jit(lambda matrices: jnp.matmul(matrices, matrices, preferred_element_type=jnp.float32))
    rounds = 10

    def run() -> None:
        jax.block_until_ready([multiply(matrices) for _ in range(rounds)])

    timings, _ = race({"products": run}, repeats=3)
    return rounds * count * 2 * side**3 / min(timings["products"].runs)


def _count_operations(backbone: Backbone, backward: bool) -> float:
    """Those of one image's products. The last block, which computes only the class token, is left out.

    With frozen weights, the backward pass repeats each dense product once, and each of attention's twice.
    """
    architecture, tokens = backbone.vit.architecture, backbone.tokens
    dense = 2 * tokens * architecture.dim * (4 * architecture.dim + 2 * architecture.mlp_dim)
    attention = 4 * tokens**2 * architecture.dim
    return (architecture.depth - 1) * (2 * dense + 3 * attention if backward else dense + attention)
