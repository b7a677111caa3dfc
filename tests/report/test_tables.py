import csv
import inspect

import pytest

from boostcl_jax import defaults
from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.report import rows, runs, tables


@pytest.fixture
def gather(tmp_path):
    return lambda: rows.gather(runs.find([str(tmp_path)]))


def test_seeds_are_averaged_with_the_sample_deviation(write_run, gather):
    for seed, faa, seconds in [(2, 70, 100), (0, 72, 200), (1, 77, 600)]:  # deviations -3, -1, 4: sqrt(26 / 2)
        stored = {"state": 2_000_000, "grams": 30_000_000}
        write_run(seed=seed, faa=faa, task_accuracy=80 + seed, seconds={"total": seconds}, stored_bytes=stored)
    [benchmark] = gather()
    [row] = benchmark.rows
    scores = ["73.00 ± 3.61", "82.50 ± 0.00", "20.00 ± 0.00"]
    assert tables.make_cells(benchmark)[1] == ["ridge", "3", *scores, "81.00", "1.00", "5.0 min", "2.0 MB + 30.0 MB"]
    assert row.first.seed == 0
    [record] = csv.DictReader(tables.as_csv([benchmark]).splitlines())
    assert float(record["faa_std"]) == pytest.approx(13**0.5)
    assert (record["faa"], record["seconds"], record["filtered"]) == ("73.0", "300.0", "")


def test_one_seed_has_no_deviation_and_joint_training_no_history(write_run, gather):
    write_run()
    write_run("joint", accuracy=[[90, 80]], faa=85, caa=85, ffm=0)
    [benchmark] = gather()
    assert tables.make_cells(benchmark)[1:] == [
        ["joint", "1", "85.00", "-", "-", "-", "1.00", "30 s", "-"],
        ["ridge", "1", "75.00", "82.50", "20.00", "-", "1.00", "30 s", "-"],
    ]
    assert "±" not in tables.as_markdown(benchmark)


def test_only_equal_configs_share_a_row(write_run, gather):
    write_run()
    write_run(seed=1, config=dict.fromkeys(defaults.OPERATIONAL, "other"))
    write_run(config={"head.views": 1}, faa=60)
    write_run(config={"head.ridge": 0.5}, faa=50)
    write_run("ncm", config={"head.views": 3}, faa=40)
    [benchmark] = gather()
    assert [(row.label, len(row.runs)) for row in benchmark.rows] == [
        ("ridge (head.ridge=unset, head.views=8)", 2),
        ("ridge (head.ridge=unset, head.views=1)", 1),
        ("ridge (head.ridge=0.5, head.views=8)", 1),
        ("ncm", 1),
    ]


def test_a_run_from_before_a_key_existed_counts_as_having_its_default(write_run, gather):
    write_run()
    write_run(seed=1, config={"prompt.wide_start": False})
    write_run(config={"prompt.wide_start": True}, faa=10)
    [benchmark] = gather()
    assert [(row.label, len(row.runs)) for row in benchmark.rows] == [
        ("ridge (prompt.wide_start=False)", 2),
        ("ridge (prompt.wide_start=True)", 1),
    ]


def test_a_run_of_the_release_counts_as_reading_its_backbone_the_old_way(write_run, gather):
    write_run()
    write_run(seed=1, config={"backbone.legacy": True})
    write_run(seed=2, config={"backbone.legacy": False}, faa=10)
    [benchmark] = gather()
    assert [(row.label, len(row.runs)) for row in benchmark.rows] == [
        ("ridge (backbone.legacy=True)", 2),
        ("ridge (backbone.legacy=False)", 1),
    ]


def test_a_method_of_another_package_needs_no_install_and_differs_in_its_own_keys(write_run, gather):
    write_run("my-method", config={"mine.power": 0.5})
    write_run("my-method", seed=1, config={"mine.power": 0.5})
    write_run("my-method", config={"mine.power": 1.0}, faa=60)
    write_run("my-method", faa=50)
    write_run(faa=40)
    [benchmark] = gather()
    assert [(row.label, len(row.runs)) for row in benchmark.rows] == [
        ("my-method (mine.power=0.5)", 2),
        ("my-method (mine.power=1.0)", 1),
        ("my-method (mine.power=unset)", 1),
        ("ridge", 1),
    ]


def test_a_repeated_seed_counts_once(write_run, gather, caplog):
    write_run(faa=70)
    repeat = write_run(faa=10)
    assert gather()[0].rows[0].spread("faa") == (70, None)
    assert f"{repeat} repeats" in caplog.text


