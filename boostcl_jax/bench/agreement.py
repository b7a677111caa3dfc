"""Whether this machine's devices give the answers of its CPU in float32."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from boostcl_jax.backbones.backbone import Backbone, load_backbone
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.bench.backbone import crop_photos
from boostcl_jax.bench.timing import Check, Comparison, call_in_new_process
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, PyTree
from boostcl_jax.storage.store import ANALYSIS, Store
from boostcl_jax.workflows.train import train

IMAGES, PREFIX_LENGTH = 4, 5
TOLERANCES = {"float32": (1e-4, 1e-3), "bfloat16": (0.03, 0.1)}  # of the features, and of the gradient
LEAST_AGREEMENT = 0.95  # of a tiny run's test labels. Training enlarges rounding, and some images are near ties
TASKS = 3  # the callback that stops a run may come a task late
TINY_RUN = {
    "backbone.name": "random:tiny",
    "backbone.image_size": 32,
    "backbone.dtype": "float32",
    "data.num_classes": 2 * TASKS,
    "data.num_tasks": TASKS,
    "data.max_per_class": 25,
    "head.width": 256,
    "train.epochs": 1,
    "replay.epochs": 1,
}


class _Interruption(Exception):
    """Ends a run between its tasks."""


def compare_backbone(name: str, image_size: int) -> Iterator[Comparison]:
    """Compares the features under a prefix, and the prefix's gradient. bfloat16 takes any fused attention."""
    exact, pixels = load_backbone(name, image_size), crop_photos(IMAGES, image_size)
    rounded = load_backbone(name, image_size, dtype="bfloat16", attention="fused")
    sides = {f"bfloat16 with {'fused' if rounded.fuses_attention else 'plain'} attention": rounded}
    if not devices.on_cpu():
        sides["float32"] = exact
    expected, checks = _differentiate(exact, pixels, jax.local_devices(backend="cpu")[0]), []
    for side, backbone in sides.items():
        found, tolerances = _differentiate(backbone, pixels, jax.local_devices()[0]), TOLERANCES[side.split()[0]]
        for what, ours, theirs, tolerance in zip(("features", "gradient"), found, expected, tolerances, strict=True):
            checks.append(Check.close(f"Same {what} in {side}", ours, theirs, tolerance))
    yield Comparison(f"Against the CPU in float32: {name} at {image_size} px", [], checks=checks)


def compare_runs(methods: Sequence[str]) -> Iterator[Comparison]:
    """Compares a tiny run of each method, stopped after its first task and resumed, with a whole one on the CPU."""
    if devices.on_cpu():
        whole = _run_each(methods)
    else:
        whole = call_in_new_process(_run_each, methods, setup=_use_cpu)
    for method, expected in zip(methods, whole, strict=True):
        with tempfile.TemporaryDirectory() as workdir, jax.default_matmul_precision("highest"):
            with contextlib.suppress(_Interruption):
                train(f"digits:{method}", workdir, overrides=TINY_RUN, callback=_interrupt_after_a_task)
            name = f"Same labels as a whole run on the CPU, resumed after task {Store(workdir).current()} of {TASKS}"
            check = Check.same_labels(name, _predict_after_run(method, workdir), expected, LEAST_AGREEMENT)
        yield Comparison(f"A tiny run of {method}", [], checks=[check])


def _differentiate(backbone: Backbone, pixels: np.ndarray, device: jax.Device) -> tuple[np.ndarray, np.ndarray]:
    """The features under a random prefix in the first block, and the gradient that reaches it through all others."""
    rng = np.random.default_rng(0)
    prefix = rng.standard_normal((len(pixels), 2, PREFIX_LENGTH, backbone.dim), np.float32)
    direction = rng.standard_normal((len(pixels), backbone.dim), np.float32)
    placed = jax.device_put((backbone.params, pixels, prefix, direction), device)
    with jax.default_matmul_precision("highest" if backbone.vit.dtype == jnp.float32 else None):
        return jax.device_get(_pull_back(backbone.vit, *placed))


@functools.partial(jax.jit, static_argnames="vit")
def _pull_back(vit: ViT, weights: PyTree, pixels: Array, prefix: Array, direction: Array) -> tuple[Array, Array]:
    features, pull_back = jax.vjp(lambda prefix: vit.features(weights, pixels, prefixes=[prefix]), prefix)
    return features, pull_back(direction)[0]


def _run_each(methods: Sequence[str]) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as root, jax.default_matmul_precision("highest"):
        return [_predict_after_run(method, f"{root}/{method}") for method in methods]


def _predict_after_run(method: str, workdir: str) -> np.ndarray:
    train(f"digits:{method}", workdir, overrides=TINY_RUN)
    with np.load(Path(workdir, ANALYSIS)) as analysis:
        return analysis["predictions"]


def _interrupt_after_a_task(metrics: dict[str, float]) -> None:
    if "images" in metrics:
        raise _Interruption


def _use_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
