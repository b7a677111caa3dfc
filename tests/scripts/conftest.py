import itertools

import pytest

from boostcl_jax import train
from tests import synthetic


@pytest.fixture
def run(backbone, tmp_path):
    """Trains a method on images so noisy that picks and heads go wrong, and returns its workdir and its results."""
    data = synthetic.write_benchmark(tmp_path / "data", noise=400)
    workdirs = (tmp_path / f"run-{number}" for number in itertools.count())

    def finish(method, **more):
        overrides = synthetic.settings(backbone, data__source=str(data), data__num_tasks=3, **more)
        workdir = next(workdirs)
        return workdir, train(f"folder:{method}", workdir, overrides=overrides, reuse=tmp_path / "reuse")

    return finish
