"""Draws the README's picture, docs/results/comparison.png, from docs/results/comparison.csv."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "docs" / "results"
BENCHMARKS = ["few", "many", "mnist", "sketches"]
TIMED_SEED = 1  # whose runs were made one after another on one machine
OURS = ["one-pass", "boostcl-plus", "lda"]

runs = pd.read_csv(RESULTS / "comparison.csv").query("config in @BENCHMARKS")
accuracy = runs.groupby("method").faa.mean()
seconds = runs[runs.seed == TIMED_SEED].groupby("method").learning_seconds.sum()

figure = Figure(figsize=(6.4, 3.4), layout="constrained")
axes = figure.subplots()
for method in accuracy.index:
    colour = "tab:blue" if method in OURS else "grey"
    axes.scatter(seconds[method], accuracy[method], color=colour)
    axes.annotate(method, (seconds[method], accuracy[method]), (6, -3), textcoords="offset points", color=colour)
axes.set(xlabel="Learning time on two CPU cores (s)", ylabel="Final accuracy (%)", xlim=(0, 1.25 * seconds.max()))
axes.set_title("Four benchmarks of small tasks at 84 px. Our methods are blue.", fontsize=10)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(RESULTS / "comparison.png", dpi=110)
