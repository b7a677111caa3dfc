"""Fused attention without an accelerator: lowered for one, interpreted, and with cuDNN's call stood in for."""

import dataclasses
import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from jax.experimental.pallas import tpu

from boostcl_jax import UserError, config, methods
from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.backbones import fused, operations
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.bench import accelerator, agreement
from boostcl_jax.bench import backbone as races
from boostcl_jax.features import passes
from boostcl_jax.heads.clusters import Clusters
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.training import stage
from boostcl_jax.training.criteria import Repelled
from boostcl_jax.training.objective import Constants, Examples, Objective
from tests import synthetic


def chip(platform, version="", capability=None):
    client = SimpleNamespace(platform_version=version)
    return SimpleNamespace(platform=platform, client=client, compute_capability=capability)


CHIPS = {
    "A100": chip("gpu", "PJRT C API\ncuda 12090", "8.0"),
    "B200": chip("gpu", "PJRT C API\ncuda 13000", "10.0"),
    "T4": chip("gpu", "PJRT C API\ncuda 12090", "7.5"),
    "MI300": chip("gpu", "PJRT C API\nrocm 60400", "gfx942"),
    "TPU": chip("tpu"),
    "CPU": chip("cpu"),
}


@pytest.fixture
def on(monkeypatch):
    """Has the kernel chosen as on another chip, where by default it passes its trial."""

    def move(name, tried=False):
        monkeypatch.setattr(fused, "_kernel", lambda _, long, choose=fused._kernel: choose(CHIPS[name], long))
        monkeypatch.setattr(fused, "_works", functools.cache(fused._works.__wrapped__) if tried else lambda *_: True)
        monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)

    return move


def inputs(queries, keys, width=64, dtype=jnp.bfloat16):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((1, size, 1, width)).astype(dtype) for size in (queries, keys, keys)]


def assert_same_as_plain(kernel, arrays):
    def results(function):
        found, backward = jax.vjp(function, *arrays)
        return [found, *backward(arrays[0])]

    for found, expected in zip(*jax.jit(lambda: (results(kernel), results(operations.attention)))(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "choice", "arrays", "expected"),
    [
        ("A100", "auto", (197, 202), "cudnn"),
        ("B200", "auto", (257, 257, 72), "cudnn"),
        ("A100", "plain", (197, 202), None),
        ("A100", "fused", (197, 202, 64, np.float32), None),
        ("A100", "fused", (1, 202), None),
        ("A100", "fused", (197, 202, 20), None),
        ("A100", "fused", (197, 202, 136), None),
        ("T4", "fused", (197, 202), None),
        ("MI300", "fused", (197, 202), None),
        ("CPU", "fused", (197, 202), None),
        ("TPU", "auto", (197, 202), None),
        ("TPU", "fused", (197, 202), "pallas"),
        ("TPU", "auto", (1370, 1375), "pallas"),
    ],
)
def test_where_a_kernel_applies(on, monkeypatch, name, choice, arrays, expected):
    on(name)
    used = []
    for kernel in ("cudnn", "pallas"):
        monkeypatch.setattr(fused, kernel, lambda query, *_, kernel=kernel: used.append(kernel) or query)
    jax.eval_shape(lambda *arrays: fused.attention(*arrays, arrays[0].dtype, choice), *inputs(*arrays))
    assert used == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("name", "platform", "forward", "backward"),
    [("A100", "cuda", "fmhaSoftmax", "fmhaSoftmaxBackward"), ("TPU", "tpu", "tpu_custom_call", "tpu_custom_call")],
)
def test_a_prefix_step_and_a_pass_lower_with_the_kernels(on, backbone, name, platform, forward, backward):
    on(name)
    # 17 tokens, and a prefix for only one block: keys of an even and of an odd number.
    loaded, adapter = load_backbone(str(backbone), 16, dtype="bfloat16", attention="fused"), TaskPrompts(blocks=1)
    vit, rng = loaded.vit.clone(mean=(len(name) / 10,) * 3), np.random.default_rng(0)  # no other test has traced it
    state, prompt = adapter.propose(rng, adapter.init(vit.architecture, loaded.params))
    params = {"adapter": prompt, "head": Repelled().init(rng, 32, 32)}
    rows = np.zeros((jax.device_count(), 2, 3), np.int32)
    constants = Constants(loaded.params, state, stage.task_classes(3, Clusters.none(32)))
    batch, optimiser = (
        Inputs(np.zeros((*rows.shape, 16, 16, 3), np.uint8), rows, seeds=rows.astype("u4")),
        Optimiser(1, 1),
    )
    step = loop.make_step(Objective(vit, adapter, Repelled()), optimiser)
    carry, pace = (params, optimiser.direction().init(params)), loop.ScheduleValues.at(0, optimiser)

    def kernels(traced):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        return re.findall(r"custom_call @\"?(?:__cudnn\$)?(\w+)", text)

    found = kernels(jax.jit(step).trace(carry, constants, pace, (Examples(batch, rows), rows == 0)))
    assert forward in found and backward in found
    assert sum(kernel in (forward, backward) for kernel in found) >= (4 if platform == "cuda" else 3)
    passed = jax.tree.map(lambda x: x.reshape(2, -1, *x.shape[3:]), batch)
    assert forward in kernels(
        jax.jit(passes.encode, static_argnums=(0, 1)).trace(vit, adapter, loaded.params, state, passed, 1)
    )