def test_seeds_and_class_orders_make_one_row(write_run, gather):
    for faa, (seed, order) in zip([70, 72, 77], [(0, 1), (0, 2), (1, 1)], strict=True):
        write_run(seed=seed, config={"data.class_order_seed": order}, faa=faa)
    [benchmark] = gather()
    headers, line = tables.make_cells(benchmark)
    assert (headers[1], line[:3]) == ("runs", ["ridge", "3", "73.00 ± 3.61"])
    assert tables.list_cautions(benchmark) == ["Class orders: 1, 2."]
    [record] = csv.DictReader(tables.as_csv([benchmark]).splitlines())
    assert (record["seeds"], record["runs"], record["class_orders"]) == ("2", "3", "1 2")

    write_run("ncm", config={"data.class_order_seed": -5}, faa=10)
    assert tables.list_cautions(gather()[0]) == [
        "The rows differ in their class orders: 1, 2 for ridge; unshuffled for ncm."
    ]


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"config": {"data.data_dir": "moved"}}, None),
        ({"config": {"data.class_order_seed": 1}, "fingerprints": {"images": "b"}}, None),
        ({"fingerprints": {"images": "b", "weights": "a"}}, "images"),
        ({"fingerprints": {"images": "a", "weights": "b"}}, "backbone weights"),
        ({"versions": {"boostcl_jax": "2"}}, "the version of boostcl_jax"),
        ({"config": {"data.data_dir": "moved"}, "fingerprints": None}, "data.data_dir"),
    ],
)
def test_equal_configs_that_hide_a_difference_are_not_averaged_in_silence(write_run, gather, caplog, other, named):
    origins = {"fingerprints": {"images": "a", "weights": "a"}, "versions": {"boostcl_jax": "1"}}
    write_run(**origins)
    write_run(seed=1, **origins | other)
    text = tables.as_markdown(gather()[0])
    assert (f"differ in {named}." in text and f"differ in {named}." in caplog.text) if named else "differ" not in text


def test_overall_is_shown_where_every_run_of_a_row_has_it(write_run, gather):
    write_run("ncm", faa=10)
    assert "overall" not in tables.as_markdown(gather()[0]).lower()
    write_run("ncm", seed=1, faa=10, overall=[90, 20])
    write_run(overall=[90, 72.5])
    headers, *lines = tables.make_cells(gather()[0])
    assert [line[headers.index("overall")] for line in lines] == ["72.50", "-"]


def test_other_images_make_another_table(write_run, gather):
    for change in [{}, {"data.flip": False}, {"data.num_classes": 4}, {"data.class_order_seed": 0}]:
        write_run(config=change)
    for change in [{"data.first_task": 3}, {"data.shots": 5}, {"data.shared_classes": True}]:
        write_run(config=change)
    write_run(config={"data.source": "digits", "data.num_tasks": 1, "data.validation": 0.2}, accuracy=[[75]])
    assert {benchmark.title: len(benchmark.rows) for benchmark in gather()} == {
        "digits, 1 task, data.validation=0.2": 1,
        "toy, 2 tasks": 2,
        "toy, 2 tasks, 3 classes in the first": 1,
        "toy, 2 tasks, 5-shot after the first": 1,
        "toy, 2 tasks, shared classes": 1,
        "toy, 4 classes, 2 tasks": 1,
    }


def test_the_leaky_protocol_is_kept_apart_and_labelled(write_run, gather):
    write_run(protocol="per-image")
    write_run(seed=1, protocol="test-set threshold")
    [benchmark] = gather()
    assert [row.label for row in benchmark.rows] == ["ridge", "ridge (test-set threshold)"]
    assert "depend on the other test images" in tables.list_notes(benchmark)[-1]


def test_special_characters_are_escaped(write_run, gather):
    write_run("a|b_c", config={"data.source": r"50%_\{x}&~"})
    [benchmark] = gather()
    assert r"| a\|b_c " in tables.as_markdown(benchmark)
    assert r"\caption{50\%\_\textbackslash{}\{x\}\&\textasciitilde{}, 2 tasks." in tables.as_latex(benchmark)
    assert r"a\textbar{}b\_c" in tables.as_latex(benchmark)


def test_a_title_names_every_key_that_chooses_images():
    titled = {"source", "num_tasks", "num_classes", *(key.removeprefix("data.") for key in rows.USUAL_DATA)}
    assert titled == set(inspect.signature(load_benchmark).parameters) - {"data_dir"}
