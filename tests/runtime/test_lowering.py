"""The accelerators' programs, lowered here without the accelerators."""

import re

import jax
import numpy as np
import pytest

from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.heads import xla
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.images.crop_plans import CropPlanner
from boostcl_jax.images.distortions import Distorted
from boostcl_jax.images.rendering import render
from boostcl_jax.images.views import augmentation
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.training import stage
from boostcl_jax.training.criteria import Repelled
from boostcl_jax.training.objective import Constants, Examples, Objective

pytestmark = pytest.mark.parametrize("platform", ["tpu", "cuda"])


def lowered(platform, function, *arguments):
    with jax.enable_x64(True):  # or JAX would hide any float64 by rounding it
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    assert not re.findall(r".*xf64>.*", text)  # Python's scalars are converted before use
    return text


def products(text):
    found = re.findall(r"stablehlo\.dot_general.*", text)
    assert found
    return found


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_training_step(platform, backbone, dtype):
    loaded, adapter, rng = load_backbone(str(backbone), 16, dtype=dtype), TaskPrompts(), np.random.default_rng(0)
    state, prompt = adapter.propose(rng, adapter.init(loaded.vit.architecture, loaded.params))
    params = {"adapter": prompt, "head": Repelled().init(rng, 32, 32)}
    constants = Constants(loaded.params, state, stage.task_classes(3, Clusters.none(32)))
    layout = devices.Layout(jax.device_count(), 2, 3)
    optimiser, rows = Optimiser(0.1, 0.1), np.zeros(layout, np.int32)
    step = loop.make_step(Objective(loaded.vit, adapter, Repelled()), optimiser)
    sketched = CropPlanner(augmentation(16)).batch([], rows=layout.rows, side=8)
    (canvas, edits), mask = loop.stack_batch((sketched, np.ones(layout.rows, bool)), layout)
    inputs = Inputs(canvas, rows, seeds=rows.astype(np.uint32))
    carry, pace = (params, optimiser.direction().init(params)), loop.ScheduleValues.at(0, optimiser)
    text = lowered(platform, step, carry, constants, pace, (Examples(inputs, rows, edits=(edits,)), mask))
    assert "all_reduce" in text
    assert any("bf16" in product for product in products(text)) == (dtype == "bfloat16")


def test_the_views_need_no_gather_and_no_call_to_the_host(platform):
    sketcher = CropPlanner.of(Distorted(augmentation(224, min_area=0.1), blur=0.5))
    text = lowered(platform, render, *sketcher.batch([], rows=4, side=32))
    assert len(products(text)) == 2
    assert not re.findall(r"stablehlo\.(gather|custom_call).*", text)


def test_the_gram_update_keeps_float32_precision(platform):
    def update(grams, features, projections, scale):
        return xla.add_gram(grams, xla.project(features, projections, "relu", scale))

    shapes = (3, 10_000, 10_000), (500, 768), (3, 768, 10_000), (3, 500)
    text = lowered(platform, update, *(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    assert all("precision = [HIGHEST, HIGHEST]" in product and "bf16" not in product for product in products(text))


def test_the_solve(platform):
    grams, cross = (jax.ShapeDtypeStruct((3, 10_000, columns), np.float32) for columns in (10_000, 100))
    text = lowered(platform, lambda g, c: xla.solve(xla.factorise(g, 1e6), c), grams, cross)
    assert re.search("cholesky|potrf", text)
    assert "triangular_solve" in text
    assert "stablehlo.while" not in text  # the views go in one batch
