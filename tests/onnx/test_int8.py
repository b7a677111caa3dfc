"""`backbone.dtype=int8` stays close to float32, for every family and adapter, and keeps its promises."""

import importlib.util
import logging
import subprocess
import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import embed, export, forget, learn, load
from boostcl_jax.adapters.coda import WeightedComponents
from boostcl_jax.adapters.experts import SeparateExperts
from boostcl_jax.adapters.fine_tuned import FineTuned
from boostcl_jax.adapters.first_task import FirstTask
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.peft import Bottlenecks, DeepTokens, LinearBranches, LowRank, ScaleShift
from boostcl_jax.adapters.pools import DualPrompts, TokenPool
from boostcl_jax.adapters.protocol import Encoded, Inputs
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.backbones import backbone as backbones
from boostcl_jax.backbones import operations
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.backbone import Backbone, load_backbone
from boostcl_jax.backbones.vit import Tap, ViT
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.model import Model
from boostcl_jax.onnx import int8, translation
from boostcl_jax.onnx.sessions import Program, open_session
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime.context import Context
from boostcl_jax.storage import program_cache
from tests import synthetic

PIXELS = np.stack([synthetic.image(number % 3, number, noise=60) for number in range(6)])
INPUTS = Inputs(PIXELS, np.arange(6, dtype=np.int32) % 2, np.random.default_rng(0).standard_normal((6, 5), np.float32))
PLAIN = Architecture(dim=32, depth=2, heads=2, mlp_dim=48, patch=4)
FAMILIES = {
    "registers and SwiGLU": PLAIN._replace(layer_scale=True, registers=2, gated=True, activation="silu"),
    "DINOv3": PLAIN._replace(layer_scale=True, registers=2, rotary_base=100.0),
    "CLIP": PLAIN._replace(input_norm=True, activation="quick_gelu", epsilon=1e-2),
    "SigLIP": PLAIN._replace(pooling="attention", tanh_gelu=True),
}
ADAPTERS = [
    *(FirstTask(change) for change in (Bottlenecks(4), ScaleShift(), DeepTokens(2), LowRank(2), LinearBranches(2))),
    FineTuned(),
    TaskPrompts(),
    TaskPrompts(as_tokens=True),
    TokenPool(5, length=2),
    DualPrompts(5),
    WeightedComponents(5, per_task=2),
]
CASES = [(architecture, TaskPrompts()) for architecture in FAMILIES.values()] + [(PLAIN, one) for one in ADAPTERS]


def shaken(tree, seed=0, by=0.15):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(x + rng.normal(0, by, x.shape)) if x.dtype == np.float32 else x, tree)


def random_backbone(architecture):
    vit = ViT(architecture, (0.4, 0.5, 0.6), (0.3, 0.2, 0.25))
    shapes = jax.eval_shape(vit.init, jax.random.key(0), PIXELS)["params"]
    start = jax.tree.map_with_path(lambda path, x: np.full(x.shape, "scale" in path[-1].key, np.float32), shapes)
    return Backbone("random", vit, shaken(start), 16, repr(architecture), int8=True)


def two_tasks(adapter, backbone, seed=0):
    state = adapter.init(backbone.vit.architecture, backbone.params)
    for _ in range(2):
        state, _ = adapter.propose(np.random.default_rng(0), state)
    return shaken(state, seed)


def encoded(encoder, state):
    return encoder(state, list(PIXELS), np.arange(6), INPUTS.tasks, Context(), INPUTS.queries)


