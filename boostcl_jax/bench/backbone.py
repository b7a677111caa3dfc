"""The ViT's pass and its training steps in each arithmetic of this machine, against the best of other engines."""

import importlib.util
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from boostcl_jax import onnx
from boostcl_jax.adapters.averaged import Averaged
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.peft import LowRank
from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.backbones import seeded
from boostcl_jax.backbones.backbone import Backbone, fastest_dtype, load_backbone
from boostcl_jax.bench.timing import Check, Comparison, Ratio, Side, Timing, race
from boostcl_jax.defaults import OWN_TRAINING
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.heads.prototypes import unit
from boostcl_jax.images.views import augmentation
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import PyTree, padded
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.training import stage
from boostcl_jax.training.criteria import CrossEntropy
from boostcl_jax.training.objective import Constants, Examples, Objective

logger = logging.getLogger(__name__)

OURS = "boostcl"
CLASSES = 10
PATCH_DROPOUT = OWN_TRAINING["train.patch_dropout"]
LARGEST_ONNX = 1.9 * 2**30  # bytes of weights; one file holds 2 GiB
PASS_TARGET, INT8_TARGET, STEP_TARGET, TRAINING_TARGET = 1.1, 1, 1.25, 2  # times the best peer's speed
ACCELERATOR_TARGET = 2  # of a step, times the speed of PyTorch's eager one
LEAST_COSINES = {"bfloat16": 0.999, "int8": 0.98}  # of our features with those in float32
LOSS_TOLERANCES = {"float32": 0.01, "bfloat16": 0.1}
STEPS: dict[str, tuple[Adapter, Optimiser]] = {
    "Prefix": (TaskPrompts(), Optimiser(adapter_rate=0.03, head_rate=0.005, schedule="constant")),
    "LoRA": (Averaged(LowRank()), Optimiser(adapter_rate=0.001, head_rate=0.001, schedule="constant")),
}


class Entry(NamedTuple):
    """The name of a side: which engine runs, in what arithmetic, and how."""

    engine: str
    dtype: str
    detail: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


class Sides(NamedTuple):
    """A backbone by dtype: ours, and any twins in PyTorch. A race compares all with the first of ours."""

    name: str
    ours: dict[str, Backbone]
    peers: dict[str, Any]


Runs = dict[Entry, Side]


def against_peers(name: str, image_size: int, batch_size: int, repeats: int, torch: bool) -> Iterator[Comparison]:
    """Yields the timings of a pass, a prefix step and a LoRA step, with checks that the sides agree.

    Args:
        name: The backbone.
        image_size: The side of the images.
        batch_size: Their number.
        repeats: How often each side is timed.
        torch: Whether PyTorch takes part, and with it the engines that run its ONNX export.
    """
    sides = load_sides(name, image_size, dict.fromkeys(["float32", fastest_dtype()]), torch)
    pixels = crop_photos(batch_size, image_size)
    yield race_passes(sides, pixels, repeats)
    for kind in STEPS:
        yield race_steps(kind, sides, pixels, repeats)


def load_sides(name: str, image_size: int, dtypes: Iterable[str], torch: bool) -> Sides:
    """Returns our backbone in each dtype, and with `torch` its twin."""
    if not torch:
        return Sides(name, {dtype: load_backbone(name, image_size, dtype=dtype) for dtype in dtypes}, {})
    from boostcl_jax.bench import torch_vit

    with tempfile.TemporaryDirectory() as folder:
        source = name
        if name.startswith(seeded.PREFIX):  # Transformers reads files, so it draws the weights for both
            torch_vit.write_random(load_backbone(name, image_size), folder)
            source = folder
        ours = {dtype: load_backbone(source, image_size, dtype=dtype) for dtype in dtypes}
        return Sides(name, ours, {dtype: torch_vit.TorchViT(backbone, dtype) for dtype, backbone in ours.items()})


def crop_photos(count: int, size: int) -> np.ndarray:
    """Returns random crops of scikit-learn's two photos. Noise would say little about what rounding loses."""
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    view, rng = augmentation(size, min_area=0.1), np.random.default_rng(0)
    return np.stack([view(photos[number % 2], rng) for number in range(count)])


def prepare_pass(encoder: Encoder, pixels: np.ndarray) -> Callable[[], np.ndarray]:
    """Returns a function that gives a frozen encoder's features of these pixels, and does nothing else."""
    layout = devices.inference_layout(encoder.backbone.tokens)
    blocks = [pixels[start : start + layout.rows] for start in range(0, len(pixels), layout.rows)]
    inputs = [(Inputs(padded(block, layout.rows), np.zeros(layout.rows, np.int32)), len(block)) for block in blocks]
    return lambda: np.concatenate(list(encoder.encode_stream(None, inputs, layout)))


