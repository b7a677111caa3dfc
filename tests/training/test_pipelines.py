"""`data.pipeline=device`, which accelerators take, learns and answers as the host's pipeline does."""

import jax
import numpy as np
import pytest

from boostcl_jax import config, methods
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.backbones.vit import ViT
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning import learner
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.training import stage
from tests import synthetic


def mixed(count):
    """Some are smaller than the backbone's input, and some larger."""
    images = [np.tile(synthetic.image(row % 3, row), (2, 2, 1)) for row in range(count)]
    return [image[: 5 + row, : 24 - row] for row, image in enumerate(images)]


@pytest.mark.slow  # test_hosts.py compares the two pipelines on whole runs, with flips alone
@pytest.mark.parametrize(("name", "which", "tolerance"), [("ranpac", "main", 1e-5), ("hide-sdl", "first", 1e-3)])
def test_training_gives_the_same_parameters(backbone, name, which, tolerance):
    data = ImageSet(mixed(13), np.arange(13) % 3)
    task = stage.TaskData(data, np.zeros(13, np.int32), None, True, (0,), which)

    def trained(pipeline):
        values = synthetic.settings(backbone, data__pipeline=pipeline, data__min_area=0.3, data__brightness=0.2)
        method = methods.build(config.resolved(config.defaults(name), values))
        part, start = method.stages[which], learner.init(method).stages[which]
        assert part.encoder.renders == (pipeline == "device")
        return jax.tree.leaves(
            stage.train(part.encoder, part.head, part.training, start[:2], start.memory, task, Context())
        )

    for ours, hosts in zip(trained("device"), trained("host"), strict=True):
        np.testing.assert_allclose(ours, hosts, atol=tolerance)


def test_features_are_the_same_bits_and_no_canvas_compiles_the_vit_again(backbone, monkeypatch):
    monkeypatch.setattr(devices, "inference_layout", lambda tokens: devices.Layout(jax.device_count(), 1, 2))
    loaded, traces, features = load_backbone(str(backbone), 36), [], ViT.features
    monkeypatch.setattr(ViT, "features", lambda *a, **k: traces.append(1) or features(*a, **k))
    images = [*mixed(5), np.tile(synthetic.image(0, 0), (3, 4, 1))]

    def encoded(pipeline):
        encoder = Encoder(loaded, Frozen(), crop=0.875, pipeline=pipeline)
        return encoder(None, images, np.arange(6), np.zeros(6, np.int32), Context())

    on_device = encoded("device")
    assert len(traces) == 1
    np.testing.assert_array_equal(on_device, encoded("host"))


def test_an_accelerator_is_given_later_batches_before_one_is_read(backbone, monkeypatch):
    encoder, events, enqueue = Encoder(load_backbone(str(backbone), 16), Frozen(), pipeline="host"), [], Encoder.enqueue
    rows = np.arange(7 * jax.device_count())
    given = None, [synthetic.image(0, row) for row in rows], rows, np.zeros(len(rows), np.int32), Context()
    monkeypatch.setattr(devices, "inference_layout", lambda tokens: devices.Layout(jax.device_count(), 1, 2))
    expected = encoder(*given)

    def noting(*arguments):
        events.append("given")
        fetch = enqueue(*arguments)
        return lambda: events.append("read") or fetch()

    monkeypatch.setattr(Encoder, "enqueue", noting)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    np.testing.assert_array_equal(encoder(*given), expected)
    assert events == ["given"] * 3 + ["read", "given"] + ["read"] * 3


@pytest.mark.parametrize(("verdicts", "attention"), [([True, True], "auto"), ([True, False], "plain")])
def test_no_host_fuses_attention_in_a_step_unless_all_can(backbone, monkeypatch, verdicts, attention):
    monkeypatch.setattr(Hosts, "gather", lambda *_: np.array(verdicts))
    assert stage._agree_on_attention(load_backbone(str(backbone), 16), Hosts(0, 2)).attention == attention


def test_auto_takes_the_devices_only_if_they_are_accelerators(backbone, monkeypatch):
    encoder = Encoder(load_backbone(str(backbone), 16), Frozen())
    assert not encoder.renders
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    assert encoder.renders
