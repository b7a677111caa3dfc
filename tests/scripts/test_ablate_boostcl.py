import itertools

import pandas as pd
import pytest

from boostcl_jax import UserError
from boostcl_jax.features.encoder import Encoder
from scripts import ablate_boostcl
from scripts.ablate_boostcl import OURS, PAPER, Ablation, ablate_run
from scripts.explain_accuracy import explain_run

VIEWS = 3
FEW_VIEWS = {name: head | {"views": min(head["views"], VIEWS)} for name, head in ablate_boostcl.HEADS.items()}


@pytest.fixture
def run(run, monkeypatch):
    """Trains a method with a narrow head of these settings, and returns its workdir and its accuracy."""
    monkeypatch.setattr(ablate_boostcl, "HEADS", FEW_VIEWS)

    def finish(method, **head):
        workdir, results = run(method, head__width=30, **{f"head__{key}": value for key, value in head.items()})
        return workdir, results["faa"]

    return finish


def test_a_cell_is_what_a_whole_run_gives(run, tmp_path):
    workdir, own = run("boostcl-s", views=1)
    table = ablate_run(workdir, tmp_path / "reuse")
    whole = {
        ("ours, one view", "one pick"): own,
        ("ours", "two picks"): run("boostcl", views=VIEWS, **OURS)[1],
        ("paper's, one view", "two picks"): run("boostcl", views=1, **PAPER)[1],
        ("paper's", "one pick"): run("boostcl-m", views=VIEWS, **PAPER)[1],
        ("paper's", "one pick, AdaBoost's vote"): run("boostcl-m", views=VIEWS, combine="adaboost", **PAPER)[1],
        ("paper's, no boosting", "one pick"): run("boostcl-m", views=VIEWS, **PAPER | {"shrinkage": 0.0})[1],
    }
    assert {cell: table.loc[cell] for cell in whole} == pytest.approx(whole)
    assert not table.T.duplicated().any()  # so each way to predict has an effect
    assert not table.loc["paper's"].equals(table.loc["paper's, no boosting"])
    known_task = explain_run(workdir, tmp_path / "reuse").faa["true task's prompt"]
    assert table.loc["ours, one view", "true task's prompt"] == pytest.approx(known_task)


def test_no_training_image_takes_another_pass(run, tmp_path, monkeypatch):
    workdir, _ = run("boostcl-s", views=1)
    monkeypatch.setattr(Encoder, "encode", lambda *_, **__: pytest.fail("An image took a pass."))
    with ablate_boostcl.open_run(workdir, tmp_path / "reuse") as finished:
        ablation = Ablation(*finished)
        for stage, (number, task) in itertools.product(["first", "main"], enumerate(finished.tasks)):
            assert len(ablation.encode(stage, number)) == len(task.train)


def test_a_second_call_adds_only_the_heads_that_are_missing(run, monkeypatch):
    workdir, _ = run("boostcl-s", views=1)
    pd.DataFrame({"head": ["ours"], "one pick": [12.5]}).to_csv(workdir / "ablated.csv", index=False)
    monkeypatch.setattr(Ablation, "score", lambda *_: {"one pick": 50.0})
    ablate_run(workdir)
    kept = pd.read_csv(workdir / "ablated.csv", index_col="head")["one pick"].to_dict()
    assert kept == dict.fromkeys(FEW_VIEWS, 50.0) | {"ours": 12.5}


def test_another_method_is_refused(run):
    with pytest.raises(UserError, match="is a run of ridge"):
        ablate_run(run("ridge")[0])