def race_passes(sides: Sides, pixels: np.ndarray, repeats: int, engines: bool = True) -> Comparison:
    """Times a pass. With `engines`, a CPU also takes it in int8, ONNX Runtime and OpenVINO."""
    name, backbones, peers = sides
    ours, has_engines = dict(backbones), engines and devices.on_cpu() and onnx.installed()
    if has_engines:
        ours["int8"] = replace(ours["float32"], int8=True)
    elif engines and devices.on_cpu():
        logger.warning('int8, ONNX Runtime and OpenVINO are left out. To add them: pip install ".[onnx]"')
    runs: Runs = {Entry(OURS, dtype): prepare_pass(Encoder(one, Frozen()), pixels) for dtype, one in ours.items()}
    for dtype, peer in peers.items():
        for size in _choose_peer_sizes(len(pixels), 1, 4):
            runs[Entry("PyTorch", dtype, f"{size} at once")] = partial(peer.features, pixels, size)
    if peers and has_engines:
        runs |= _prepare_exported_passes(peers, pixels)
    timings, answers = race(runs, repeats)

    reference = next(iter(runs))
    exact = answers[reference]
    cosines = {entry: float(np.sum(unit(found) * unit(exact), axis=1).min()) for entry, found in answers.items()}
    ratios = [
        *_compare_speed(
            "Under dtype auto", Entry(OURS, fastest_dtype()), ("float32", "bfloat16"), timings, PASS_TARGET
        ),
        *_compare_speed("In float32", Entry(OURS, "float32"), ("float32",), timings),
        *_compare_speed("In int8", Entry(OURS, "int8"), ("int8",), timings, INT8_TARGET),
    ]
    checks = []
    for entry, cosine in cosines.items():
        if entry == reference:
            continue
        if entry.engine == OURS and (least := LEAST_COSINES.get(entry.dtype)):
            checks.append(Check(f"{entry.dtype} keeps a cosine of {least}", cosine >= least, f"at least {cosine:.5f}"))
        elif entry.engine != OURS and entry.dtype == reference.dtype:
            tolerance = 0.05 if entry.dtype == "bfloat16" else 1e-3 if devices.on_cpu() else 1e-2
            checks.append(Check.close(f"Same features as {entry}", exact, answers[entry], tolerance))
    rows = [_describe_rate(timings[entry], pixels) | {"lowest_cosine": cosines[entry]} for entry in runs]
    title = f"Pass without gradients: {_describe_work(name, pixels)}"
    return Comparison(title, list(timings.values()), ratios, checks, rows=rows)


def _prepare_exported_passes(peers: Mapping[str, Any], pixels: np.ndarray) -> Runs:
    from boostcl_jax.bench import exported

    makers: dict[Entry, Callable[[Path], exported.Forward]] = {
        Entry("ONNX Runtime", "float32"): exported.onnx_runtime,
        Entry("ONNX Runtime", "int8"): exported.onnx_runtime_int8,
    }
    if importlib.util.find_spec("openvino"):
        makers |= {Entry("OpenVINO", dtype): partial(exported.openvino, dtype=dtype) for dtype in peers}
    else:
        logger.warning('OpenVINO is left out. To add it: pip install ".[openvino]"')
    if sum(weights.nbytes for weights in peers["float32"].model.parameters()) > LARGEST_ONNX:
        logger.warning("ONNX Runtime and OpenVINO are left out, as the weights do not fit in one ONNX file.")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        peers["float32"].export(pixels[0], file := Path(folder) / "plain.onnx")
        return {entry: partial(make(file), pixels) for entry, make in makers.items()}


