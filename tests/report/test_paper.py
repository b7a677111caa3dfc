import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import config
from boostcl_jax.report import formats, paper, published, rows, runs, tables
from launch import grids

TEN_TASKS = [[50.0] * tasks for tasks in range(1, 11)]
CIFAR = {"data.source": "tfds:cifar100"}


@pytest.fixture
def build(tmp_path):
    return lambda measure="faa": paper.build(rows.gather(runs.find([str(tmp_path)])), measure)


def latex_of(table):
    return re.sub(" +", " ", paper.as_latex(table))


def cells(table):
    lines = paper.as_markdown(table).partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in [lines[0], *lines[2:]]]


def test_methods_by_datasets_with_the_best_in_bold(write_run, build):
    for method, source, scores in [("ncm", "a", [70, 72]), ("ncm", "/data/b", [60]), ("mine", "a", [80, 84])]:
        for seed, faa in enumerate(scores):
            write_run(method, seed, {"data.source": source}, faa=faa)
    table = build()
    assert cells(table) == [
        ["Method", "b", "a"],
        ["ncm", "**60.00** (1)", "71.00 ± 1.41 (2)"],
        ["mine", "-", "**82.00 ± 2.83** (2)"],
    ]
    assert r"mine & - & \textbf{82.00 $\pm$ 2.83} (2) \\" in latex_of(table)
    record = list(csv.DictReader(paper.as_csv(table).splitlines()))[1]
    assert (record["a faa"], record["a runs"], record["b faa"], record["origin"]) == ("82.0", "2", "", "measured")


def test_ties_are_bold_and_bounds_and_leaky_rows_never(write_run, build):
    write_run("a", faa=75.001)
    write_run("b", faa=75.002)
    write_run("joint", accuracy=[[90, 90]], faa=90)
    write_run("c", protocol="test-set threshold", faa=80)
    assert dict(cells(build())[1:]) == {
        "a": "**75.00**",
        "b": "**75.00**",
        "c (test-set threshold)": "80.00",
        "joint": "90.00",
    }


def test_a_variant_keeps_one_line_though_datasets_have_their_own_settings(write_run, build):
    for source, epochs in [("a", 20), ("b", 50)]:
        write_run(config={"data.source": source, "backbone.name": "/models/x", "train.epochs": 5}, faa=1)
        write_run(config={"data.source": source, "backbone.name": "org/y", "train.epochs": epochs}, faa=2)
    assert cells(build()) == [
        ["Method", "Backbone", "a", "b"],
        ["ridge (train.epochs=5)", "x", "1.00", "1.00"],
        ["ridge", "org/y", "**2.00**", "**2.00**"],
    ]


def test_columns_of_one_dataset_say_how_they_differ(write_run, build):
    for change in [{"data.source": "x/toy"}, {"data.source": "y/toy"}, CIFAR, CIFAR | {"data.shots": 5}]:
        write_run(config=change)
    assert build().columns == ["CIFAR-100", "CIFAR-100 (5-shot after the first)", "toy (x/toy)", "toy (y/toy)"]


def test_published_figures_are_marked_never_bold_and_only_for_the_same_tasks(write_run, build):
    write_run(config=CIFAR | {"data.first_task": 55}, accuracy=TEN_TASKS)
    assert "published" not in latex_of(build())
    write_run(config=CIFAR, accuracy=TEN_TASKS, overall=[50] * 10)
    table = build()
    lines = {name: scores for name, *scores in cells(table)}
    assert lines["ridge"] == ["**75.00**", "**75.00**"]
    assert lines["BoostCL (published, a)"] == ["96.55 ± 0.32", "-"]
    assert lines["ridge (published, b)"] == ["89.00", "-"]
    assert "RanPAC (published, b)" not in lines, "it would repeat the other source's figure"
    assert "not measured here" in latex_of(table) and "(b) McDonnell" in latex_of(table)
    assert "\\hline\n L2P (published, a)" in latex_of(table)
    assert paper.as_csv(table).count("published: ") == len(table.quoted)
    assert cells(build("overall")) == [["Method", "CIFAR-100"], ["ridge", "**50.00**"]]


