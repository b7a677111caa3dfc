"""In a run on several hosts, the cache is used only if all of them can read it."""

import os
import socket
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from etils import epath

from boostcl_jax.runtime import compilation_cache
from boostcl_jax.runtime.hosts import ALONE
from tests import children

pytestmark = pytest.mark.processes


def hits(*folders):
    """How often each host of a run finds a program that process 0 has compiled before, given its cache's folder."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    places = [(folder and str(folder), coordinator, len(folders), index) for index, folder in enumerate(folders)]
    with children.FORKS.Pool(len(folders)) as pool:
        return pool.starmap_async(children.count_cache_hits, places, chunksize=1).get(timeout=120)


def test_a_shared_cache_is_used_and_left_tidy(tmp_path):
    assert hits(tmp_path, tmp_path)[0] == 1  # On CPUs, JAX 0.10 gives each process keys of its own.
    assert not list(tmp_path.glob(".*"))


def test_a_cache_on_each_hosts_own_disk_serves_none(tmp_path):
    assert hits(tmp_path / "0", tmp_path / "1") == [0, 0]


@pytest.mark.slow
def test_nor_does_one_that_a_host_finds_at_another_path_or_has_turned_off(tmp_path):
    (tmp_path / "0").mkdir()
    os.symlink(tmp_path / "0", tmp_path / "1")
    assert hits(tmp_path / "0", tmp_path / "1") == [0, 0]
    assert hits(tmp_path / "0", None) == [0, 0]


@pytest.fixture
def cache(tmp_path):
    """This process's cache, in an empty folder for the length of a test."""
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    compilation_cache._set_enabled(True)
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)
    compilation_cache._set_enabled(True)


def test_jobs_that_run_at_once_share_no_entries_and_a_later_one_inherits_them(cache):
    def join():
        jax.config.update("jax_compilation_cache_dir", str(cache))
        compilation_cache.keep_if_shared(ALONE)
        return Path(jax.config.values["jax_compilation_cache_dir"])

    with compilation_cache._claims:
        first, second = join(), join()
    with compilation_cache._claims:
        assert join() == first != second
    assert first.parent == second.parent == cache


def test_an_entry_that_was_cut_off_is_replaced_in_silence(cache):
    def compile_anew():
        jax.jit(lambda x: x + 1)(np.ones(3))
        return {entry: entry.stat().st_size for entry in cache.glob("*-cache")}

    [(entry, size)] = compile_anew().items()
    os.truncate(entry, size // 2)
    shown = []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: shown.append(str(message))
        compilation_cache.configure(enabled=True)
        assert compile_anew()[entry] > 0.9 * size
        warnings.warn("another", stacklevel=1)
    assert shown == ["another"]


@pytest.mark.parametrize(("folder", "tuning_is_kept"), [("gs://bucket/xla", False), ("/shared/xla", True)])
def test_a_gpus_tuning_is_not_kept_beside_a_cache_in_a_bucket(monkeypatch, folder, tuning_is_kept):
    settings = {"jax_compilation_cache_dir": folder}
    monkeypatch.setattr(
        compilation_cache, "jax", mock.Mock(config=mock.Mock(values=settings, update=settings.__setitem__))
    )
    compilation_cache.configure(enabled=True)
    assert (settings.get("jax_persistent_cache_enable_xla_caches") != "none") == tuning_is_kept


@pytest.mark.parametrize("error", [PermissionError, ImportError])  # the second from a bucket, without gcsfs
def test_a_cache_that_cannot_be_written_is_turned_off_with_a_warning(cache, caplog, monkeypatch, error):
    for name in ("write_bytes", "read_bytes"):
        monkeypatch.setattr(type(epath.Path(cache)), name, mock.Mock(side_effect=error))
    compilation_cache.keep_if_shared(ALONE)
    assert not jax.config.values["jax_enable_compilation_cache"]
    assert "JAX_COMPILATION_CACHE_DIR" in caplog.text
