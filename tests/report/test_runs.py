import pytest

from boostcl_jax.errors import UserError
from boostcl_jax.report import runs


def test_a_run_counts_once_however_it_is_reached(write_run, tmp_path, caplog):
    first, second = write_run(seed=0), write_run(seed=1)
    (first.parent / "link").symlink_to(first)
    (first.parent / "loop").symlink_to(tmp_path)
    found = runs.find([str(first), str(tmp_path), f"{second}/../{second.name}"])
    assert [run.seed for run in found] == [0, 1]
    assert not caplog.records


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "There is no results.json"),
        ({"model.json": b"{}"}, "not a finished run"),
        ({"results.json": b'{"method": '}, "not JSON"),
        ({"results.json": b"\x80abc"}, "not JSON"),
        ({"results.json": b"[]"}, "no JSON object"),
        ({"results.json": b"{}"}, "missing required field `method`"),
    ],
)
def test_without_a_usable_run_the_error_names_the_cause(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        runs.find([str(tmp_path)])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("faa", float("nan")),
        ("caa", "82"),
        ("accuracy", []),
        ("accuracy", [[90], [80]]),
        ("accuracy", [[None]]),
        ("seconds", 3),
        ("stored_bytes", {"state": "1 MB"}),
    ],
)
def test_a_wrong_value_is_named(write_run, key, value):
    with pytest.raises(UserError, match=rf"malformed: .*`(\$\.)?{key}"):
        runs.find([str(write_run(**{key: value}))])


def test_unusable_runs_beside_a_good_one_are_warnings(write_run, tmp_path, caplog):
    good, broken, unfinished = write_run(), write_run(), write_run()
    (broken / "results.json").write_text("{")
    (unfinished / "results.json").rename(unfinished / "model.json")
    assert [run.folder for run in runs.find([str(good.parent), str(tmp_path / "absent")])] == [str(good)]
    for message, cause in zip(caplog.messages, ["not JSON", "not a finished run", "not a folder"], strict=True):
        assert cause in message
