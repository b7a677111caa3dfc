"""What a user waits for: each command as a process and as a Python function, and the share that is not the backbone."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import boostcl_jax
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.bench.backbone import crop_photos, prepare_pass
from boostcl_jax.bench.input import Kind, write_images
from boostcl_jax.bench.timing import Comparison, call_in_new_process
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.runtime import process

COUNTS = (1, 100, 2000)
SIDES = ((320, 240), (1600, 1200))  # of the photos
CLASSES = 10
KNOWN = 20  # images that the model has learned beforehand, so that it survives `forget`
PROBES = 32  # images on which the backbone alone is timed

DTYPES = {
    "learn": "float32", "predict": "auto", "evaluate": "auto", "merge": None, "export": None, "forget": "float32",
    "embed": "float32",
}  # fmt: skip
"""The commands in the order in which they run, each with the arithmetic of its pass, if it makes one."""

ByWay = dict[str, dict[str, float]]
"""Figures under "command" and under "python"."""


class Workspace(NamedTuple):
    """The files of one run through the commands."""

    known: Path  # a model of the `KNOWN` images
    other: Path  # a model of as many others, to merge with
    photos: Path  # a class folder
    scratch: Path

    def start(self) -> dict[str, tuple[Path, ...]]:
        """Puts a fresh copy of the known model in the scratch folder, and returns each command's arguments."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        model = shutil.copytree(self.known, self.scratch / "model")
        return {
            **dict.fromkeys(("learn", "predict", "evaluate"), (model, self.photos)),
            "merge": (self.scratch / "merged", model, self.other),
            "export": (model, self.scratch / "export"),
            "forget": (model, self.photos),
        }


def time_all(backbone: str, image_size: int, counts: Sequence[int]) -> Iterator[Comparison]:
    """Yields a table of all commands, at their defaults, for each number of photos and each of their `SIDES`."""
    setups = {"command": process.configure, "python": None}  # only a command makes process-wide settings
    rates = {way: call_in_new_process(_time_backbone, backbone, image_size, setup=one) for way, one in setups.items()}
    flags = [f"--config.backbone.name={backbone}", f"--config.backbone.image_size={image_size}"]
    with tempfile.TemporaryDirectory() as temporary:
        space = Workspace(*(Path(temporary, name) for name in Workspace._fields))
        for seed, model in enumerate((space.known, space.other), start=1):
            _write_classes(space.photos, KNOWN, SIDES[0], seed)
            _run_command("learn", model, space.photos, *flags)
        for count in (1, KNOWN):  # which fills the caches of compiled programs, as a user's first commands do
            _write_classes(space.photos, count, SIDES[0])
            _time_commands(space)
        for count in counts:
            for sides in SIDES:
                _write_classes(space.photos, count, sides)
                seconds = {"command": _time_commands(space)}
                seconds["python"] = call_in_new_process(_time_functions, space, backbone, image_size)
                rows = [_describe(name, count, seconds, rates) for name in DTYPES]
                yield Comparison(f"Commands: {backbone}, {count} JPEG files of {sides[0]} x {sides[1]}", [], rows=rows)


def _describe(name: str, count: int, seconds: ByWay, rates: ByWay) -> dict[str, Any]:
    """Returns each way's time, and the share of it that remains after a bare pass over as many images."""
    row: dict[str, Any] = {"command": name}
    for way, times in seconds.items():
        total, dtype = times.get(name), DTYPES[name]
        backbone = count / rates[way][dtype] if dtype else 0
        row[f"{way}_seconds"] = total
        row[f"{way}_percent_not_backbone"] = total and round(100 * max(1 - backbone / total, 0))
    return row


def _write_classes(folder: Path, count: int, sides: tuple[int, int], seed: int = 0) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for number, file in enumerate(write_images(folder, Kind(sides, "jpg", count, count), seed)):
        os.renames(file, folder / f"class-{number % CLASSES}" / file.name)


def _time_commands(space: Workspace) -> dict[str, float]:
    """Returns the seconds from each process's start to its end. `embed` is no command."""
    return {name: _run_command(name, *arguments) for name, arguments in space.start().items()}


def _run_command(*words: str | Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "boostcl_jax", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`boostcl {words[0]}` failed, and so cannot be timed: {done.stderr.strip()}")
    return time.perf_counter() - start


def _time_functions(space: Workspace, backbone: str, image_size: int) -> dict[str, float]:
    """Returns the seconds of each function, called in turn. The first to need a compiled pass waits for it."""
    arguments, files = space.start(), sorted(space.photos.glob("*/*"))

    def call(name: str) -> None:
        if name == "predict":
            boostcl_jax.load(arguments[name][0]).predict(files)
        elif name == "embed":
            boostcl_jax.embed(files, backbone, image_size)
        else:
            getattr(boostcl_jax, name)(*arguments[name])

    return {name: timeit.timeit(partial(call, name), number=1) for name in DTYPES}


def _time_backbone(name: str, image_size: int) -> dict[str, float]:
    """Returns the images a second of a bare pass in each arithmetic."""
    rates, pixels = {}, crop_photos(PROBES, image_size)
    for dtype in ("float32", "auto"):
        run = prepare_pass(Encoder(load_backbone(name, image_size, dtype=dtype), Frozen()), pixels)
        rates[dtype] = PROBES / min(timeit.repeat(run, number=1, repeat=4))
    return rates
