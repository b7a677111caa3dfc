"""`train.epoch_share` shortens the gradient loop, and keeps no image from the head."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from boostcl_jax import learn, load
from boostcl_jax.images.feed import Feed
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.images.views import augmentation
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.training import stage
from boostcl_jax.training.criteria import CrossEntropy
from tests import synthetic


def draw_epochs(count, share):
    """Returns the loop, and the images of its two epochs. Each image is a class of its own."""
    data = ImageSet([synthetic.image(0, 0)] * count, np.arange(count))
    training = stage.Training(CrossEntropy(), 2, 6, Optimiser(0, 0), augmentation, epoch_share=share)
    task = stage.TaskData(data, np.zeros(count, np.int32), None, True, (0,), "main")
    loop = stage.make_epochs(training, task, Feed(data.images, [augmentation(8)], on_device=False), training.layout(5))
    return loop, [[examples.labels[mask].tolist() for examples, mask in loop.epoch(number)] for number in range(2)]


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 100))
@example(100, 7)
def test_an_epoch_has_its_share_of_distinct_images_and_the_schedule_knows_it(count, percent):
    loop, epochs = draw_epochs(count, percent / 100)
    for batches in epochs:
        drawn = np.concatenate(batches)
        assert len(set(drawn)) == len(drawn) == loop.examples == -(-count * percent // 100)
        assert len(batches) == loop.per_epoch


def test_each_epoch_draws_other_images():
    _, (first, second) = draw_epochs(40, 0.5)
    assert set(np.concatenate(first)) != set(np.concatenate(second))


def test_training_takes_fewer_steps_and_the_head_learns_every_image(backbone, tmp_path):
    images, steps = synthetic.write_classes(tmp_path / "images", range(3), 20), []
    for share in (1.0, 0.5):
        overrides, heard = synthetic.settings(backbone, train__epoch_share=share), []
        learn(tmp_path / str(share), images, method="ranpac", overrides=overrides, callback=heard.append)
        steps.append(sum("main stage/loss" in event for event in heard))
    assert steps == [12, 6]
    assert load(tmp_path / "0.5").state.stages["main"].head.counts.tolist() == [20, 20, 20]