def race_steps(kind: str, sides: Sides, pixels: np.ndarray, repeats: int, dropout: bool = True) -> Comparison:
    """Times one of the `STEPS`. With `dropout`, our LoRA step is also taken with patch dropout."""
    name, backbones, peers = sides
    (adapter, optimiser), backbone, rng = STEPS[kind], next(iter(backbones.values())), np.random.default_rng(0)
    labels, fastest = rng.integers(0, CLASSES, len(pixels), np.int32), fastest_dtype()
    state, trained = adapter.propose(rng, adapter.init(backbone.vit.architecture, backbone.params))
    known = stage.task_classes(CLASSES, Clusters.none(backbone.dim))
    params = {"adapter": trained, "head": CrossEntropy().init(rng, backbone.dim, len(known.present))}
    examples = Examples(Inputs(pixels, np.zeros_like(labels), seeds=np.arange(len(labels), dtype=np.uint32)), labels)

    def ours(dtype: str, patch_dropout: float = 0.0) -> Callable[[], float]:
        training = stage.Training(CrossEntropy(), 1, len(pixels), optimiser, augmentation, patch_dropout=patch_dropout)
        constants = Constants(backbones[dtype].weights, adapter.only(state, 0), known)
        return _prepare_step(backbones[dtype], adapter, training, params, constants, examples)

    runs: Runs = {Entry(OURS, dtype): ours(dtype) for dtype in backbones}
    dropping = Entry(OURS, fastest, f"patch dropout {PATCH_DROPOUT}")
    if kind == "LoRA" and dropout:  # which is what our own recipes train
        runs[dropping] = ours(fastest, PATCH_DROPOUT)
    if kind == "LoRA" and any(None in peer.linears.values() for peer in peers.values()):
        logger.warning("PyTorch's LoRA step is left out, as its dense layers are cut otherwise than ours.")
        peers = {}
    for dtype, peer in peers.items():
        for size in _choose_peer_sizes(len(pixels), 4):
            step = peer.trainer(params, CLASSES, optimiser, pixels, labels, size)
            runs[Entry("PyTorch", dtype, f"{size} at once")] = step
    losses = {entry: list[float]() for entry in runs}

    def take_step(entry: Entry) -> None:
        losses[entry].append(runs[entry]())

    timings, _ = race({entry: partial(take_step, entry) for entry in runs}, repeats)

    target = STEP_TARGET if devices.on_cpu() else ACCELERATOR_TARGET
    ratios = [
        *_compare_speed("On whole images", Entry(OURS, fastest), tuple(backbones), timings, target),
        *_compare_speed("With patch dropout, the peer without", dropping, tuple(backbones), timings, TRAINING_TARGET),
    ]
    exact = next(iter(runs))
    checks = [  # the first loss would not depend on the gradient
        Check.close(f"Same loss after a step as {entry}", losses[exact][1], found[1], LOSS_TOLERANCES[entry.dtype])
        for entry, found in losses.items()
        if entry not in (exact, dropping)
    ]
    rows = [_describe_rate(timing, pixels) for timing in timings.values()]
    return Comparison(f"{kind} step: {_describe_work(name, pixels)}", list(timings.values()), ratios, checks, rows=rows)


def _prepare_step(
    backbone: Backbone, adapter: Adapter, training: stage.Training, params: PyTree, frozen: Constants, batch: Examples
) -> Callable[[], float]:
    layout, optimiser = training.layout(backbone.tokens), training.optimiser
    objective = Objective(backbone.vit, adapter, training.criterion, patch_dropout=training.patch_dropout)
    step = loop.make_step(objective, optimiser)
    stacked = loop.stack_batch(loop.share_of(batch, layout, Hosts.of_run()), layout)
    carry, frozen = devices.replicate(((params, optimiser.direction().init(params)), frozen))

    def run() -> float:
        nonlocal carry
        carry, loss = step(carry, frozen, loop.ScheduleValues.at(0, optimiser), stacked)
        return float(loss)

    return run


def _compare_speed(
    name: str, ours: Entry, dtypes: tuple[str, ...], timings: Mapping[Entry, Timing], target: float | None = None
) -> list[Ratio]:
    """Returns our speed over that of the fastest peer in one of these dtypes, if both ran."""
    peers = [timing for entry, timing in timings.items() if entry.engine != OURS and entry.dtype in dtypes]
    if not peers or ours not in timings:
        return []
    best = min(peers, key=lambda timing: timing.seconds)
    name, speed = f"{name}: speed / the best peer's ({best.name})", best.seconds / timings[ours].seconds
    return [Ratio.at_least(name, speed, target)]


def _choose_peer_sizes(images: int, *on_cpu: int) -> list[int]:
    """How many images PyTorch is tried with at once. Only on a CPU can few be faster than many."""
    sizes = (*on_cpu, images) if devices.on_cpu() else (devices.LARGEST_PASS,)
    return sorted({min(size, images) for size in sizes})


def _describe_work(name: str, pixels: np.ndarray) -> str:
    return f"{name}, {len(pixels)} images of {pixels.shape[1]} px"


def _describe_rate(timing: Timing, pixels: np.ndarray) -> dict[str, Any]:
    return {"side": timing.name, "images_a_second": len(pixels) / timing.seconds}
