import socket

import pytest
from PIL import Image


@pytest.fixture(autouse=True, scope="module")
def offline():
    """No test of the datasets may start a download, even where TensorFlow is installed."""

    def refuse(*args, **kwargs):
        pytest.fail("A test tried to use the network.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr("boostcl_jax.datasets.tfds._has_tensorflow", lambda: False)
        yield


@pytest.fixture
def make_source(tmp_path):
    """Makes NAME/{train,test}/cNNN/*.png, each of the colour (class, 0 for train or 1 for test, number)."""

    def make(name="source", classes=5, train=4, test=2):
        for part, (split, count) in enumerate({"train": train, "test": test}.items()):
            for label in range(classes if count else 0):
                folder = tmp_path / name / split / f"c{label:03}"
                folder.mkdir(parents=True)
                for number in range(count):
                    Image.new("RGB", (2, 2), (label, part, number)).save(folder / f"{number}.png")
        return str(tmp_path / name)

    return make
