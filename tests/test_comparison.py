"""The tables of docs/comparison.md follow from the kept figures of each run."""

import csv
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, stdev

import pytest

from boostcl_jax import config
from launch import grids

DOCS = Path(__file__).parents[1] / "docs"
SMALL, LARGE, HELD_OUT = ("few", "many", "mnist", "sketches"), ("cifar50", "four"), ("flowers", "paintings")
METHODS = ("one-pass", "boostcl-plus", "lda", "ranpac", "layup", "anacp", "ease")
OURS = METHODS[:3]
SETTING = ("method", "adapter", "rate", "shrinkage")


def kept(name, *keys):
    groups = defaultdict(list)
    with (DOCS / "results" / f"{name}.csv").open() as file:
        for run in csv.DictReader(file):
            groups[tuple(run[key] for key in keys)].append(run)
    return groups


def column(runs, key="faa"):
    return [float(run[key]) for run in runs if run[key]]


def spread(values, sign=""):
    return f"{fmean(values):{sign}.1f} ± {stdev(values):.1f}"


def line(*cells):
    return f"| {' | '.join(cells)} |"


def costs():
    runs = kept("comparison", "method", "config")
    for method in METHODS:
        faa = [fmean(column(runs[method, name])) for name in SMALL]
        seconds = [float(run["learning_seconds"]) for name in SMALL for run in runs[method, name] if run["seed"] == "1"]
        passes, size = (fmean(column(runs[method, "many"], key)) for key in ("passes", "stored_bytes"))
        cells = f"{fmean(faa):.1f}", f"{passes:.1f}", f"{sum(seconds):.0f} s", f"{size / 1e6:.0f} MB"
        yield line(f"`{method}`", *cells, "Yes" if method == "lda" else "No")


def accuracies(names):
    runs = kept("comparison", "method", "config")
    for method in METHODS:
        yield line(f"`{method}`", *(spread(column(runs[method, name])) for name in names))


def leads():
    runs = kept("comparison", "method", "config")

    def differences(method, name):
        ours, theirs = ({run["seed"]: float(run["faa"]) for run in runs[each, name]} for each in ("one-pass", method))
        return [ours[seed] - theirs[seed] for seed in "012"]

    for name in (*SMALL, *LARGE, *HELD_OUT):
        yield line(f"`{name}`", *(spread(differences(method, name), "+") for method in METHODS[1:]))


def unseen():
    sizes = {"paintings' test": 140, "other paintings": 810, "photos": 624, "look-alike pairs": 1000}
    for (images,), runs in kept("unseen", "images").items():
        ours, theirs = (column(runs, method) for method in METHODS[:2])
        lead = spread([one - other for one, other in zip(ours, theirs, strict=True)], "+")
        yield line(images.capitalize(), f"{sizes[images]:,}", str(len(runs)), spread(ours), spread(theirs), lead)


def setting(name, method, overrides):
    used = config.resolved(config.load(name, method), overrides)
    if method == "lda":
        return method, "", "", str(used.lda.shrinkage)
    return method, used.adapter.kind, str(used.train.learning_rate), ""


def validation_means():
    return {tried: fmean(column(runs)) for tried, runs in kept("tuning", *SETTING).items()}


def tuning():
    compared, means = {setting(*run) for run in grids.runs("cpu-comparison")}, validation_means()

    def cell(tried):
        text = f"{' '.join(filter(None, tried[1:]))}: {means[tried]:.1f}"
        return f"**{text}**" if tried in compared else text

    for method in METHODS:
        yield line(f"`{method}`", *(cell(tried) for tried in means if tried[0] == method))


TABLES = {
    "costs": costs,
    "accuracies": lambda: accuracies((*SMALL, *LARGE)),
    "held out": lambda: accuracies(HELD_OUT),
    "unseen": unseen,
    "leads": leads,
    "tuning": tuning,
}


@pytest.mark.parametrize("name", TABLES)
def test_the_manual_has_the_table(name):
    table = "\n".join(TABLES[name]())
    assert table and table in (DOCS / "comparison.md").read_text(), table


def test_the_kept_runs_are_those_of_the_sweep():
    swept = [
        (name, method, str(overrides["seed"]), str(overrides[grids.ORDER]))
        for name, method, overrides in grids.runs("cpu-comparison")
    ]
    assert sorted(swept) == sorted(kept("comparison", "config", "method", "seed", "class_order"))


def test_every_method_was_tried_with_five_settings_on_the_same_validation_benchmarks():
    tried = kept("tuning", *SETTING)
    assert Counter(method for method, *_ in tried) == dict.fromkeys(METHODS, 5)
    assert {tuple(run["config"] for run in runs) for runs in tried.values()} == {("cifar50", "few", "mnist")}
    swept = [(run.config, *setting(*run)) for run in grids.runs("cpu-tuning")]
    assert sorted(swept) == sorted(kept("tuning", "config", *SETTING))


def test_the_comparison_gives_peers_their_best_settings_and_our_methods_their_defaults():
    means = validation_means()
    for name, method, overrides in grids.runs("cpu-comparison"):
        best = max((tried for tried in means if tried[0] == method), key=means.get)
        assert setting(name, method, overrides) == (setting(name, method, {}) if method in OURS else best)
