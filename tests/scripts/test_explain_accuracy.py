import pytest

from boostcl_jax import UserError
from scripts.explain_accuracy import explain_run


@pytest.fixture
def explain(run, tmp_path):
    """Trains a method, and returns its results and its table."""

    def finish(method, **more):
        workdir, results = run(method, **more)
        return results, explain_run(workdir, tmp_path / "reuse")

    return finish


def test_the_table_has_the_runs_own_answers_and_what_knowing_the_task_would_give(explain):
    results, table = explain("boostcl", head__views=3)
    assert table.faa["routed prompt"] == pytest.approx(results["faa"])
    assert table.faa["first stage alone"] == pytest.approx(results["first_stage_accuracy"])
    assert table.right_prompt["routed prompt"] == pytest.approx(results["task_accuracy"])
    assert table.right_prompt["routed prompt"] < table.right_prompt["true task's prompt"] == 100
    assert (table.within_task > table.faa).all()


def test_a_filtering_run_is_scored_with_its_filter_and_without(explain):
    results, table = explain("hide", routing__filter="train", first_stage__replay_learning_rate=0.1)
    own = table.loc["filter, threshold from training images"]
    assert (own.faa, own.filtered) == pytest.approx((results["faa"], results["filtered"]))
    assert table.filtered.isna()["routed prompt"]
    assert 0 < table.filtered["filter, threshold from test images"] < 100


def test_a_drifting_run_is_scored_with_its_own_head_and_with_heads_that_learn_again(explain):
    results, table = explain("one-pass", train__learning_rate=0.05, one_pass__max_drift=10.0)
    assert table.faa["own head, carried through the drift"] == pytest.approx(results["faa"])
    assert table.faa["own head, from all images"] != pytest.approx(results["faa"])
    assert list(table) == ["faa", "within_task"]


def test_without_drift_the_head_that_learns_again_is_the_runs_own(explain):
    results, table = explain("one-pass", one_pass__max_drift=0.0)
    assert table.faa["own head, from all images"] == pytest.approx(results["faa"])


def test_a_method_with_nothing_to_explain_is_refused(explain):
    with pytest.raises(UserError, match="ncm has no first stage"):
        explain("ncm")
