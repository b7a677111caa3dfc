"""The checks that run the backbone: a few training steps, and whether the input keeps up with them."""

import math
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from humanize import naturalsize

from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.diagnostics import budget, rates
from boostcl_jax.diagnostics.findings import WARNING, Finding, as_failure
from boostcl_jax.errors import NumericalError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads.prototypes import Prototypes
from boostcl_jax.images.decoding import decode
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.images.threads import MOST_THREADS
from boostcl_jax.images.views import augmentation
from boostcl_jax.learning.method import Method, Stage
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.training.criteria import CrossEntropy
from boostcl_jax.training.stage import Training

STEPS = 8  # timed on an accelerator
CPU_STEPS = 2
SAMPLE = 16  # images whose sizes stand for all


class Throughput(NamedTuple):
    """Images a second over all hosts, of the input and of the devices, each without the other."""

    input_rate: float
    step_rate: float


class Trial:
    """A few steps of each stage that trains, and what they showed."""

    def __init__(self, hosts: Hosts) -> None:
        self.hosts, self.throughputs = hosts, list[Throughput]()

    def check_step(self, method: Method, data: ImageSet, subject: str = "") -> Finding:
        """The steps compile, run on all devices, and give finite results. Every host must call it."""
        tried, steps = method, STEPS
        if devices.on_cpu():
            tried, steps = budget.change_training(method, _keep_one_micro_batch), CPU_STEPS
        self.encoder, self.data = method.main.encoder, data
        try:
            stages = rates.measure(tried, data, steps=steps, hosts=self.hosts)
        except NumericalError as error:  # on every host alike
            return as_failure(error)
        self.throughputs = [Throughput(found.input_rate, found.step_rate) for found in stages.values()]
        facts: dict[str, Any] = {name: found._asdict() for name, found in stages.items()}
        sentences = [
            f"{subject or f'The {name} stage'} compiles in {found.compile_seconds:.0f} s, and trains on "
            f"{found.images_a_second:,.1f} images a second in batches of {found.batch_size}."
            for name, found in stages.items()
        ]
        if not stages:
            throughput = _measure_pass(method.for_learning().main.encoder, data, self.hosts)
            self.throughputs = [throughput]
            facts["pass"] = throughput._asdict()
            sentences.append(f"Nothing is trained. The backbone reads {throughput.step_rate:,.1f} images a second.")
        if peak := (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"):
            facts["peak_device_bytes"] = peak
            sentences.append(f"A device held {naturalsize(peak)} at the most.")
        return Finding(" ".join(sentences), facts=facts)

    def check_input(self) -> Finding:
        """The hosts prepare images at least as fast as the devices take them."""
        throughput = min(self.throughputs, key=lambda one: one.input_rate / one.step_rate)
        arriving, taken = throughput
        summary = f"{arriving:,.0f} images a second arrive, and the devices can take {taken:,.0f}."
        if arriving >= taken:
            return Finding(summary, facts=throughput._asdict())
        mend = _advise_on_input(self.encoder, self.data, taken / arriving)
        return Finding(summary, WARNING, f"The devices will wait. {mend}", throughput._asdict())


def _advise_on_input(encoder: Encoder, data: ImageSet, times: float) -> str:
    """What would make the input this many times as fast. That depends on where its time goes."""
    if not (encoder.renders or devices.on_cpu()):
        return "Let them crop and resize, with --config.data.pipeline=device."
    sample = (
        decode(data.images[row], reading=encoder.reading) for row in range(0, len(data), math.ceil(len(data) / SAMPLE))
    )
    if encoder.renders and all(max(image.size) <= encoder.backbone.image_size for image in sample):
        bound = "Images this small are prepared no faster on more cores"
        if jax.local_device_count() == 1:
            return f"{bound}, so only a faster core would help."
        return f"{bound}. Start more processes with fewer devices each, as launch/local.py and launch/slurm.py do."
    enough = math.ceil(times * devices.cores())
    cores = f"Give each process {enough} cores" if enough <= MOST_THREADS else "Start a process for each device"
    return f"{cores}, copy the data to a local disk, or store large photos at a smaller size."


class _InputOnly(Encoder):
    """An encoder that is fed as usual, and runs no backbone."""

    def enqueue(self, state: PyTree, inputs: Inputs, count: int, layout: devices.Layout) -> Callable[[], np.ndarray]:
        jax.block_until_ready(inputs)
        return lambda: np.zeros((count, self.dim), np.float32)


def _measure_pass(encoder: Encoder, data: ImageSet, hosts: Hosts) -> Throughput:
    backbone, layout = encoder.backbone, devices.inference_layout(encoder.backbone.tokens)
    state = encoder.adapter.init(backbone.vit.architecture, backbone.params)
    rows = np.arange(hosts.count * layout.rows * (1 if devices.on_cpu() else STEPS)) % len(data)
    given = state, data.images, rows, np.zeros(len(rows), np.int32), Context(hosts)
    encoder(*given)  # it compiles all that is timed, and refuses features that are not finite
    pixels = np.zeros((layout.rows, backbone.image_size, backbone.image_size, 3), np.uint8)
    ready, count = Inputs(pixels, np.zeros(layout.rows, np.int32)), layout.devices * layout.micro
    step = _time(lambda: encoder.encode(state, ready, count, layout))
    return Throughput(len(rows) / _time(lambda: _InputOnly(**vars(encoder))(*given)), hosts.count * count / step)


def _time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=2))


def build_tiny_task() -> tuple[Method, ImageSet]:
    """Returns prompt tuning of a tiny random ViT, and noise to learn, for a check without a config."""
    side = 32
    pixels = np.random.default_rng(0).integers(0, 256, (8 * jax.device_count(), side, side, 3), np.uint8)
    encoder = Encoder(load_backbone("random:tiny", side), TaskPrompts(blocks=2))
    training = Training(CrossEntropy(), 1, len(pixels), Optimiser(0.01, 0.01), augmentation)
    return Method(Stage(encoder, Prototypes(), training)), ImageSet(list(pixels), np.arange(len(pixels)) % 2)


def _keep_one_micro_batch(training: Training, tokens: int) -> Training:
    """A CPU goes through a batch a few images at a time. One such turn shows its rate, where all could take minutes."""
    one_turn = training.layout(tokens).micro * jax.device_count()
    return replace(training, batch_size=min(training.batch_size, one_turn))
