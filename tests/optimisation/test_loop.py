from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from boostcl_jax.defaults import KEYS
from boostcl_jax.errors import NumericalError
from boostcl_jax.optimisation import loop
from boostcl_jax.optimisation.optimiser import SCHEDULES, Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import ALONE
from boostcl_jax.runtime.monitor import Monitor

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((23, 4), np.float32), RNG.standard_normal(23, np.float32)
START = {"adapter": np.ones(4, np.float32), "head": np.zeros((), np.float32)}


def squared_error(params, scale, examples):
    x, y = examples
    return (scale * x @ params["adapter"] + params["head"] - y + 1) ** 2  # not zero on padding


@dataclass(frozen=True)
class Regression(loop.Loss):
    """Coupled, it also pulls the errors of a batch towards their mean."""

    coupled: bool = False

    def encode(self, params, scale, examples):
        return squared_error(params, scale, examples)

    def score(self, params, scale, errors, mask):
        return errors + ((errors - jnp.mean(errors, where=mask)) ** 2 if self.coupled else 0), ()


def run(most, scale=1.0, coupled=False, context=None, spoilt=None):
    layout = devices.training_layout(7, most)

    def epoch(number):
        for start in range(0, 23, 7):
            y = Y * np.nan if (number, start) == spoilt else Y
            yield loop.share_of((X[start : start + 7], y[start : start + 7]), layout, ALONE)

    epochs = loop.Loop("test", 2, 23, 7, layout, epoch)
    return loop.fit(Regression(coupled), START, np.float32(scale), Optimiser(0.1, 0.03), epochs, context or Context())


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("most", [1, 3, 100])
def test_padding_devices_and_accumulation_leave_the_result_of_a_plain_loop(most, coupled):
    def loss(params, batch):
        errors = squared_error(params, 1.0, batch)
        return errors.mean() + coupled * errors.var()

    adam, params = optax.chain(optax.clip_by_global_norm(1), optax.scale_by_adam()), START
    state = adam.init(params)
    for step, start in enumerate([0, 7, 14, 21] * 2):
        batch = X[start : start + 7], Y[start : start + 7]
        updates, state = adam.update(jax.grad(loss)(params, batch), state)
        factor = (1 + np.cos(np.pi * step / 8)) / 2
        params = {key: params[key] - factor * rate * updates[key] for key, rate in [("adapter", 0.1), ("head", 0.03)]}
    for key, trained in run(most, coupled=coupled).items():
        np.testing.assert_allclose(trained, params[key], atol=1e-5)


def test_a_config_may_name_every_schedule_and_no_other():
    assert set(KEYS["train.schedule"].choices) == set(SCHEDULES)


def test_nan_stops_the_loop():
    with pytest.raises(NumericalError, match="epoch 1"):
        run(3, scale=np.nan)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("sgd", optax.chain(optax.add_decayed_weights(0.3), optax.sgd(1.0, momentum=0.9))),
        ("adamw", optax.adamw(1.0, weight_decay=0.3)),
    ],
)
def test_optimisers_step_as_optaxs_own(kind, reference):
    ours, params = Optimiser(1.0, 1.0, clip=0, kind=kind).direction(0.3), X[0]
    states = ours.init(params), reference.init(params)
    for gradient in X[1:4]:
        (direction, update), states = zip(
            ours.update(gradient, states[0], params), reference.update(gradient, states[1], params), strict=True
        )
        np.testing.assert_allclose(-direction, update, rtol=1e-5)


class Saved:
    def __init__(self):
        self.epochs = {}

    def save(self, name, epochs_done, state):
        self.epochs[epochs_done] = state

    def restore(self, name, initial):
        return max(self.epochs.items(), default=(0, initial), key=lambda entry: entry[0])


def test_a_loss_is_read_only_after_later_steps_are_queued_even_across_epochs(monkeypatch):
    queued, read, step = [], [], loop.make_step(Regression(), Optimiser(0.1, 0.03))
    monkeypatch.setattr(loop, "make_step", lambda *_: lambda *given: queued.append(given[-1]) or step(*given))
    monitor = Monitor(record=lambda name, value, number: read.append((number, len(queued))))
    run(3, context=Context(monitor=monitor, progress=Saved()))
    assert read == [(0, 3), (1, 4), (2, 5), (3, 6), (4, 7), (5, 8), (6, 8), (7, 8)]
    for leaf in jax.tree.leaves(queued):  # each device has its own rows before the step is called
        assert [shard.data.shape[0] for shard in leaf.addressable_shards] == [1] * jax.device_count()


def test_a_late_save_holds_its_own_epoch_and_never_a_nan():
    unbroken, saved = run(3), Saved()
    with pytest.raises(NumericalError, match="epoch 2"):
        run(3, context=Context(progress=saved), spoilt=(1, 21))
    assert list(saved.epochs) == [1]
    np.testing.assert_equal(run(3, context=Context(progress=saved)), unbroken)
