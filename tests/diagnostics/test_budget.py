"""The memory check: its estimates against the compiler's, and the settings that it suggests."""

import contextlib
import re

import numpy as np
import pytest

from boostcl_jax import UserError, config, learn, load, methods, train
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.diagnostics import budget, step_memory
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime import devices
from tests import compiled, synthetic

SMALL = Architecture(dim=128, depth=3, heads=2, mlp_dim=512, patch=16)
slow = pytest.mark.slow
CIFAR = {"samples": 5000, "classes": 100, "tasks": 10}


@pytest.fixture
def chip():
    with contextlib.ExitStack() as stack:
        yield lambda *sizes: stack.enter_context(compiled.on_one_chip(*sizes))


def suggested(refusal):
    return dict(re.findall(r"--config\.([\w.]+)=(\w+)", str(refusal.value)))


@pytest.mark.slow
@pytest.mark.parametrize("name", methods.names())
def test_every_method_has_an_estimate(chip, backbone, name):
    chip(16)
    method = methods.build(config.resolved(config.defaults(name), synthetic.settings(backbone)))
    assert budget.PROGRAMS < budget.fit_to_memory(method, 100, 10, 2)[1].device < 1e9


@pytest.mark.parametrize(
    ("name", "overrides", "gigabytes", "host", "keys"),
    [
        ("ridge+boost", {"head.schedule": "batched"}, 16, 64, ["head.schedule"]),
        ("boostcl", {"head.schedule": "batched"}, 8, 64, ["head.schedule"]),
        ("ridge", {"head.width": 40_000}, 16, 64, ["head.schedule", "head.kernels"]),
        ("ridge", {"head.width": 40_000}, 80, 12, ["head.width"]),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_settings_that_fit(chip, name, overrides, gigabytes, host, keys):
    chip(gigabytes, host)

    def check(more):
        return budget.fit_to_memory(compiled.weightless(f"cifar100:{name}", overrides | more), **CIFAR)[1]

    with pytest.raises(UserError, match="of memory") as refusal:
        check({})
    settings = suggested(refusal)
    assert list(settings) == keys
    assert ("does not change the results" in str(refusal.value)) == ("head.width" not in keys)
    needs = check(settings)
    assert needs.device <= gigabytes * 1e9
    assert needs.memory <= host * 1e9
    if settings[keys[-1]].isdigit():  # it gives up little more than it must
        with pytest.raises(UserError):
            check(settings | {keys[-1]: int(1.5 * int(settings[keys[-1]]))})


@pytest.mark.parametrize(
    ("name", "asked", "gigabytes", "taken"),
    [("boostcl", 0, 16, 64), ("boostcl", 0, 8, 32), ("boostcl", 16, 8, 16), ("slca", 64, 18, 43)],
)
def test_a_step_that_is_too_large_is_cut_to_fit(chip, name, asked, gigabytes, taken):
    chip(gigabytes)
    method, needs = budget.fit_to_memory(compiled.weightless(f"cifar100:{name}", {"train.micro_batch": asked}), **CIFAR)
    assert compiled.micro_batches(method) == [taken]
    assert needs == budget.estimate(method, **CIFAR)
    assert needs.device <= gigabytes * 1e9


@pytest.mark.parametrize("command", ["train", pytest.param("learn", marks=slow)])
def test_a_run_takes_the_micro_batch_that_fits_and_keeps_its_results(command, backbone, dataset, tmp_path, monkeypatch):
    settings, make_loop, taken = synthetic.settings(backbone), loop.Loop, []

    def answers(folder):
        if command == "train":
            train("folder:l2p", folder, overrides=settings | {"data.source": str(dataset), "data.num_tasks": 1})
        else:
            learn(folder, dataset / "train", method="l2p", overrides=settings)
        return load(folder).predict_proba([synthetic.image(label, 900, noise=90) for label in range(6)])

    roomy, of_step = answers(tmp_path / "roomy"), step_memory.of_step
    an_image = int(0.3 * devices.device_memory())
    monkeypatch.setattr(budget, "RUNTIME", 0.2 * devices.host_memory())
    monkeypatch.setattr(step_memory, "of_step", lambda *given: of_step(*given)._replace(activations=an_image))
    monkeypatch.setattr(loop, "Loop", lambda *fields: taken.append(fields[4].micro) or make_loop(*fields))
    np.testing.assert_allclose(answers(tmp_path / "tight"), roomy, atol=1e-3)
    assert taken == [2]


def test_no_setting_is_suggested_where_none_would_do(chip):
    chip(0.8)
    with pytest.raises(UserError, match="smaller backbone") as refusal:
        budget.fit_to_memory(compiled.weightless("cifar100:boostcl", {}), **CIFAR)
    assert not suggested(refusal)


def test_a_model_that_has_learned_is_not_told_to_change_its_width(backbone, dataset, tmp_path, monkeypatch):
    options = {"overrides": synthetic.settings(backbone, head__width=1000), "method": "ridge"}
    learn(tmp_path / "old", dataset / "train", **options)
    monkeypatch.setattr(devices, "host_memory", lambda: budget.RUNTIME + 8e6)
    with pytest.raises(UserError, match=r"--config\.head\.width="):
        learn(tmp_path / "new", dataset / "test", **options)
    with pytest.raises(UserError, match="fewer images"):
        learn(tmp_path / "old", dataset / "test")


def test_prompt_tokens_count():
    short, long = (compiled.weightless("cifar100:l2p", {"prompt.length": length}) for length in (1, 50))
    short, long = (step_memory.of_step(one, one.main, one.main.training, 10).activations for one in (short, long))
    assert long > short * (197 + 200) / (197 + 4)


@pytest.mark.parametrize(
    ("name", "overrides", "stage"),
    [
        ("boostcl", {}, "main"),
        pytest.param("l2p", {}, "main", marks=slow),
        pytest.param("hide", {}, "main", marks=slow),
        pytest.param("hide-sdl", {}, "first", marks=slow),
        pytest.param("ease", {}, "main", marks=slow),
        pytest.param("slca", {}, "main", marks=slow),
        *(pytest.param("ranpac", {"adapter.kind": kind}, "main", marks=slow) for kind in ("bottleneck", "ssf", "lora")),
    ],
)
def test_the_estimate_of_a_step_is_not_below_the_compilers_figure(name, overrides, stage):
    sizes = {"train.micro_batch": 16, "prompt.blocks": 2, "data.pipeline": "device"}
    method = compiled.weightless(f"cifar100:{name}", overrides | sizes, SMALL)
    planned = compiled.step_bytes(method, stage)
    assert planned <= compiled.step_estimate(method, stage) < 4 * planned


@pytest.mark.parametrize("schedule", ["sequential", pytest.param("batched", marks=slow)])
@pytest.mark.parametrize("samples", [100, pytest.param(1200, marks=slow), pytest.param(6000, marks=slow)])
def test_the_estimate_of_a_head_is_not_below_the_compilers_figure(schedule, samples):
    head = Ridge(views=1, width=1024, schedule=schedule, kernels="xla")
    planned = compiled.head_bytes(head, 96, samples, 10)
    assert planned <= head.footprint(96, samples, 10).device < 4 * planned


def test_the_results_of_queued_steps_count(monkeypatch):
    method = compiled.weightless("cifar100:slca", {})

    def needs(lag):
        monkeypatch.setattr(loop, "LAG", lag)
        with compiled.on_one_chip(32):
            return budget.estimate(method, **CIFAR).device

    with_momentum = 2 * step_memory.size(method.main.encoder.backbone.params)
    assert needs(2) - needs(0) == pytest.approx(2 * with_momentum, rel=0.01)
