"""`backbone.dtype=auto`: what it comes to, that a model keeps it, and that corrections do not depend on it."""

import functools

import jax
import numpy as np
import pytest

from boostcl_jax import UserError, embed, forget, info, learn, load, merge, train
from boostcl_jax.features import passes
from boostcl_jax.learning.method import Method
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.storage.record import Record
from tests import synthetic

PROBES = [synthetic.image(label, 900, noise=60) for label in range(3)]


def some(labels, numbers):
    return [(f"class-{label}", label, number) for label in labels for number in numbers]


def pixels(entries):
    return [synthetic.image(label, number, noise=60) for _, label, number in entries]


def dtype_of(model):
    return load(model).record.config["backbone"]["dtype"]


@pytest.fixture
def machine(monkeypatch):
    """Moves to a machine whose fastest arithmetic is this one."""
    return lambda dtype: monkeypatch.setattr("boostcl_jax.backbones.backbone.has_bfloat16", lambda: dtype == "bfloat16")


@pytest.fixture
def defaults(backbone):
    return {key: value for key, value in synthetic.settings(backbone).items() if key != "backbone.dtype"}


@pytest.mark.parametrize(("flags", "expected"), [("avx2 avx512f avx512_vnni", False), ("avx2 avx512_bf16", True)])
def test_a_cpu_has_bfloat16_if_it_says_so(tmp_path, monkeypatch, flags, expected):
    monkeypatch.setattr(devices, "_CPU_INFO", file := tmp_path / "cpuinfo")
    assert not devices.has_bfloat16()
    file.write_text(f"processor\t: 0\nflags\t\t: {flags}\nbugs\t\t: none\n")
    assert devices.has_bfloat16() == expected


@pytest.mark.parametrize(("first", "second"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_a_model_keeps_the_arithmetic_of_its_first_machine(taught, machine, defaults, first, second):
    machine(first)
    model = taught(some([0, 1], range(6)), overrides=defaults)
    machine(second)
    taught(some([2], range(6)), path=model, overrides={"backbone.dtype": "auto"})
    assert dtype_of(model) == first
    own, named, fastest = (load(model, dtype=dtype).predict_proba(PROBES) for dtype in (None, first, "auto"))
    np.testing.assert_array_equal(own, named)
    assert 1e-5 < np.abs(np.log(own / fastest)).max() < 1


def test_a_run_resumes_in_the_arithmetic_that_it_began_in(machine, defaults, dataset, tmp_path):
    settings = defaults | {"data.source": str(dataset), "data.num_tasks": 2}
    machine("bfloat16")
    first = train("folder:ncm", tmp_path, overrides=settings)
    machine("float32")
    assert train("folder:ncm", tmp_path, overrides=settings)["config"] == first["config"]
    assert first["config"]["backbone"]["dtype"] == "bfloat16"
    with pytest.raises(UserError, match=r"backbone\.dtype"):
        train("folder:ncm", tmp_path, overrides=settings | {"backbone.dtype": "float32"})


def test_embed_stays_in_float32_unless_it_is_asked(machine, backbone):
    machine("bfloat16")
    default, exact, fastest, half = (
        embed(PROBES, backbone, 16, **dtype) for dtype in [{}, *({"dtype": x} for x in ("float32", "auto", "bfloat16"))]
    )
    np.testing.assert_array_equal([default, fastest], [exact, half])
    assert np.abs(exact - half).max() > 1e-4


def test_models_of_two_machines_merge_and_forget_nine_tenths_exactly(taught, assert_same, machine, defaults, tmp_path):
    kept, gone = some(range(4), range(2)), some(range(4), range(2, 20))
    machine("float32")
    one = taught(gone[::2], overrides=defaults)
    machine("bfloat16")
    other = taught(kept + gone[1::2], overrides=defaults)
    merge(tmp_path / "all", other, one)
    assert (dtype_of(tmp_path / "all"), info(tmp_path / "all")["arithmetic"]) == ("bfloat16", ["float32"])
    forget(tmp_path / "all", pixels(gone))
    # With two images a class left, the expected distance of a known image is sensitive to the last bits.
    assert_same(tmp_path / "all", taught(kept, overrides=defaults), atol=0.1)


def test_int8_merges_with_no_other_arithmetic(taught, defaults, tmp_path):
    models = [
        taught(some([0, 1], [n]), overrides=defaults | {"backbone.dtype": x}) for n, x in enumerate(["auto", "int8"])
    ]
    with pytest.raises(UserError, match=r"backbone\.dtype"):
        merge(tmp_path / "all", models)


def test_a_model_whose_sums_are_in_bfloat16_goes_on_in_it(taught, defaults, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Method, "for_learning", lambda method: method)
        earlier_release.setattr("boostcl_jax.model.Record", functools.partial(Record, rounded_sums=True))
        model = taught(some(range(3), range(2)), overrides=defaults | {"backbone.dtype": "bfloat16"})
    before, more = load(model).predict_proba(PROBES), some(range(3), range(2, 20))
    forget(taught(more, path=model, overrides={}), pixels(more))
    assert "rounding stays behind" in caplog.text
    np.testing.assert_allclose(np.log(load(model).predict_proba(PROBES)), np.log(before), atol=0.05)

    merge(tmp_path / "all", model, taught(more, overrides=defaults))
    assert "cannot forget exactly" in caplog.text
    with pytest.raises(UserError, match=r"bfloat16 and float32.*--inexact"):
        forget(tmp_path / "all", pixels(more))


def test_an_accelerator_learns_sums_in_full_float32(taught, defaults, monkeypatch):
    method, asked = load(taught(some([0, 1], [0]), overrides=defaults)).method, []
    with monkeypatch.context() as accelerator:
        accelerator.setattr(devices, "on_cpu", lambda: False)
        encoders = method.for_learning().main.encoder, method.main.encoder

    def lowered(vit, adapter, *arguments):
        text = jax.jit(passes.encode, static_argnums=(0, 1)).lower(vit, adapter, *arguments).as_text()
        asked.append({"HIGHEST" in line and "bf16" not in line for line in text.splitlines() if "dot_general" in line})
        return np.zeros((2, encoders[0].dim))

    monkeypatch.setattr(passes, "jit_encode", lambda: lowered)
    for encoder in encoders:
        encoder(None, PROBES[:1], np.arange(1), np.zeros(1, np.int32), Context())
    assert asked == [{True}, {False}]


@pytest.mark.parametrize("method", ["one-pass", "boostcl", "joint"])  # LoRA, a prefix, and the weights themselves
def test_training_in_bfloat16_follows_float32(defaults, tmp_path, method):
    images, losses = synthetic.write_classes(tmp_path / "images", range(3), 10, noise=90), {}
    for dtype in ("float32", "bfloat16"):
        heard = []
        learn(
            tmp_path / dtype,
            images,
            method=method,
            overrides=defaults | {"backbone.dtype": dtype},
            callback=heard.append,
        )
        losses[dtype] = np.array([one["main stage/loss"] for one in heard if "main stage/loss" in one])
        assert load(tmp_path / dtype).predict(PROBES) == ["class-0", "class-1", "class-2"]
    assert 0 < np.abs(losses["float32"] - losses["bfloat16"]).max() < 0.05 * losses["float32"].max()
