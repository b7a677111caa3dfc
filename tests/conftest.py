import os
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

import hypothesis
import jax
import pytest
from huggingface_hub.constants import HF_HOME

from boostcl_jax.cli.main import main
from tests import bucket as stand_in
from tests import synthetic

# Two, so that pmap and sharding are real, unless JAX_NUM_CPU_DEVICES asks for another number.
jax.config.update("jax_num_cpu_devices", int(os.environ.get("JAX_NUM_CPU_DEVICES", 2)))
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
OFFLINE = r"did not deliver it \((LocalEntryNotFound|OfflineMode|Connect|Proxy)|couldn't connect to"
NO_WEIGHTS = "The weights are not in Hugging Face's cache, and it cannot be reached."


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A `real_weights` test is skipped if it failed only because the hub is out of reach."""
    report = yield
    cause = call.excinfo and call.excinfo.value
    if cause and item.get_closest_marker("real_weights") and re.search(OFFLINE, str(cause)):
        report.outcome, report.longrepr = "skipped", (*item.location[:2], NO_WEIGHTS)
    return report


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    """No test, nor a child of one, reads or purges the user's cached features. Hugging Face's weights stay shared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caches")))
        yield


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A file of the real data that may lie beside the checkout; archives are unpacked."""
    unpacked = tmp_path_factory.mktemp("shared")

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"../shared/data/{name} is absent")
        if not name.endswith(".tar.gz"):
            return SHARED / name
        folder = unpacked / name.removesuffix(".tar.gz")
        if not folder.exists():
            with tarfile.open(SHARED / name) as archive:
                archive.extractall(unpacked, filter="data")
        return folder

    return find


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return synthetic.write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return synthetic.write_benchmark(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def bucket_server():
    """Once it has started, every gs:// path of this process and its children leads to it."""
    import fsspec.config

    with stand_in.serving() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment().items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        yield server


@pytest.fixture
def bucket(bucket_server):
    """An empty bucket on 127.0.0.1, whose gs:// path is its `url`."""
    bucket_server.reset()
    yield bucket_server
    assert not bucket_server.strays


@pytest.fixture
def boostcl(capsys):
    """Runs a command in this process, and by default insists that it succeeds."""

    def run(*words, status=0):
        capsys.readouterr()
        result = Result(main([str(word) for word in words]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def format_samples(shared):
    return shared("image-formats.tar.gz")


@pytest.fixture
def make_files(tmp_path):
    """Makes empty files under tmp_path. Listing a folder must not depend on what its files hold."""

    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


@pytest.fixture
def undoubting(monkeypatch):
    """Makes the heads take every image for one of a known class, as releases 0.1 and 0.2 did."""
    for head in ("ridge.Ridge", "discriminant.Discriminant"):
        monkeypatch.setattr(f"boostcl_jax.heads.{head}.discount", lambda self, state, features, given: given)
