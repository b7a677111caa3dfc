import time

import numpy as np
import pytest

from boostcl_jax import config, methods
from boostcl_jax.diagnostics import rates
from boostcl_jax.images.sets import ImageSet, LazyImages
from tests import synthetic


def built(backbone, name):
    return methods.build(config.resolved(config.defaults(name), synthetic.settings(backbone)))


def images(count, fetch=lambda position: synthetic.image(position % 2, position)):
    return ImageSet(LazyImages(fetch, np.arange(count)), np.arange(count) % 2)


def test_slow_storage_shows_as_waiting_and_only_the_needed_images_are_read(backbone, monkeypatch):
    monkeypatch.setattr("boostcl_jax.runtime.devices.cores", lambda: 1)
    read = set()

    def fetch(position):
        time.sleep(0.003)
        read.add(position)
        return synthetic.image(position % 2, position)

    (found,) = rates.measure(built(backbone, "ranpac"), images(500, fetch), steps=2).values()
    assert len(read) == 5 * found.batch_size == 50
    assert found.input_rate < 1 / 0.003
    assert found.waiting == pytest.approx(max(1 - found.images_a_second / found.step_rate, 0))
    assert 0 < found.loss < 10


def test_a_frozen_method_has_no_rates(backbone):
    assert rates.measure(built(backbone, "ncm"), images(4)) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stages"), [("hide-sdl", ["first", "main"]), ("l2p", ["main"]), ("boostcl-plus", ["main"])]
)
def test_every_trained_stage_is_measured_on_less_than_a_batch(backbone, name, stages):
    found = rates.measure(built(backbone, name), images(7), steps=1)
    assert {stage: measured.batch_size for stage, measured in found.items()} == dict.fromkeys(stages, 7)
