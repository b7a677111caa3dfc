"""A run on an accelerator keeps its Gram matrices there."""

import numpy as np

from boostcl_jax import train
from boostcl_jax.runtime import devices
from boostcl_jax.storage.ledger import DiskLedger
from boostcl_jax.storage.store import Store
from tests import synthetic


def test_no_gram_matrix_is_read_back_and_the_same_ones_are_written(backbone, dataset, tmp_path, monkeypatch):
    head = {"head__views": 2, "head__kernels": "xla", "head__schedule": "sequential"}
    settings = synthetic.settings(backbone, data__source=str(dataset), data__num_tasks=2, data__pipeline="host", **head)
    found, get = [], DiskLedger.get
    monkeypatch.setattr(DiskLedger, "get", lambda ledger, view: found.append(get(ledger, view)) or found[-1])

    def run(name):
        found.clear()
        train("folder:ridge+boost", tmp_path / name, overrides=settings)
        was_read, ledger = any(found), Store(tmp_path / name).ledger(2, "main")
        return was_read, [ledger.get(view) for view in range(2)]

    was_read, expected = run("cpu")
    assert was_read
    layout = devices.inference_layout(17)  # so that the features are the same bits
    monkeypatch.setattr(devices, "inference_layout", lambda tokens: layout)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    np.testing.assert_equal(run("accelerator"), (False, expected))
