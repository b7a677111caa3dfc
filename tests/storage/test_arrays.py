import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

from boostcl_jax import DamagedModel, UserError, learn, load
from boostcl_jax.storage import arrays
from tests import children, synthetic

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "model" / "task-0001" / "grams" / "main" / "view-00"
ARRAYS = {
    "head.ridges": np.array([1 + 1e-12, 1e300]),
    "head.seen": np.array([True, False]),
    "head.weights": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "head.means": np.zeros((0, 5), np.float32),
    "head.counts": np.array([2**40 + 1]),
    "steps": np.array(7, np.int32),
}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.fixture
def folder(tmp_path):
    return epath.Path(tmp_path / "photos [2024]")


@pytest.mark.parametrize("checkpoint", [False, True])
def test_arrays_come_back_as_they_were_and_nothing_is_logged(folder, caplog, checkpoint):
    arrays.save(folder, {"earlier": np.ones(1)}, checkpoint=not checkpoint)
    arrays.save(folder, ARRAYS, checkpoint=checkpoint)
    assert_same(arrays.load(folder), ARRAYS)
    assert arrays.sizes(folder) == {name: array.nbytes for name, array in ARRAYS.items()}
    assert not caplog.records


def test_it_works_inside_a_notebooks_event_loop(folder):
    async def cell():
        arrays.save(folder, ARRAYS, checkpoint=True)
        return arrays.load(folder)

    assert_same(asyncio.run(cell()), ARRAYS)


@pytest.mark.processes
def test_stock_orbax_restores_a_state_without_this_package(backbone, dataset, tmp_path):
    learn(tmp_path / "model", dataset / "train", overrides=synthetic.settings(backbone))
    program = (
        "import sys; sys.modules['boostcl_jax'] = None\n"
        "import numpy, orbax.checkpoint as ocp\n"
        "numpy.savez(sys.argv[2], **ocp.StandardCheckpointer().restore(sys.argv[1]))"
    )
    files = tmp_path / "model" / "task-0001" / "state", tmp_path / "restored.npz"
    subprocess.run([sys.executable, "-c", program, *files], check=True, timeout=300)
    state = arrays.flatten(load(tmp_path / "model").state)
    with np.load(files[1]) as restored:
        assert_same(dict(restored), {name: array for name, array in state.items() if array.size})


@pytest.mark.processes
def test_a_checkpoint_that_does_not_fit_is_named_without_a_traceback(folder):
    with children.FORKS.Pool(1) as pool:
        error, log = pool.apply_async(children.save_to_a_full_disk, [folder]).get(timeout=120)
    assert error.startswith(f"Cannot write {folder}") and "Traceback" not in log


def test_a_process_on_which_orbax_would_write_nothing_is_refused(folder, monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    with pytest.raises(UserError, match="only process 0"):
        arrays.save(folder, ARRAYS, checkpoint=True)


@pytest.mark.parametrize("file", ["gram/0", "gram/.zarray"])
@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(file.read_bytes()[::-1]), lambda file: file.unlink()])
def test_damage_to_format_1_is_named(folder, caplog, file, harm):
    shutil.copytree(FORMAT_1, folder)
    harm(folder / file)
    with pytest.raises(DamagedModel):
        arrays.load(folder)
    assert not caplog.records
