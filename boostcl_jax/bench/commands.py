"""What a user waits for: each command as a process and as a Python function, and the share that is not the backbone."""

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import boostcl_jax
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.bench.backbone import crop_photos, prepare_pass
from boostcl_jax.bench.input import Kind, write_images
from boostcl_jax.bench.timing import Comparison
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

    def start(self) -> tuple[Path, Path, Path]:
        """Empties the scratch folder. Returns a copy of the known model there, and places for a merge and an export."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        return shutil.copytree(self.known, self.scratch / "model"), self.scratch / "merged", self.scratch / "export"


def time_all(backbone: str, image_size: int, counts: Sequence[int]) -> Iterator[Comparison]:
    """Yields a table of all commands, at their defaults, for each number of photos and each of their `SIDES`."""
    rates = {way: _call_apart(_time_backbone, backbone, image_size, way == "command") for way in ("command", "python")}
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
                seconds["python"] = _call_apart(_time_functions, space, backbone, image_size)
                rows = [_describe(name, count, seconds, rates) for name in DTYPES]
                yield Comparison(f"Commands: {backbone}, {count} JPEG files of {sides[0]} x {sides[1]}", [], rows=rows)


def _describe(name: str, count: int, seconds: ByWay, rates: ByWay) -> dict[str, Any]:
    """Each way's time, and the share of it that a backbone at its full rate would not need for as many images."""
    row: dict[str, Any] = {"command": name}
    for way, times in seconds.items():
        total, backbone = times.get(name), count / rates[way][dtype] if (dtype := DTYPES[name]) else 0
        row[f"{way}_seconds"] = total
        row[f"{way}_percent_not_backbone"] = total and round(100 * max(1 - backbone / total, 0))
    return row


def _write_classes(folder: Path, count: int, sides: tuple[int, int], seed: int = 0) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for number, file in enumerate(write_images(folder, Kind(sides, "jpg", count, count), seed)):
        (place := folder / f"class-{number % CLASSES}").mkdir(exist_ok=True)
        file.rename(place / file.name)


def _time_commands(space: Workspace) -> dict[str, float]:
    """From each process's start to its end. `embed` is no command."""
    model, merged, exported = space.start()
    arguments: dict[str, tuple[Path, ...]] = dict.fromkeys(("learn", "predict", "evaluate"), (model, space.photos))
    arguments |= {"merge": (merged, model, space.other), "export": (model, exported), "forget": (model, space.photos)}
    return {name: _run_command(name, *words) for name, words in arguments.items()}


def _run_command(*words: str | Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "boostcl_jax", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`boostcl {words[0]}` failed, and so cannot be timed: {done.stderr.strip()}")
    return time.perf_counter() - start


def _time_functions(space: Workspace, backbone: str, image_size: int) -> dict[str, float]:
    """One program calls each in turn, and makes no settings. The first to need a compiled pass waits for it."""
    (model, merged, exported), files = space.start(), sorted(space.photos.glob("*/*"))
    calls = {
        "learn": lambda: boostcl_jax.learn(model, space.photos),
        "predict": lambda: boostcl_jax.load(model).predict(files),
        "evaluate": lambda: boostcl_jax.evaluate(model, space.photos),
        "merge": lambda: boostcl_jax.merge(merged, model, space.other),
        "export": lambda: boostcl_jax.export(model, exported),
        "forget": lambda: boostcl_jax.forget(model, space.photos),
        "embed": lambda: boostcl_jax.embed(files, backbone, image_size),
    }
    return {name: timeit.timeit(call, number=1) for name, call in calls.items()}


def _time_backbone(name: str, image_size: int, configured: bool) -> dict[str, float]:
    """The images a second of a bare pass in each arithmetic, with or without the commands' settings."""
    if configured:
        process.configure()
    rates, pixels = {}, crop_photos(PROBES, image_size)
    for dtype in ("float32", "auto"):
        run = prepare_pass(Encoder(load_backbone(name, image_size, dtype=dtype), Frozen()), pixels)
        rates[dtype] = PROBES / min(timeit.repeat(run, number=1, repeat=4))
    return rates


def _call_apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
