"""Draws every figure that a benchmark's runs allow, and gives each a title, a caption and a file name."""

import io
import itertools
import logging
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
from etils import epath
from matplotlib.figure import Figure

from boostcl_jax.errors import UserError
from boostcl_jax.report import analysis, run_figures
from boostcl_jax.report.benchmark_figures import draw_curves, draw_stages
from boostcl_jax.report.rows import Benchmark, Row

logger = logging.getLogger(__name__)

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.dpi": 130,
    "text.parse_math": False,  # a dollar sign in a folder's name is not a formula
}
_CAPTIONS = {
    "curves": "Average accuracy after each task. The legend gives FAA; a band is the sample deviation over runs.",
    "stages": "Accuracy before and after the second stage, and the share of images for which the filter skipped it.",
    "matrix": "Accuracy on each task, as later ones are learned.",
    "breakdown": "Shares of the test images: whether the prompt was their task's, and whether the label was right.",
    "confidence": "The first stage's confidence in its right and its wrong answers.",
    "similarity": "Cosines between class means. S is their mean over all pairs; the lower, the easier the classes.",
    "tsne": "A t-SNE of the main stage's features, for a sample of the test images that reached it.",
}


class Picture(NamedTuple):
    """A rendered figure, with its file name and caption."""

    file: str
    caption: str
    png: bytes


class Chapter(NamedTuple):
    """A benchmark with its figures."""

    benchmark: Benchmark
    overview: list[Picture]
    details: list[tuple[str, list[Picture]]]  # a heading and pictures for each row

    def pictures(self) -> list[Picture]:
        """Returns all figures, in the order of the page."""
        return self.overview + [picture for _, pictures in self.details for picture in pictures]


def draw(benchmarks: Sequence[Benchmark]) -> list[Chapter]:
    """Returns a chapter for each benchmark. No two pictures share a file name."""
    taken: set[str] = set()
    with matplotlib.style.context(["default", _STYLE]):
        return [_draw_chapter(benchmark, taken) for benchmark in benchmarks]


def _draw_chapter(benchmark: Benchmark, taken: set[str]) -> Chapter:
    stem = _claim_name(benchmark.source.rstrip("/").rpartition("/")[2], taken)
    figures = {"curves": draw_curves(benchmark.rows), "stages": draw_stages(benchmark.rows)}
    overview = [_render(figure, stem, kind, [benchmark.title]) for kind, figure in figures.items() if figure]
    details = []
    for row in benchmark.rows:
        among = f" (lowest-numbered of {len(row.runs)})" if len(row.runs) > 1 else ""
        order = f", class order {row.first.order}" if len(row.orders) > 1 else ""
        heading = f"{row.label}, seed {row.first.seed}{order}{among}"
        logger.info("Drawing %s: %s", benchmark.title, heading)
        name, titles = _claim_name(" ".join([stem, row.first.method, *row.caveat]), taken), [heading, benchmark.title]
        details.append((heading, [_render(figure, name, kind, titles) for kind, figure in _draw_run(row) if figure]))
    return Chapter(benchmark, overview, details)


def _draw_run(row: Row) -> Iterator[tuple[str, Figure | None]]:
    yield "matrix", run_figures.draw_matrix(row.first.accuracy)
    try:
        run = analysis.read(epath.Path(row.first.folder))
    except UserError as error:
        logger.warning("%s Its figures are left out.", error)
        return
    if run is not None:
        yield "breakdown", run_figures.draw_breakdown(run)
        yield "confidence", run_figures.draw_confidence(run)
        yield "similarity", run_figures.draw_similarity(run)
        yield "tsne", run_figures.draw_tsne(run)


def _render(figure: Figure, stem: str, kind: str, titles: Sequence[str]) -> Picture:
    """Renders a figure as a PNG. The title is drawn in, so that a copy still names its run and protocol."""
    lines = [line for title in titles for line in textwrap.wrap(title, int(11 * figure.get_figwidth()))]
    figure.suptitle("\n".join(lines), fontsize=10)
    figure.set_figheight(figure.get_figheight() + 0.17 * (len(lines) - len(titles)))
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return Picture(f"{stem}-{kind}.png", _CAPTIONS[kind], png.getvalue())


def _claim_name(name: str, taken: set[str]) -> str:
    """Returns the start of a file name that is safe everywhere, numbered if it is in use."""
    stem = "-".join(re.findall("[a-z0-9]+", name.lower()))[:100] or "data"
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    stem = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(stem)
    return stem
