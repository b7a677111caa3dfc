"""Every method of ours keeps the contract, and answers as it did in release 0.1."""

import json
from pathlib import Path

import numpy as np

from boostcl_jax import methods, testing
from tests import synthetic

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "release-0.1" / "runs.json").read_text())

# L2P's shared tokens outweigh the image in a tiny random backbone, so fast ones erase the first task.
PACE = {"l2p": {"train.learning_rate": 0.0002}, "coda": {"train.epochs": 4}}
# CPP's spectral clusters of these images have a near tie, which a CPU's rounding decides. It moves two centroids.
TIES = {"cpp": 2}


class Released(testing.Contract):
    def test_it_answers_as_it_did_when_released(self, run, undoubting):
        found = run.model.predict_proba([synthetic.image(number % 6, number, noise=90) for number in range(40)])
        labels, confidence = RELEASED[self.method]["labels"], RELEASED[self.method]["confidence"]
        same = (found.argmax(axis=1) == np.int32(list(labels))) & (np.abs(found.max(axis=1) - confidence) <= 0.01)
        assert len(np.flatnonzero(~same)) <= TIES.get(methods.lineage(self.method)[0], 0)


for name in methods.RECIPES:
    settings = {"method": name, "overrides": PACE.get(methods.lineage(name)[0], {})}
    globals()[f"Test_{name}"] = type(f"Test_{name}", (Released if name in RELEASED else testing.Contract,), settings)
