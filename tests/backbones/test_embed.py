"""`embed` takes images as Python's users have them."""

import inspect
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from boostcl_jax import UserError, embed
from tests import synthetic

IMAGES = np.stack([synthetic.image(label, 0) for label in range(3)])
IMAGES.flags.writeable = False


@pytest.fixture(scope="module")
def expected(backbone):
    features = embed([image.copy() for image in IMAGES], backbone, 16)
    assert len(np.unique(features, axis=0)) == 3
    return features


@pytest.fixture
def paths(tmp_path):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    return sorted(tmp_path.iterdir())


FORMS = {
    "a read-only 4-d array": lambda paths: IMAGES,
    "a view with other strides": lambda paths: np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "an array of JAX": lambda paths: jnp.asarray(IMAGES),
    "a list of arrays of JAX": lambda paths: list(map(jnp.asarray, IMAGES)),
    "a frame of one column": lambda paths: pytest.importorskip("pandas").DataFrame({"path": paths}),
    "a tuple of read-only arrays": lambda paths: tuple(IMAGES),
    "a generator": lambda paths: (Image.open(path) for path in paths),
    "an array of strings": lambda paths: np.array([str(path) for path in paths]),
    "an array of objects": lambda paths: np.array(paths, object),
    "a mixture": lambda paths: [paths[0], paths[1].read_bytes(), IMAGES[2]],
    "a series": lambda paths: pytest.importorskip("pandas").Series(map(str, paths), index=[2, 0, 7]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_features(backbone, expected, paths, form):
    np.testing.assert_array_equal(embed(FORMS[form](paths), backbone, 16), expected)


@pytest.mark.parametrize("nothing", [[], iter([]), IMAGES[:0]])
def test_no_images_give_no_rows(backbone, nothing):
    features = embed(nothing, backbone, 24)
    assert (features.shape, features.dtype) == ((0, 32), np.float32)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[0], "list of images"),
        (IMAGES[0, ..., 0], "list of images"),
        (IMAGES[0].transpose(2, 0, 1), "channels first"),
        (3, "not as int"),
        ("image.png", "list of images"),
        (None, "list of images"),
        (IMAGES / 64 - 2, "normalised"),
        ([IMAGES[0], float("nan")], "type float"),
        ({"path": ["image.png"]}, "one column"),
    ],
)
def test_what_is_not_several_images_is_refused(backbone, images, message):
    with pytest.raises(UserError, match=message):
        embed(images, backbone, 16)


def test_a_data_frame_a_folder_and_a_batch_of_tensors_give_their_images(backbone, paths):
    frame = pytest.importorskip("pandas").DataFrame({"path": paths, "label": 0})
    for images in (frame, Path(paths[0]).parent, IMAGES.transpose(0, 3, 1, 2) / 255, np.float16(IMAGES)):
        np.testing.assert_array_equal(embed(images, backbone, 16), embed(IMAGES, backbone, 16))


def test_the_image_size_is_one_number(backbone):
    with pytest.raises(UserError, match="one whole number"):
        inspect.unwrap(embed)(IMAGES, backbone, (16, 16))  # without the tests' own check of types
