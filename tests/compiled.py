"""The memory that the compiler plans for a training step and for the ridge head. No weights are read.

`python -m tests.compiled` prints the table of docs/scaling.md.
"""

import contextlib
import dataclasses
import functools
import re
from unittest import mock

import jax
import numpy as np
from tabulate import tabulate

from boostcl_jax import UserError, config, methods
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.diagnostics import budget, step_memory
from boostcl_jax.heads import xla
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.methods import builder
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.training import stage as training

VIT_B = Architecture(dim=768, depth=12, heads=12, mlp_dim=3072, patch=16)


def weightless(name, overrides, architecture=VIT_B):
    """A config's method on a backbone of zeros, which take no memory. It is in float32, as the estimates are."""

    def load(name, image_size, **_):
        pixels = jax.ShapeDtypeStruct((1, image_size, image_size, 3), np.uint8)
        shapes = jax.eval_shape(ViT(architecture._replace(depth=1)).init, jax.random.key(0), pixels)["params"]
        shapes |= {f"block_{index}": shapes["block_0"] for index in range(architecture.depth)}
        params = jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), leaf.shape), shapes)
        return Backbone(name, ViT(architecture), params, image_size, "")

    with mock.patch.object(builder, "load_backbone", load):
        return methods.build(config.resolved(config.load(*name.split(":")), overrides))


class _Planned(Exception):
    pass


def step_bytes(method, name="main"):
    """What one device holds in the very step that training makes for a stage."""
    make_step, stage, state = loop.make_step, method.stages[name], learner.init(method).stages[name]

    def planned(step, *arguments):
        plan = step.lower(*arguments).compile().memory_analysis()
        raise _Planned(plan.argument_size_in_bytes + _added(plan))

    images = ImageSet([np.zeros((32, 32, 3), np.uint8)] * 10, np.arange(10))
    queries = np.zeros((10, method.query.dim), np.float32) if method.query else None
    task = training.TaskData(images, np.zeros(10, np.int32), queries, True, (0,), name)
    try:
        with mock.patch.object(loop, "make_step", lambda *given: functools.partial(planned, make_step(*given))):
            training.train(stage.encoder, stage.head, stage.training, state[:2], state.memory, task, Context())
    except _Planned as stop:
        return stop.args[0]


def head_bytes(head, dim, samples, classes):
    """What one device holds for each view that a ridge head learns at once.

    One view learns a task, with kernels that are compiled and give zeros. At each call, the arrays that are alive
    are added to what the compiler plans for the kernel.
    """
    before, plans, peaks = jax.live_arrays(), {}, []

    def planned(kernel, *arguments):
        if any(isinstance(argument, jax.core.Tracer) for argument in arguments):  # called by another kernel
            return kernel(*arguments)
        lowered = kernel.lower(*arguments)
        if (text := lowered.as_text()) not in plans:
            plans[text] = lowered.compile().memory_analysis()
        alive = {array.unsafe_buffer_pointer(): array.nbytes for array in jax.live_arrays() if id(array) not in old}
        peaks.append(sum(alive.values()) + _added(plans[text]))
        if plans[text].alias_size_in_bytes:
            arguments[0].delete()
        return xla.place(np.zeros(lowered.out_info.shape, np.float32))

    old, kernels = set(map(id, before)), ("project", "add_gram", "factorise", "solve", "whiten", "matmul")
    features = np.random.default_rng(0).standard_normal((samples, dim), np.float32)
    view = dataclasses.replace(head, views=1, kernels="xla")
    with mock.patch.multiple(xla, **{name: functools.partial(planned, getattr(xla, name)) for name in kernels}):
        view.update(view.init(dim), features, np.arange(samples) % classes, {})
    return max(peaks)


def _added(plan):
    return plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes


@contextlib.contextmanager
def on_one_chip(gigabytes, host=64):
    """Makes the devices pass for one accelerator of this many GB, as far as layouts and the memory check go."""
    sizes = {"device_memory": lambda: gigabytes * 1e9, "host_memory": lambda: host * 1e9}
    with (
        mock.patch.multiple(devices, on_cpu=lambda: False, **sizes),
        mock.patch.multiple(jax, device_count=lambda: 1, local_device_count=lambda: 1),
    ):
        yield


def step_estimate(method, name="main"):
    """The memory check's figure for what `step_bytes` measures."""
    stage = method.stages[name]
    backbone, step = stage.encoder.backbone, step_memory.of_step(method, stage, stage.training, 10)
    return step_memory.size(backbone.params) + step.total(stage.training.layout(backbone.tokens))


CHIPS = {"16 GB chip": 16, "24 GB GPU": 18, "32 GB chip": 32}  # JAX takes three quarters of a GPU
CASES = [
    ("boostcl", {}, "main"),
    ("l2p", {}, "main"),
    ("cpp", {}, "main"),
    ("ranpac", {"adapter.kind": "lora"}, "main"),
    ("ranpac", {"adapter.kind": "ssf"}, "main"),
    ("slca", {}, "main"),
    ("hide-sdl", {}, "first"),
    ("ridge+boost", {"head.schedule": "sequential"}, None),
    ("ridge+boost", {"head.schedule": "batched"}, None),
]


def row(name, overrides, stage):
    method = weightless(f"cifar100:{name}", overrides)
    with on_one_chip(32):
        whole = budget.estimate(method, 5000, 100, 10).device
        if stage:
            micro = method.stages[stage].training.layout(method.main.encoder.backbone.tokens).micro
            estimate = step_estimate(method, stage)
        else:
            micro, estimate = None, method.main.head.footprint(VIT_B.dim, 5000, 100).device
    if stage:
        planned = step_bytes(
            weightless(f"cifar100:{name}", overrides | {"train.micro_batch": micro, "data.pipeline": "device"}), stage
        )
    else:
        head = method.main.head
        planned = head_bytes(head, VIT_B.dim, 5000, 100) * (head.views if head.schedule == "batched" else 1)
    return [name, overrides, stage, micro, planned / 1e9, estimate / 1e9, whole / 1e9, *verdicts(method)]


def micro_batches(method):
    stages = [stage for stage in method.stages.values() if stage.training]
    return [stage.training.layout(stage.encoder.backbone.tokens).micro for stage in stages]


def verdicts(method):
    for gigabytes in CHIPS.values():
        try:
            with on_one_chip(gigabytes):
                before, after = micro_batches(method), micro_batches(budget.fit_to_memory(method, 5000, 100, 10)[0])
            yield "fits" if after == before else f"{max(after)} at once"
        except UserError as refusal:
            yield " ".join(re.findall(r"--config\.([\w.]+=\w+)", str(refusal)))


if __name__ == "__main__":
    headers = ["method", "overrides", "stage", "images", "compiler", "estimate", "run", *CHIPS]
    print(tabulate([row(*case) for case in CASES], headers, tablefmt="pipe", floatfmt=".1f"))