@pytest.mark.parametrize("scale", [accelerator.REDUCED, pytest.param(accelerator.FULL, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "platform"), [("A100", "cuda"), ("TPU", "tpu")])
def test_the_programs_of_bench_accelerator_lower(on, monkeypatch, name, platform, scale):
    class Lowered(Exception):
        pass

    def lowering(function):
        def lower(*arguments):
            raise Lowered(function.trace(*arguments).lower(lowering_platforms=(platform,)).as_text())

        return lower

    on(name)
    monkeypatch.setattr(races, "fastest_dtype", lambda: "bfloat16")
    monkeypatch.setattr(agreement, "_pull_back", lowering(agreement._pull_back))
    monkeypatch.setattr(passes, "jit_encode", lambda: lowering(jax.jit(passes.encode, static_argnums=(0, 1))))
    monkeypatch.setattr(loop, "make_step", lambda *given, make=loop.make_step: lowering(jax.jit(make(*given))))
    loaded = load_backbone(scale.backbone, scale.image_size, dtype="bfloat16", attention="fused")
    loaded = dataclasses.replace(loaded, vit=loaded.vit.clone(mean=(len(name) / 10,) * 3))  # so that it is traced anew
    sides = races.Sides(scale.backbone, {"bfloat16": loaded}, {})
    pixels = np.zeros((scale.batch_size, scale.image_size, scale.image_size, 3), np.uint8)
    programs = [
        lambda: agreement._differentiate(loaded, pixels[: agreement.IMAGES], jax.devices()[0]),
        lambda: races.race_passes(sides, pixels, 1, engines=False),
        *(functools.partial(races.race_steps, kind, sides, pixels, 1) for kind in races.STEPS),
    ]
    for program in programs:
        with pytest.raises(Lowered) as text:
            program()
        assert ("fmhaSoftmax" if platform == "cuda" else "tpu_custom_call") in str(text.value)


def test_jax_refuses_a_vits_length_without_our_padding(on):
    on("A100")
    unpadded = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    with pytest.raises(NotImplementedError, match="sequence length"):
        jax.eval_shape(lambda *arrays: jax.vjp(unpadded, *arrays)[0], *inputs(197, 197))


@pytest.mark.parametrize(("queries", "keys"), [(17, 17), (17, 22), (18, 23)])
def test_cudnns_padding_is_masked_forward_and_backward(monkeypatch, queries, keys):
    through_xla = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *x, implementation, **more: through_xla(*x, **more))
    assert_same_as_plain(fused.cudnn, inputs(queries, keys, dtype=np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "keys"), [(197, 202), (257, 262)])
def test_the_tpu_kernel_interpreted_equals_plain_attention(queries, keys):
    with tpu.force_tpu_interpret_mode():
        assert_same_as_plain(fused.pallas, inputs(queries, keys, dtype=np.float32))


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [
        (fused.cudnn, "NotImplementedError"),  # a CPU has no such call
        (lambda query, key, value: jax.nn.dot_product_attention(query, jax.lax.stop_gradient(key), value), "results"),
        (jax.nn.dot_product_attention, None),
    ],
    ids=["refused", "wrong gradient", "right"],
)
def test_a_kernel_is_tried_once_from_inside_a_step_and_dropped_if_it_fails(on, monkeypatch, caplog, kernel, warning):
    on("A100", tried=True)
    traced = []
    monkeypatch.setattr(fused, "cudnn", lambda *arrays: traced.append(len(arrays[0])) or kernel(*arrays))
    query, key, value = (np.stack([x] * jax.device_count()) for x in inputs(17, 22, dtype=np.float32))
    attend = functools.partial(fused.attention, dtype=jnp.bfloat16)
    found = jax.pmap(lambda *arrays: attend(*arrays) + attend(*arrays))(query, key, value)
    np.testing.assert_allclose(np.float32(found[0]), 2 * operations.attention(query[0], key[0], value[0]), atol=0.05)
    assert traced.count(1) == (0 if warning else 2)  # the step's batch is 1, and the trial's 2
    assert [warning in record.message for record in caplog.records] == ([True] if warning else [])


def test_the_config_turns_it_off_for_every_stage(on, backbone, monkeypatch):
    on("A100")
    monkeypatch.setattr(fused, "cudnn", lambda *_: pytest.fail("The kernel was used."))
    settings = synthetic.settings(backbone, backbone__dtype="bfloat16", backbone__attention="plain")
    for one in methods.build(config.resolved(config.defaults("boostcl"), settings)).encoders.values():
        jax.eval_shape(one.backbone.vit.features, one.backbone.params, np.zeros((1, 16, 16, 3), np.uint8))
    with pytest.raises(UserError, match="auto or fused or plain"):
        load_backbone(str(backbone), 16, attention="off")