def cosines(ours, theirs):
    return np.sum(ours * theirs, axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@pytest.fixture
def translations(monkeypatch):
    made, honest = [], translation.translate
    monkeypatch.setattr(translation, "translate", lambda *a, **k: made.append(honest(*a, **k)) or made[-1])
    return made


@pytest.mark.parametrize(("architecture", "adapter"), CASES, ids=[*FAMILIES, *map(repr, ADAPTERS)])
def test_a_translation_equals_jax_in_float32_and_is_close_in_int8(architecture, adapter):
    backbone, taps = random_backbone(architecture), (Tap(1), Tap(2, patches=True))
    state, vit = two_tasks(adapter, backbone), backbone.vit.clone(taps=taps)

    def features(constants, inputs):
        return adapter.apply(constants[0], vit, constants[1], inputs).features

    expected = jax.jit(features)((state, backbone.params), INPUTS)
    program = Program(translation.translate(features, (state, backbone.params), INPUTS))
    np.testing.assert_allclose(program([dict(zip("012", INPUTS, strict=False))])[0], expected, atol=1e-4)
    rounded = encoded(Encoder(backbone, adapter, taps=taps), state)
    assert cosines(rounded, expected).min() > 0.999
    assert np.abs(rounded - expected).max() > 1e-3


@pytest.mark.parametrize("change", [ScaleShift(), LowRank(2)], ids=repr)
def test_changes_to_the_weights_cost_no_further_operation(change, translations):
    from onnx import load_from_string

    backbone = random_backbone(PLAIN._replace(layer_scale=True))
    for adapter in (Frozen(), FirstTask(change)):
        encoded(Encoder(backbone, adapter), two_tasks(adapter, backbone))
    frozen, adapted = (sorted(node.op_type for node in load_from_string(model).graph.node) for model in translations)
    assert adapted == frozen


def test_features_do_not_depend_on_the_batch(backbone):
    others = [np.zeros_like(PIXELS[0]), *PIXELS[::-1], np.full_like(PIXELS[0], 255)]
    together, alone = (embed(images, backbone, 16, dtype="int8") for images in (others, PIXELS[:1]))
    np.testing.assert_array_equal(together[-2], alone[0])
    assert np.isfinite(together).all()


def test_huge_channels_and_tokens_leave_the_others_their_precision():
    rng, sizes = np.random.default_rng(0), np.float32(np.where(np.arange(64) == 5, 30, 1))
    x, kernel = rng.standard_normal((20, 64), np.float32) * sizes, rng.standard_normal((64, 50), np.float32)
    x[3] *= 1000
    kernel /= sizes[:, None]
    model = translation.translate(lambda kernel, x: operations.product(x, kernel), kernel, x, int8=True)
    errors = np.linalg.norm(Program(model)([{"0": x}])[0] - x @ kernel, axis=1) / np.linalg.norm(x @ kernel, axis=1)
    assert 1e-3 < errors.mean() < 0.04


@given(st.integers(0, 2**16), st.integers(1, 9), st.sampled_from([0.0, 1e-9, 1.0]), st.sampled_from([-3.0, 0.0, 3.0]))
def test_no_pair_of_weights_can_saturate_a_cpu_without_vnni(seed, rows, spread, offset):
    kernel = np.float32(offset + spread * np.random.default_rng(seed).standard_normal((rows, 40)))
    weights, scales = int8.rounded(kernel)
    assert (np.abs(weights * scales - kernel) <= 0.501 * scales).all()
    for same_sign in (np.maximum(weights, 0), np.minimum(weights, 0)):
        assert np.abs(255 * np.add.reduceat(same_sign.astype(int), range(0, rows, 2))).max() < 2**15


@pytest.mark.parametrize(("adapter", "builds"), [(TaskPrompts(), 1), (FirstTask(LowRank(2)), 2)], ids=repr)
def test_weights_are_rounded_again_only_if_the_state_changes_them(adapter, builds, translations):
    encoder = Encoder(random_backbone(PLAIN), adapter)
    first, second, again = (encoded(encoder, two_tasks(adapter, encoder.backbone, seed)) for seed in (0, 1, 0))
    assert len(translations) == builds
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - second).max() > 0.02


def test_the_disk_cache_serves_equal_backbones_and_survives_damage(backbone, own_cache, translations, monkeypatch):
    monkeypatch.setattr(program_cache, "SMALLEST", 0)
    first = embed(PIXELS, backbone, 16, dtype="int8")
    np.testing.assert_array_equal(embed(PIXELS, backbone, 16, dtype="int8"), first)
    assert len(translations) == 1
    [file] = own_cache.rglob("*.val")
    file.write_bytes(file.read_bytes()[:-1000] + bytes(1000))
    np.testing.assert_array_equal(embed(PIXELS, backbone, 16, dtype="int8"), first)
    assert len(translations) == 2
    assert np.abs(embed(PIXELS, backbone, 16, dtype="int8", normalize="unit") - first).max() > 0.1
    monkeypatch.setenv("XDG_CACHE_HOME", str(backbone / "config.json"))  # in which no folder can be made
    np.testing.assert_array_equal(embed(PIXELS, backbone, 16, dtype="int8"), first)


@pytest.mark.parametrize("finish", [jnp.sort, lambda x: x * (x.astype(int) & 0)], ids=["no rule", "no kernel"])
def test_an_adapter_without_a_translation_runs_in_float32_and_says_so(caplog, finish):
    @dataclass(frozen=True)
    class Sorted(Frozen):
        def apply(self, state, vit, weights, inputs):
            return Encoded(finish(vit.features(weights, inputs.pixels)))

    with caplog.at_level(logging.WARNING):
        features = encoded(Encoder(random_backbone(PLAIN), Sorted()), None)
    assert (np.diff(features) >= 0).all()
    assert caplog.text.count("int8 does not apply to Sorted") == 1


def test_an_accelerator_runs_in_float32_and_says_so(backbone, monkeypatch, caplog):
    plain, rounded = (load_backbone(str(backbone), 16, dtype=dtype) for dtype in ("float32", "int8"))
    assert (rounded.vit, rounded.description) == (plain.vit, plain.description)
    assert rounded.identity[-1] != plain.identity[-1]
    monkeypatch.setattr(backbones, "on_cpu", lambda: False)
    assert not load_backbone(str(backbone), 16, dtype="int8").int8
    assert "int8 applies only on a CPU" in caplog.text


def test_a_missing_extra_is_named_before_any_work(backbone, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *a: None if name == "onnxruntime" else find(name, *a))
    with pytest.raises(UserError, match=r"pip install .*\[onnx\]"):
        learn(tmp_path / "model", PIXELS, "abcabc", overrides=synthetic.settings(backbone, backbone__dtype="int8"))


