import pytest

from boostcl_jax import UserError, train
from scripts.explain_accuracy import explain_run
from tests import synthetic


@pytest.fixture
def run(backbone, tmp_path):
    """Trains a method on images so noisy that some get another task's prompt, and returns its results and table."""
    data = synthetic.write_benchmark(tmp_path / "data", noise=400)

    def finish(method, **more):
        overrides = synthetic.settings(backbone, data__source=str(data), data__num_tasks=3, **more)
        results = train(f"folder:{method}", tmp_path / "run", overrides=overrides, reuse=tmp_path / "reuse")
        return results, explain_run(tmp_path / "run", tmp_path / "reuse")

    return finish


def test_the_table_has_the_runs_own_answers_and_what_knowing_the_task_would_give(run):
    results, table = run("boostcl", head__views=3)
    assert table.faa["routed prompt"] == pytest.approx(results["faa"])
    assert table.faa["first stage alone"] == pytest.approx(results["first_stage_accuracy"])
    assert table.right_prompt["routed prompt"] == pytest.approx(results["task_accuracy"])
    assert table.right_prompt["routed prompt"] < table.right_prompt["true task's prompt"] == 100
    assert (table.within_task > table.faa).all()


def test_a_filtering_run_is_scored_with_its_filter_and_without(run):
    results, table = run("hide", routing__filter="train", first_stage__replay_learning_rate=0.1)
    own = table.loc["filter, threshold from training images"]
    assert (own.faa, own.filtered) == pytest.approx((results["faa"], results["filtered"]))
    assert table.filtered.isna()["routed prompt"]
    assert 0 < table.filtered["filter, threshold from test images"] < 100


def test_a_drifting_run_is_scored_with_its_own_head_and_with_heads_that_learn_again(run):
    results, table = run("one-pass", train__learning_rate=0.05, one_pass__max_drift=10.0)
    assert table.faa["own head, carried through the drift"] == pytest.approx(results["faa"])
    assert table.faa["own head, from all images"] != pytest.approx(results["faa"])
    assert list(table) == ["faa", "within_task"]


def test_without_drift_the_head_that_learns_again_is_the_runs_own(run):
    results, table = run("one-pass", one_pass__max_drift=0.0)
    assert table.faa["own head, from all images"] == pytest.approx(results["faa"])


def test_a_method_with_nothing_to_explain_is_refused(run):
    with pytest.raises(UserError, match="ncm has no first stage"):
        run("ncm")
