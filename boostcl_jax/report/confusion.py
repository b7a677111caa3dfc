"""The confusion matrix as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from boostcl_jax.evaluation.labelled import Answers

MOST_COUNTED = 15  # classes; beyond this, counts do not fit their cells
MOST_NAMES = 120  # beyond this, names on the axes could not be read


def draw(answers: Answers, classes: Sequence[str]) -> Figure:
    """Draws the confusion matrix. Each row shows where one class's images went, in percent."""
    known = answers.truth >= 0
    labels, pairs = np.unique([answers.truth[known], answers.guess[known]], return_inverse=True)
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, tuple(pairs.reshape(2, -1)), 1)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = 4.5 + 0.12 * min(len(labels), MOST_NAMES)
    figure = Figure((side + 1, side), dpi=120, layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=100), shrink=0.6, label="% of the true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(labels) <= MOST_NAMES:
        names = [classes[label] for label in labels]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    if len(labels) <= MOST_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 50 else "black"
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=colour, fontsize=8)
    return figure
