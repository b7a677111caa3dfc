import numpy as np
import pytest

from boostcl_jax import learn, load
from boostcl_jax.storage.store import Store
from tests import synthetic

PROBES = [synthetic.image(number % 6, 900 + number, noise=90) for number in range(24)]


@pytest.fixture(scope="session")
def taught(backbone, tmp_path_factory):
    """Makes a model of the default method from lists of (class name, label, image number), one list a call."""

    def teach(*calls, path=None, **options):
        path = path or tmp_path_factory.mktemp("model")
        options.setdefault("overrides", synthetic.settings(backbone))
        for call in calls:
            images = [synthetic.image(label, number, noise=60) for _, label, number in call]
            learn(path, images, [name for name, _, _ in call], **options)
        return path

    return teach


@pytest.fixture(scope="session")
def assert_same():
    """Asserts that two models know the same images and give the same probabilities, in any order of classes."""

    def compare(ours, theirs, atol=5e-3):
        assert Store(ours).latest().seen() == Store(theirs).latest().seen()
        ours, theirs = load(ours), load(theirs)
        assert sorted(ours.classes) == sorted(theirs.classes)
        found, expected = (model.predict_proba(PROBES)[:, np.argsort(model.classes)] for model in (ours, theirs))
        np.testing.assert_allclose(np.log(found), np.log(expected), atol=atol)  # which no saturation can hide

    return compare
