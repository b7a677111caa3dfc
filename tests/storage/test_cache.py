import importlib
import math
import os
import sys

import diskcache
import numpy as np
import pytest

from boostcl_jax.storage import cache, code_digest, program_cache

PART = """
import dataclasses

@dataclasses.dataclass
class Part:
    def apply(self):
        from my_factor import FACTOR
        return FACTOR
"""


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """Runs a user's part as a new process would, after `text` was saved in a module that it imports late."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    code_digest.environment()
    monkeypatch.setattr(code_digest, "STARTED", math.inf)
    (tmp_path / "my_part.py").write_text(PART)
    saves = iter(range(1000))

    def forget():
        for name in ("my_part", "my_factor"):
            sys.modules.pop(name, None)

    def run(text):
        (file := tmp_path / "my_factor.py").write_text(text)
        os.utime(file, (0, next(saves)))
        forget()
        importlib.invalidate_caches()
        part, work = importlib.import_module("my_part").Part(), []

        def compute(*_):
            work.append(1)
            return np.full((1, 1), part.apply(), np.float32)

        with cache.WorkCache(tmp_path / "work") as shared:
            trained = shared.tree([part], np.zeros(1), compute)
            features = shared.rows([part], compute)(np.zeros((1, 2)), 1)
        return trained.item(), features.item(), len(work)

    yield run
    forget()


def test_work_is_done_again_when_its_code_changes(stage):
    assert stage("FACTOR = 2") == (2, 2, 2)
    assert stage("FACTOR = 2") == (2, 2, 0)
    assert stage("FACTOR = 3") == (3, 3, 2)
    assert stage("FACTOR = 2") == (2, 2, 0)


def test_work_is_done_again_under_other_libraries(stage, monkeypatch):
    stage("FACTOR = 2")
    monkeypatch.setattr(code_digest, "environment", lambda: "a later JAX")
    assert stage("FACTOR = 2") == (2, 2, 2)


def test_a_file_that_was_saved_during_a_run_does_not_vouch_for_its_work(stage, monkeypatch):
    monkeypatch.setattr(code_digest, "STARTED", -1.0)
    stage("FACTOR = 2")
    monkeypatch.setattr(code_digest, "STARTED", math.inf)
    assert stage("FACTOR = 2") == (2, 2, 2)


def test_the_key_follows_every_file_of_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(code_digest, "_PACKAGE", tmp_path)
    monkeypatch.setattr(code_digest, "STARTED", math.inf)
    (tmp_path / "heads").mkdir()
    found = []
    for text in ("A = 1", "A = 2", "A = 1"):
        (tmp_path / "heads" / "head.py").write_text(text)
        found.append(code_digest.environment.__wrapped__())
    assert found[0] == found[2] != found[1]


def test_the_entries_used_longest_ago_go_at_the_size_limit(tmp_path):
    with cache.ByteCache(tmp_path, size_limit=450_000) as entries:
        for key in (b"a", b"b", b"c", b"d", b"e"):
            entries.put({key: key * 100_000})
            entries.get([b"a"])
        assert list(entries.get([b"a", b"b", b"e"])) == [b"a", b"e"]


def test_a_damaged_entry_and_a_pickle_count_as_missing(tmp_path):
    with cache.ByteCache(tmp_path, size_limit=10**7) as entries, diskcache.Cache(tmp_path) as other:
        entries.put({b"damaged": bytes(100_000)})
        (file,) = tmp_path.rglob("*.val")
        file.write_bytes(file.read_bytes()[:-1] + b"x")
        other[b"pickled"] = Unloadable()
        assert entries.get([b"damaged", b"pickled"]) == {}


class Unloadable:
    def __reduce__(self):
        return int, ("loading this raises",)


def test_a_program_is_built_once_and_again_after_its_index_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    programs = [bytes([number]) * program_cache.SMALLEST for number in range(3)]
    build = iter(programs).__next__
    assert [program_cache.cached("key", build) for _ in range(2)] == [programs[0]] * 2
    (tmp_path / "boostcl_jax" / "int8" / "cache.db").write_bytes(b"damaged" * 1000)
    assert [program_cache.cached("key", build) for _ in range(2)] == [programs[1]] * 2