def test_old_runs_have_no_table_of_overall(write_run, build):
    write_run()
    assert build("overall") is None


@pytest.mark.parametrize(
    "name",
    [
        "aircraft",
        "cars196",
        "cifar100",
        "cub",
        "cub200",
        "five_datasets",
        "imagenet_a",
        "imagenet_r",
        "objectnet",
        "omnibenchmark",
        "vtab",
    ],
)
def test_each_paper_config_is_known_as_its_benchmark(write_run, tmp_path, name):
    data = config.load(name, "ncm").data
    write_run(config={f"data.{key}": value for key, value in data.items()}, accuracy=TEN_TASKS[: data.num_tasks])
    [benchmark] = rows.gather(runs.find([str(tmp_path)]))
    assert published.name_dataset(benchmark) != benchmark.source
    assert published.find_scores(benchmark) or name == "objectnet"


@pytest.fixture
def report_sweep(write_run, tmp_path):
    """Makes up a result for each run of a shipped sweep's first seed, with its real config."""

    def gather(sweep, configs):
        for name, method, overrides in grids.runs(sweep):
            if name in configs and overrides["seed"] == "0":
                settings = config.resolved(config.load(name, method), overrides)
                values = {key: value for key, value in config.flatten(settings).items() if "." in key}
                write_run(method, config=values, accuracy=TEN_TASKS[: settings.data.num_tasks])
        return rows.gather(runs.find([str(tmp_path)]))

    return gather


def published_column(benchmark):
    return {line[0]: line[-1] for line in tables.make_cells(benchmark)[1:]}


def test_the_papers_rows_and_ours_are_named_apart_and_each_has_its_own_published_figure(report_sweep):
    cub, cifar = benchmarks = report_sweep("boostcl-table1", ["cifar100", "cub"])
    column = published_column(cifar)
    assert column["boostcl (paper's head)"] == "96.55 ± 0.32"
    assert column["boostcl (head.activation=relu, head.shrinkage=0.1)"] == "-"
    assert column["boostcl-m (paper's head, head.views=13, head.width=0)"] == "94.65 ± 0.25"
    assert column["coda (backbone.name=sup-21k)"] == "86.94 ± 0.63"
    assert column["coda (backbone.name=augreg-21k-1k)"] == "-"
    assert published_column(cub)["l2p (BoostCL's optimiser)"] == "74.52 ± 0.92"
    table = paper.build(benchmarks)
    assert len(table.measured) == 24 and all(all(line.cells) for line in table.measured)


def test_a_published_figure_is_for_its_own_first_stage_and_threshold(report_sweep):
    [benchmark] = report_sweep("revisiting-table6", ["aircraft"])
    column = published_column(benchmark)
    assert column["hide (first_backbone.name=unset)"] == "44.21 ± 0.79"
    assert column["hide (first_backbone.name=dinov2-base)"] == "58.18"
    assert column["hide-sdl (first_backbone.name=dino-1k, routing.filter=test)"] == "61.06"
    assert column["hide-sdl (first_backbone.name=dino-1k, routing.filter=train)"] == "-"


def test_names_are_escaped(write_run, build):
    write_run("[my_method]&", config={"data.source": "50%|#"})
    assert r"Method & 50\%\textbar{}\# \\" in (latex := latex_of(build()))
    assert r"{[}my\_method{]}\& & " in latex
    assert r"50%\|#" in paper.as_markdown(build())


@given(st.text(r"\{}[]$&#^_~%<>|*ab "))
def test_no_text_is_left_as_latex_markup(text):
    escapes = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\{[\[\]*]\}"
    assert re.sub(escapes, "", formats.escape_latex(text)) == re.sub("[^ab ]", "", text)
