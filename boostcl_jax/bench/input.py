"""What a training image costs the host, on the path that an accelerator run takes, against Pillow and torchvision."""

import importlib
import logging
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from PIL import Image
from sklearn.datasets import load_sample_images

from boostcl_jax.bench.timing import Check, Comparison, Ratio, Timing, race
from boostcl_jax.images.feed import Feed
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.images.threads import MOST_THREADS
from boostcl_jax.images.views import Crop, augmentation
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.training import stage
from boostcl_jax.training.criteria import CrossEntropy
from boostcl_jax.training.objective import Examples

logger = logging.getLogger(__name__)

OURS = "boostcl"
TARGETS = {"Pillow": 1 / 3, "torchvision": 1, "torchvision without workers": None}  # of our CPU time over the peer's
BATCH_SIZE = 128
MIN_AREA, BRIGHTNESS = 0.08, 63 / 255  # BoostCL's augmentation on CIFAR-100
EPOCHS = 5  # the fewest of any published config, so that decoding once is not spread thinly

Runs = dict[str, Callable[[], int]]
"""The sides, each of which returns its number of images."""


class Kind(NamedTuple):
    """The files of one comparison."""

    sides: tuple[int, int]
    suffix: str
    files: int  # They are read in turn, and each reading counts as another image.
    images: int


KINDS = {
    "cifar": Kind((32, 32), "png", files=64, images=1024),
    "photo": Kind((500, 375), "jpg", files=16, images=256),
    "camera": Kind((4000, 3000), "jpg", files=2, images=8),
}


def against_peers(size: int, repeats: int, peers: bool) -> Iterator[Comparison]:
    """Yields the host's CPU time for each of the `KINDS`, from the files to batches on the devices.

    Args:
        size: The side of the views.
        repeats: How often each side is timed.
        peers: Whether Pillow and torchvision take part.
    """
    view = augmentation(size, min_area=MIN_AREA, brightness=BRIGHTNESS)
    torchvision = peers and _has_torchvision()
    with tempfile.TemporaryDirectory() as folder:
        for name, kind in KINDS.items():
            paths = write_images(Path(folder) / name, kind)
            if name == "cifar":
                amount, runs = f"{EPOCHS} epochs", _prepare_small_images(paths, view, peers)
            else:
                amount, runs = "1 epoch", _prepare_photos(paths, view, torchvision)
            timings, costs = _race_cpu_time(runs, repeats)
            ratios = [Ratio(f"{side}: CPU ms an image", cost) for side, cost in costs.items()]
            ratios.append(Ratio("host cores for 1,000 images a second", costs[OURS]))
            for peer in sorted(TARGETS.keys() & costs.keys()):
                ratios.append(Ratio.at_most(f"CPU time / {peer}", costs[OURS] / costs[peer], TARGETS[peer]))
            files = f"{kind.images} {kind.suffix.upper()} files of {kind.sides[0]} x {kind.sides[1]}"
            title = f"Training input, {name}: {files}, {OURS} for {amount}"
            yield Comparison(title, timings, ratios, [_check_views(paths, view)], {"host_ms": {name: costs[OURS]}})


