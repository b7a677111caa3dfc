"""A model in a service: pickled, shared by threads, forked, and behind the example's web server."""

import multiprocessing
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from boostcl_jax import BoostedRidgeClassifier, DamagedModel, UserError, export, load
from tests import synthetic

IMAGES = [synthetic.image(number % 3, 900 + number, noise=90) for number in range(9)]


@pytest.fixture(scope="module")
def path(taught):
    return taught([(name, label, number) for label, name in enumerate("abc") for number in range(4)])


def test_a_pickle_answers_as_its_model_does(path):
    model = load(path)
    expected = model.predict_proba(IMAGES)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert copy.classes == model.classes
    np.testing.assert_array_equal(copy.predict_proba(IMAGES), expected)


def test_threads_share_a_new_model(path):
    expected, model = load(path).predict_proba(IMAGES), load(path)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda count: model.predict_proba(IMAGES[:count]), [1, 9, 2, 5] * 6))
    for rows in found:
        np.testing.assert_allclose(rows, expected[: len(rows)], atol=1e-4)


@pytest.mark.processes
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_fails_at_once_with_the_mend(path):
    model = load(path)
    model.predict(IMAGES)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for function, argument in [(model.predict, IMAGES), (load, path)]:
            with pytest.raises(UserError, match=r"forked.*spawn"):
                pool.apply_async(function, [argument]).get(timeout=60)


FORK_AFTER_READING = """
import multiprocessing, sys, boostcl_jax
boostcl_jax.info(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(boostcl_jax.info, sys.argv[1:]).get(timeout=60)
"""


@pytest.mark.processes
def test_a_worker_forked_after_a_model_was_only_read_fails_with_the_mend_too(path):
    ended = subprocess.run([sys.executable, "-c", FORK_AFTER_READING, path], capture_output=True, text=True)
    assert "UserError: This process was forked from one that had already opened a model" in ended.stderr


def test_the_example_serves_an_export(path, tmp_path, monkeypatch):
    export(path, tmp_path / "exported")
    Image.fromarray(IMAGES[1]).save(tmp_path / "photo.png")
    monkeypatch.setenv("MODEL", str(tmp_path / "exported"))
    [expected] = load(path).predict_proba(IMAGES[1:2])
    with TestClient(runpy.run_path(Path(__file__).parents[2] / "examples" / "serve" / "serve.py")["app"]) as client:
        answer = client.post("/predict", content=(tmp_path / "photo.png").read_bytes()).json()
        assert answer == {"label": "b", "confidence": pytest.approx(expected.max())}
        refusal = client.post("/predict", content=b"no image")
        assert (refusal.status_code, "not an image" in refusal.text) == (422, True)


def test_the_ridge_estimator_fails_at_once_in_a_forked_worker(monkeypatch):
    features, labels = synthetic.blobs(20, 2)
    head = BoostedRidgeClassifier(views=1, width=8).fit(features, labels)
    monkeypatch.setattr("boostcl_jax.runtime.forks._started_in", {-1})
    with pytest.raises(UserError, match="spawn"):
        head.predict(features)


def test_a_damaged_models_error_can_leave_a_worker():
    error = DamagedModel("model", "it is cut short")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
