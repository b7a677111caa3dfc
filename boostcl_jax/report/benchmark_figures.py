"""Figures that compare the rows of a benchmark."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boostcl_jax.report.rows import Row

# A panel shows no more curves than can be told apart. The colours are Okabe and Ito's, for colour-blind readers.
_STYLES = [("#0072b2", "o"), ("#d55e00", "s"), ("#009e73", "^"), ("#cc79a7", "D"), ("#e69f00", "v"), ("#56b4e9", "P")]
_BOUND_STYLES = ("--", ":", "-.")
_PANELS_ACROSS = 3
_LABEL_WIDTH = 44


def draw_curves(rows: Sequence[Row]) -> Figure:
    """Draws the average accuracy after each task. Many rows are dealt by rank into panels, with the rest in grey."""
    bounds, learners = [row for row in rows if row.first.joint], [row for row in rows if not row.first.joint]
    count = max(1, math.ceil(len(learners) / len(_STYLES)))
    panels = [[learners[index] for index in part] for part in np.array_split(np.arange(len(learners)), count)]
    across, down = min(count, _PANELS_ACROSS), math.ceil(count / _PANELS_ACROSS)
    legend_lines = max(sum(_format_legend(row).count("\n") + 1 for row in bounds + panel) for panel in panels)
    figure = Figure((max(6.5, 4.4 * across), down * (4.2 + 0.2 * legend_lines)))
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(down, across, number + 1, sharey=figure.axes[0] if number else None)
        _draw_panel(axes, panel, learners, bounds)
        if number % across == 0:
            axes.set_ylabel("average accuracy on the tasks so far (%)")
    return figure


def draw_stages(rows: Sequence[Row]) -> Figure | None:
    """Draws the accuracy of each stage and the filter's share of the images, if any row has a first stage."""
    rows = [row for row in rows if row.spread("first_stage_accuracy")]
    if not rows:
        return None
    labels = [textwrap.fill(row.label, _LABEL_WIDTH) for row in rows]
    pitch = max(0.45, 0.17 * max(label.count("\n") + 1 for label in labels))
    figure = Figure((10, 1.6 + pitch * len(rows)))
    accuracy, share = figure.subplots(1, 2, sharey=True, width_ratios=(5, 2))
    _draw_bars(accuracy, rows, "first_stage_accuracy", -0.2, "#9ecae1", "first stage alone")
    _draw_bars(accuracy, rows, "faa", 0.2, "#0072b2", "with the second stage (FAA)")
    _draw_bars(share, rows, "filtered", 0, "#e69f00", "answered by the first stage")
    accuracy.set_yticks(range(len(rows)), labels)
    accuracy.set(xlabel="accuracy (%)", xlim=(0, 110), xticks=range(0, 101, 20), ylim=(len(rows) - 0.4, -0.6))
    share.set(xlabel="test images (%)", xlim=(0, 125), xticks=(0, 50, 100))
    for axes in (accuracy, share):
        axes.tick_params(left=False)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _draw_panel(axes: Axes, shown: Sequence[Row], behind: Sequence[Row], bounds: Sequence[Row]) -> None:
    """Draws the rows `shown` in colour, those `behind` in grey, and joint training's `bounds` as level lines."""
    tasks = [*behind, *bounds][0].first.tasks
    for row in behind:
        steps, seeds = _compute_curves(row)
        axes.plot(steps, seeds.mean(axis=0), color="0.87", marker=".", linewidth=0.8, zorder=1)
    for number, row in enumerate(bounds):
        dashes = _BOUND_STYLES[number % len(_BOUND_STYLES)]
        axes.axhline(row.faa, color="0.2", linestyle=dashes, linewidth=1, label=_format_legend(row))
    for row, (colour, marker) in zip(shown, _STYLES, strict=False):
        steps, seeds = _compute_curves(row)
        mean = seeds.mean(axis=0)
        axes.plot(steps, mean, color=colour, marker=marker, markersize=4, label=_format_legend(row))
        if len(seeds) > 1:
            deviation = seeds.std(axis=0, ddof=1)
            axes.fill_between(steps, mean - deviation, mean + deviation, color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel="tasks learned", xlim=(0.7, tasks + 0.3))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    # Measured in lines of text, the gap clears the axis label whatever the panel's height.
    axes.legend(loc="upper left", bbox_to_anchor=(-0.13, 0), borderaxespad=4.4, borderpad=0)


def _compute_curves(row: Row) -> tuple[list[int], np.ndarray]:
    """Returns the number of tasks at each test, and each run's average accuracy there, as [runs, tests]."""
    averages = [[np.mean(scores) for scores in run.accuracy] for run in row.runs]
    return [len(scores) for scores in row.first.accuracy], np.array(averages)


def _format_legend(row: Row) -> str:
    return textwrap.fill(f"{row.faa:.1f}  {row.label}", _LABEL_WIDTH)


def _draw_bars(axes: Axes, rows: Sequence[Row], measure: str, shift: float, colour: str, label: str) -> None:
    spreads = [row.spread(measure) for row in rows]
    lengths = [spread.mean if spread else 0 for spread in spreads]
    bars = axes.barh(np.arange(len(rows)) + shift, lengths, height=0.4, color=colour, label=label)
    axes.bar_label(bars, [f"{spread.mean:.1f}" if spread else "no filter" for spread in spreads], padding=3, fontsize=8)
