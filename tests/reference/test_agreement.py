"""Our training against outputs that were recorded from the authors' code.

    l2p, l2p-by-task, dualprompt, coda    github.com/LAMDA-CL/LAMDA-PILOT at 5240714
    hide, sprompt                         github.com/thu-ml/HiDe-Prompt at 0ed4333
    ranpac-*                              github.com/RanPAC/RanPAC at 012927f

Their code ran in float32 with PyTorch 2.14 and timm 0.6.13, and was given our starts, order of images, dropout masks,
k-means seed and replay noise. Its batch vote, prefix pairing, clipping, prompt positions and learned keys were set to
ours, as docs/methods.md describes. HiDe's several GPUs were emulated by averaging its regulariser over the halves of
each batch. On ImageNet-R its cosine schedule lags ours by one of 150 epochs.

The recordings hold for the starts and batches that our seeds give, so a change to those needs new ones.
"""

from pathlib import Path

import numpy as np
import pytest

from boostcl_jax import config, methods
from tests.reference import runs

RECORDED = Path(__file__).parent / "recorded"
QUICK = ("coda", "ranpac-vpt")


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return runs.write_backbone(tmp_path_factory.mktemp("vit"))


@pytest.mark.parametrize(
    "run", [pytest.param(run, marks=() if run in QUICK else pytest.mark.slow) for run in runs.RUNS]
)
def test_losses_gradients_parameters_and_answers_agree_over_three_tasks(vit, run):
    ours, theirs = runs.observe(run, vit), np.load(RECORDED / f"{run}.npz")
    assert ours.keys() == set(theirs)
    for name, array in ours.items():
        tolerance = 1e-3 * np.abs(theirs[name]).max()
        np.testing.assert_allclose(runs.thinned(array), theirs[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("method", ["coda", "hide", "ranpac"])
def test_a_paper_config_has_its_reference_schedulers_rate_at_every_step(vit, method):
    tiny = {"backbone.name": str(vit), "backbone.image_size": 16}
    training = methods.build(config.resolved(config.load("cifar100", method), tiny)).main.training
    theirs = np.load(RECORDED / "schedules.npz")[method].repeat(7)  # steps in an epoch
    steps = 7 * training.epochs
    np.testing.assert_allclose([training.optimiser.factor(step / steps) for step in range(steps)], theirs, rtol=1e-6)
