import numpy as np
import pytest

from boostcl_jax.errors import UserError
from boostcl_jax.report import analysis, benchmark_figures, rows, run_figures, runs


@pytest.fixture
def load(tmp_path, arrays):
    def with_changes(**changes):
        kept = {name: array for name, array in (arrays | changes).items() if array is not None}
        np.savez(tmp_path / "analysis.npz", **kept)
        return analysis.read(tmp_path)

    return with_changes


def texts(artist):
    return [text.get_text() for text in artist.texts]


def test_the_breakdown(load):
    [axes] = run_figures.draw_breakdown(load()).axes
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "40.0%",
        (1, 0): "30.0%",
        (0, 1): "10.0%",
        (1, 1): "20.0%",
    }


def test_similarity_is_the_mean_cosine_over_pairs(load):
    # The six pairs have the cosines 0, 0.6, -1, 0.8, 0 and -0.6.
    assert run_figures.draw_similarity(load()).axes[0].get_title() == "S = -0.033"
    with_a_zero_mean = load(class_means=np.array([[1.0, 0], [0, 0], [3, 4]]))
    assert run_figures.draw_similarity(with_a_zero_mean).axes[0].get_title() == "S = 0.600"
    assert run_figures.draw_similarity(load(class_means=np.ones((1, 2)))) is None


def test_the_histograms_mark_the_threshold_if_there_is_one(load):
    shares = ["first stage right: 60.0%", "first stage wrong: 40.0%"]
    figure = run_figures.draw_confidence(load())
    assert texts(figure.legends[0]) == [*shares, "threshold 0.700: 30.0% answered by the first stage"]
    assert [sum(bars.datavalues) for bars in figure.axes[0].containers] == [6, 4]
    assert texts(run_figures.draw_confidence(load(threshold=np.nan)).legends[0]) == shares


def test_tsne_repeats_and_declines_what_it_cannot_lay_out(arrays):
    features = arrays["features"]
    np.testing.assert_array_equal(run_figures.compute_tsne(features), run_figures.compute_tsne(features))
    for hopeless in (features[:2], np.ones_like(features), features * np.inf):
        assert run_figures.compute_tsne(hopeless) is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"early": None}, "`early` is missing"),
        ({"predictions": np.arange(3)}, "`predictions` has the shape"),
        ({"labels": np.zeros(10)}, "`labels` has the type"),
        ({"labels": np.arange(10)}, "`labels` names a class"),
        ({"labels": np.array([{}])}, "allow_pickle"),
    ],
)
def test_a_faulty_analysis_is_refused_with_the_cause(load, change, cause):
    with pytest.raises(UserError, match=cause):
        load(**change)


def test_eighteen_curves_are_dealt_into_panels_by_rank(write_run, tmp_path):
    for rank in range(18):
        write_run(f"m{rank}", accuracy=[[90], [80 - rank, 70 - rank]], faa=75 - rank)
    write_run("joint", accuracy=[[90, 80]], faa=85)
    [benchmark] = rows.gather(runs.find([str(tmp_path)]))
    panels = benchmark_figures.draw_curves(benchmark.rows).axes
    assert [len(texts(axes.get_legend())) for axes in panels] == [7, 7, 7]
    lines, labels = panels[1].get_legend_handles_labels()
    assert labels[:2] == ["85.0  joint", "69.0  m6"]
    assert list(lines[1].get_ydata()) == [90, 69]


def test_a_run_that_is_tested_only_at_its_end_is_a_point_and_no_bound(write_run, tmp_path):
    write_run("late", accuracy=[[90, 80]], faa=85, steps=2, caa=None, ffm=None)
    [benchmark] = rows.gather(runs.find([str(tmp_path)]))
    [line], _ = benchmark_figures.draw_curves(benchmark.rows).axes[0].get_legend_handles_labels()
    assert line.get_xydata().tolist() == [[2, 85]]


def test_stages_show_the_rows_that_have_a_first_stage(write_run, tmp_path):
    write_run()
    write_run("hide", first_stage_accuracy=50, faa=60)
    for seed in (0, 1):
        write_run("hide-sdl", seed, first_stage_accuracy=60 + seed, filtered=40 + 4 * seed)
    [benchmark] = rows.gather(runs.find([str(tmp_path)]))
    accuracy, share = benchmark_figures.draw_stages(benchmark.rows).axes
    assert texts(accuracy) == ["60.5", "50.0", "75.0", "60.0"]
    assert texts(share) == ["42.0", "no filter"]


def test_figures_whose_arrays_are_absent_are_skipped(load):
    run = load(tasks=None, features=None, feature_labels=None, class_means=np.eye(3))  # one class has no test image
    assert [run_figures.draw_breakdown(run), run_figures.draw_confidence(run), run_figures.draw_tsne(run)] == [None] * 3
    assert run_figures.draw_similarity(run).axes[0].get_title() == "S = 0.000"