def write_images(folder: Path, kind: Kind, seed: int = 0) -> list[Path]:
    """Writes parts of scikit-learn's two photos, with a sensor's grain, and returns each image's file."""
    folder.mkdir()
    photos, rng = load_sample_images().images, np.random.default_rng(seed)
    files = [folder / f"{number}.{kind.suffix}" for number in range(kind.files)]
    for number, file in enumerate(files):
        left, top = rng.integers((140, 52)).tolist()
        part = Image.fromarray(photos[number % 2]).resize(kind.sides, box=(left, top, left + 500, top + 375))
        grain = rng.integers(-4, 5, (part.height, part.width, 1), np.int16)
        Image.fromarray((np.asarray(part) + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
    return [files[number % kind.files] for number in range(kind.images)]


def _prepare_small_images(paths: list[Path], view: Crop, peers: bool) -> Runs:
    runs: Runs = {
        OURS: partial(_feed, paths, view, EPOCHS),
        f"{OURS}, first epoch": partial(_feed, paths, view, 1),
        f"{OURS}, data.pipeline=host": partial(_feed, paths, view, 1, on_device=False),
    }
    return runs | ({"Pillow": partial(_crop_with_pillow, paths, view)} if peers else {})


def _prepare_photos(paths: list[Path], view: Crop, torchvision: bool) -> Runs:
    """The figure that counts is for photos that do not fit in memory, and are decoded in every epoch."""
    runs: Runs = {
        OURS: partial(_feed, paths, view, 1, kept_share=0),
        f"{OURS}, kept for {EPOCHS} epochs": partial(_feed, paths, view, EPOCHS),
    }
    if torchvision:
        runs["torchvision"] = _prepare_torchvision(paths, view, min(devices.cores(), MOST_THREADS))
        runs["torchvision without workers"] = _prepare_torchvision(paths, view, 0)
    return runs


def _race_cpu_time(runs: Runs, repeats: int) -> tuple[list[Timing], dict[str, float]]:
    """Returns the timings, and each side's median CPU milliseconds an image."""
    spent: dict[str, list[float]] = {name: [] for name in runs}

    def clock(name: str) -> None:
        workers, start = _sum_worker_seconds(), time.process_time()
        images = runs[name]()
        spent[name].append(1000 * (time.process_time() - start + _sum_worker_seconds() - workers) / images)

    timings, _ = race({name: partial(clock, name) for name in runs}, repeats)
    return list(timings.values()), {name: statistics.median(spent[name][1:]) for name in runs}


def _sum_worker_seconds() -> float:
    return sum(sum(psutil.Process(child.pid).cpu_times()[:2]) for child in multiprocessing.active_children())


def _make_epochs(paths: list[Path], view: Crop, epochs: int, on_device: bool = True, **options: Any) -> loop.Loop:
    """Returns the batches as a stage makes them, on one host."""
    zeros, batch_size = np.zeros(len(paths), np.int32), min(BATCH_SIZE, len(paths))
    training = stage.Training(CrossEntropy(), epochs, batch_size, Optimiser(0, 0), lambda _: view)
    task = stage.TaskData(ImageSet(paths, zeros), zeros, None, True, (0,), "bench")
    layout = devices.Layout(jax.local_device_count(), 1, -(-batch_size // jax.local_device_count()))
    return stage.make_epochs(training, task, Feed(paths, [view], on_device=on_device, **options), layout)


def _feed(paths: list[Path], view: Crop, epochs: int, **options: Any) -> int:
    for batch in loop.send_batches(_make_epochs(paths, view, epochs, **options)):
        jax.block_until_ready(batch)
    return epochs * len(paths)


def _check_views(paths: list[Path], view: Crop) -> Check:
    on_host, planned = (next(_make_epochs(paths[:4], view, 1, on_device).epoch(0))[0] for on_device in (False, True))
    rendered = np.asarray(jax.jit(Examples.render)(planned).inputs.pixels, int)
    error = int(np.abs(rendered - on_host.inputs.pixels).max())
    return Check("The devices make Pillow's views", error == 0, f"the largest difference is {error} of 255")


def _crop_with_pillow(paths: list[Path], view: Crop) -> int:
    """Only opens, crops and resizes: no flip, no brightness, no batch and no transfer."""
    rng = np.random.default_rng(0)
    for path in paths:
        with Image.open(path) as image:
            box = view.draw(*image.size, rng).box
            image.convert("RGB").resize((view.size, view.size), Image.Resampling.BICUBIC, box=box)
    return len(paths)


def _has_torchvision() -> bool:
    try:
        importlib.import_module("torchvision")
    except (ImportError, RuntimeError) as error:  # the second, if it was built for another PyTorch
        logger.warning("torchvision is left out (%s). To add it: pip install torchvision", error)
        return False
    return True


def _prepare_torchvision(paths: list[Path], view: Crop, workers: int) -> Callable[[], int]:
    """Returns a side that runs an epoch of the usual loader, whose bilinear filter is cheaper than our bicubic one."""
    import torch
    from torchvision import datasets, transforms

    torch.set_num_threads(1)  # as in a worker
    crop = transforms.RandomResizedCrop(view.size, (view.min_area, 1))
    steps = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    images = datasets.ImageFolder(paths[0].parents[1], steps)
    images.samples = [(path, 0) for path in paths]
    apart = {"multiprocessing_context": "spawn", "persistent_workers": True} if workers else {}  # JAX forbids a fork
    loader = torch.utils.data.DataLoader(images, max(len(paths) // 16, 1), num_workers=workers, **apart)
    return lambda: sum(len(labels) for _, labels in loader)
