"""Figures of a single run. "The second paper" is "Revisiting Prompt-Based Methods in Class Incremental Learning"."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from boostcl_jax.report.analysis import Analysis

_SIZE = (6.0, 5.0)
_MOST_NUMBERED = 12  # tasks; beyond this, numbers do not fit their cells
_FEWEST_POINTS = 5  # of a t-SNE
_MOST_LISTED = 20  # tasks; beyond this, their colours cannot be told apart


def draw_matrix(accuracy: Sequence[Sequence[float]]) -> Figure:
    """Draws an accuracy matrix, whose row t holds the accuracy on each task after task t."""
    steps, tasks = len(accuracy), len(accuracy[-1])
    values = np.array([[*row, *[np.nan] * (tasks - len(row))] for row in accuracy])
    figure = Figure(_SIZE if steps > 1 else (_SIZE[0], 2.4))
    axes = figure.subplots()
    edges = (0.5, tasks + 0.5, steps + 0.5, 0.5)  # so that tasks count from 1
    image = axes.imshow(values, cmap="viridis", extent=edges, aspect="auto")
    figure.colorbar(image, label="accuracy (%)", aspect=20 if steps > 1 else 8)
    axes.set(xlabel="tested on task", ylabel="after task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(_MOST_NUMBERED + 1, integer=True, min_n_ticks=1))
    if steps < tasks:
        axes.set_yticks([1], ["all"])
    if tasks <= _MOST_NUMBERED:
        for row, column in np.argwhere(np.isfinite(values)):
            _label_cell(axes, image, column + 1, row + 1, values[row, column], "{:.1f}", 9 if tasks < 9 else 7)
    return figure


def draw_tsne(run: Analysis) -> Figure | None:
    """Draws one t-SNE of the features, coloured by task and by class, if the run's sample allows one."""
    points = compute_tsne(run["features"]) if "features" in run else None
    if points is None:
        return None
    owners, labels = run["owners"], run["feature_labels"]
    tasks = run.get("feature_tasks", owners[labels])
    count = int(max(owners.max(), tasks.max())) + 1
    figure = Figure((10.5, 5.4))
    by_task, by_class = figure.subplots(1, 2)
    size = float(np.clip(12_000 / len(points), 6, 30))
    for task, colour in enumerate(_pick_colours(count)):
        by_task.scatter(*points[tasks == task].T, s=size, color=colour, linewidths=0, label=f"task {task + 1}")
    by_class.scatter(*points.T, s=size, c=_pick_colours(len(owners))[labels], linewidths=0)
    for axes, title in ((by_task, "by task"), (by_class, "by class")):
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    if count <= _MOST_LISTED:
        figure.legend(loc="outside lower left", ncols=5, markerscale=7 / size**0.5, handletextpad=0, columnspacing=1)
    return figure


def draw_breakdown(run: Analysis) -> Figure | None:
    """Draws the second paper's Table 1, right tasks against right labels, if the run has prompts to pick from."""
    if "tasks" not in run or not run["owners"].any():
        return None
    wrong_task, wrong_label = run["tasks"] != run["owners"][run["labels"]], run["predictions"] != run["labels"]
    shares = 100 * np.bincount(2 * wrong_task + wrong_label, minlength=4).reshape(2, 2) / len(wrong_task)
    figure = Figure(_SIZE)
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=-8, vmax=100, aspect="auto")  # an empty cell is still tinted
    for row, column in np.ndindex(2, 2):
        _label_cell(axes, image, column, row, float(shares[row, column]), "{:.1f}%", 18)
    axes.axhline(0.5, color="white", linewidth=3)
    axes.axvline(0.5, color="white", linewidth=3)
    axes.set_xticks((0, 1), ("label right", "label wrong"), fontsize=11)
    axes.set_yticks((0, 1), ("task right", "task wrong"), fontsize=11)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def draw_similarity(run: Analysis) -> Figure | None:
    """Draws the second paper's Figure 3, the cosines between class means, and their mean S (equation 10), if any."""
    means = run["class_means"].astype(np.float64)
    with np.errstate(invalid="ignore"):  # a mean of zero has no direction, and its cosines are NaN
        directions = means / np.linalg.norm(means, axis=1, keepdims=True)
        cosines = directions @ directions.T
    pairs = cosines[np.triu_indices(len(means), k=1)]
    if not np.isfinite(pairs).any():
        return None
    figure = Figure(_SIZE)
    axes = figure.subplots()
    # The scale depends on the data only below zero, so that backbones can be compared by eye.
    image = axes.imshow(cosines, cmap="magma", vmin=min(0, np.nanmin(cosines)), vmax=1, aspect="auto")
    figure.colorbar(image, label="cosine between class means")
    axes.set(title=f"S = {np.nanmean(pairs):z.3f}", xlabel="class, in the order learned", ylabel="class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return figure


def draw_confidence(run: Analysis) -> Figure | None:
    """Draws the second paper's Figure 4, the first stage's confidence when right and wrong, if the run has one."""
    if "tasks" not in run:
        return None
    right, threshold = run["first_predictions"] == run["labels"], float(run["threshold"])
    confidences = run["first_confidence"].clip(0, 1)  # rounding may carry one past the last bin
    figure = Figure(_SIZE)
    axes = figure.subplots()
    for name, chosen, colour in (("right", right, "#0072b2"), ("wrong", ~right, "#d55e00")):
        label = f"first stage {name}: {chosen.mean():.1%}"
        axes.hist(confidences[chosen], bins=40, range=(0, 1), color=colour, alpha=0.6, label=label)
    if np.isfinite(threshold):
        label = f"threshold {threshold:.3f}: {run['early'].mean():.1%} answered by the first stage"
        axes.axvline(threshold, color="0.1", linestyle="--", linewidth=1.2, label=label)
    axes.set(xlabel="first-stage confidence", ylabel="test images", xlim=(0, 1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside lower center")
    return figure


def compute_tsne(features: Float[np.ndarray, "sample dim"]) -> Float[np.ndarray, "sample 2"] | None:
    """Returns a seeded t-SNE of the features, or None if they are too few, too narrow or not finite."""
    from sklearn.decomposition import PCA  # slow to import, and the tables should not wait
    from sklearn.manifold import TSNE

    features = features.astype(np.float32)
    if not np.isfinite(features).all() or features.shape[1] < 2 or len(np.unique(features, axis=0)) < _FEWEST_POINTS:
        return None
    reduced = PCA(min(50, *features.shape), random_state=0).fit_transform(features)
    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(reduced)


def _label_cell(axes: Axes, image: AxesImage, x: int, y: int, value: float, form: str, size: int) -> None:
    """Writes a cell's number, in whichever of black and white stands out from it."""
    brightness = np.dot(image.to_rgba(np.array([value]))[0][:3], (0.3, 0.6, 0.1))
    colour = "black" if brightness > 0.5 else "white"
    axes.text(x, y, form.format(value), ha="center", va="center", color=colour, fontsize=size)


def _pick_colours(count: int) -> Float[np.ndarray, "count 4"]:
    if count <= _MOST_LISTED:
        return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    golden_steps = np.arange(count) * 0.618034 % 1  # neighbours in the order get distant hues
    return matplotlib.colormaps["turbo"](golden_steps)