def test_the_arithmetic_tells_when_features_would_differ(backbone, monkeypatch):
    monkeypatch.setattr(program_cache, "SMALLEST", 2**30)

    def arithmetic(dtype="int8"):
        return Encoder(load_backbone(str(backbone), 16, dtype=dtype), Frozen()).arithmetic

    here = arithmetic()
    assert (arithmetic(), arithmetic("float32")) == (here, "float32")
    monkeypatch.setattr(int8, "GROUP", 16)  # rounds otherwise, as another CPU would
    assert arithmetic() != here


def test_forgetting_is_exact(backbone, tmp_path):
    images, labels = [synthetic.image(n % 3, n, noise=90) for n in range(30)], [n % 3 for n in range(30)]
    for name, count in [("all", 30), ("fewer", 23)]:
        overrides = synthetic.settings(backbone, backbone__dtype="int8")
        learn(tmp_path / name, images[:count], labels[:count], overrides=overrides)
    forget(tmp_path / "all", images[23:], labels[23:])
    ours, theirs = (load(tmp_path / name).state.stages["main"].head.weights for name in ("all", "fewer"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_one_pass_learns_in_int8_and_its_export_answers_under_the_trained_average(backbone, tmp_path):
    overrides = synthetic.settings(backbone, backbone__dtype="int8", train__learning_rate=0.02)
    for task in range(2):
        labels = [2 * task + n % 2 for n in range(24)]
        images = [synthetic.image(label, n, noise=110) for n, label in enumerate(labels)]
        learn(tmp_path / "model", images, labels, method="one-pass", overrides=overrides)
    export(tmp_path / "model", tmp_path / "model.onnx", format="onnx", int8=True)

    model, probes = load(tmp_path / "model"), np.stack([synthetic.image(n % 4, 900 + n, noise=150) for n in range(40)])
    expected = model.predict_proba(probes)
    assert np.mean(expected.argmax(axis=1) == np.arange(40) % 4) > 0.7
    exported = open_session(str(tmp_path / "model.onnx"), threads=1).run(["probabilities"], {"images": probes})[0]
    main = model.state.stages["main"]
    last = main._replace(adapter=main.adapter._replace(params=main.adapter.memory.params))
    unaveraged = Model(model.method, model.state._replace(stages={"main": last}), model.record).predict_proba(probes)
    assert np.abs(exported - expected).mean() < 0.01 < np.abs(unaveraged - expected).mean()


@pytest.mark.parametrize(
    ("dtype", "has_bfloat16", "expected"),
    [("int8", True, "bfloat16"), ("int8", False, "float32"), ("float32", True, "float32")],
)
def test_int8_trains_in_the_fastest_dtype(backbone, tmp_path, monkeypatch, dtype, has_bfloat16, expected):
    stepped = []

    def record(objective, params, constants, *_):
        stepped.append((objective.vit.dtype, constants.weights["patches"]["kernel"].dtype))
        return params

    monkeypatch.setattr(backbones, "has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(loop, "fit", record)
    overrides = synthetic.settings(backbone, backbone__dtype=dtype)
    learn(tmp_path / "model", PIXELS, [0, 1, 2] * 2, method="one-pass", overrides=overrides)
    assert stepped == [(jnp.dtype(expected), jnp.dtype(expected))]


@pytest.mark.slow
@pytest.mark.processes
def test_float32_imports_no_engine(backbone):
    program = (
        f"import sys, boostcl_jax, numpy; boostcl_jax.embed(numpy.zeros((1, 8, 8, 3), 'u1'), {str(backbone)!r}, 16)"
    )
    check = "; assert not {'onnx', 'onnxruntime', 'openvino'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program + check], check=True)


@pytest.mark.real_weights(compile_quickly=True)
def test_dinov2_keeps_its_features_on_real_images():
    from sklearn.datasets import load_digits, load_sample_images

    images = [*load_sample_images().images, *np.uint8(load_digits().images[:14] * 15)]
    rounded, exact = (embed(images, image_size=84, dtype=dtype) for dtype in ("int8", "float32"))
    assert cosines(rounded, exact).min() > 0.99


def test_separate_bottlenecks_share_one_program_and_raw_taps_stay_close(translations):
    backbone, adapter = random_backbone(PLAIN._replace(mlp_dim=40)), SeparateExperts(Bottlenecks(4))
    state, taps = two_tasks(adapter, backbone), (Tap(2, raw=True), Tap(1, raw=True))
    rounded, vit = encoded(Encoder(backbone, adapter, taps=taps), state), backbone.vit.clone(taps=taps)
    exact = jax.jit(lambda part: adapter.apply(part, vit, backbone.params, INPUTS).features)
    by_task = np.stack([exact(adapter.only(state, task)) for task in range(2)])
    own, other = (by_task[tasks, np.arange(6)] for tasks in (INPUTS.tasks, 1 - INPUTS.tasks))
    assert (cosines(rounded, own) > np.maximum(cosines(rounded, other), 0.999)).all()
    assert len(translations) == 1
