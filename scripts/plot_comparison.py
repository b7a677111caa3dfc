"""Draws the README's picture, docs/results/comparison.png, from the results of the sweep `cpu-224` in docs/results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "docs" / "results"
BENCHMARKS = {
    "grocery": "81 groceries",
    "cars50": "50 car models",
    "paintings224": "7 painted objects",
    "neu": "6 steel defects",
}
COLOURS = {"lda": "#9ecae1", "one-pass": "#08519c", "boostcl-plus": "#4292c6", "ranpac": "#969696"}
TIMED_SEED = 1  # whose runs had their machine to themselves


def read_runs() -> pd.DataFrame:
    """Returns each run's benchmark, method, seed, error rate and learning time."""
    runs = []
    for benchmark in BENCHMARKS:
        for file in (RESULTS / benchmark).glob("*/results.json"):
            run = json.loads(file.read_text())
            learning = run["seconds"]["total"] - run["seconds"]["evaluation"]
            runs.append((benchmark, run["method"], run["seed"], 100 - run["faa"], learning))
    return pd.DataFrame(runs, columns=["benchmark", "method", "seed", "errors", "seconds"])


def draw(runs: pd.DataFrame) -> Figure:
    """Returns a group of bars for each benchmark, with each method's learning time in the legend."""
    errors = runs.groupby(["method", "benchmark"]).errors.mean()
    seconds = runs[runs.seed == TIMED_SEED].groupby("method").seconds.mean()
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes, groups, width = figure.subplots(), np.arange(len(BENCHMARKS)), 1 / (len(COLOURS) + 1)
    for place, (method, colour) in enumerate(COLOURS.items()):
        label = f"{method}: {seconds[method]:.0f} s"
        bars = axes.bar(groups + place * width, errors[method][list(BENCHMARKS)], width, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(groups + width * (len(COLOURS) - 1) / 2, BENCHMARKS.values())
    axes.set_ylabel("Wrong answers after the last task (%)")
    axes.legend(title="Learning 1,000 images on two CPU cores", frameon=False, alignment="left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw(read_runs()).savefig(RESULTS / "comparison.png", dpi=110)
