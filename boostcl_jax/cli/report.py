"""`boostcl report`."""

import argparse
import logging

from etils import epath

from boostcl_jax.errors import UserError
from boostcl_jax.report import gallery, pages, paper, rows, runs, tables

logger = logging.getLogger(__name__)


def report(arguments: argparse.Namespace) -> None:
    """Prints a table for each benchmark among the runs in `arguments.dirs`, and writes the report's files."""
    benchmarks = rows.gather(runs.find(arguments.dirs))
    out = runs.locate(arguments.out)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"The folder {arguments.out} cannot be made: {error}. Choose another --out.") from error
    # The tables come first, for a reader who will not wait for the figures.
    _write(out / "report.csv", tables.as_csv(benchmarks))
    _write(out / "report.tex", "\n".join(map(tables.as_latex, benchmarks)))
    for measure, stem in (("faa", "table"), ("overall", "table-overall")):
        if table := paper.build(benchmarks, measure):
            for suffix, form in (("md", paper.as_markdown), ("csv", paper.as_csv), ("tex", paper.as_latex)):
                _write(out / f"{stem}.{suffix}", form(table))
    print("\n".join(map(tables.as_markdown, benchmarks)), end="", flush=True)

    chapters = gallery.draw(benchmarks)
    for chapter in chapters:
        for picture in chapter.pictures():
            (out / picture.file).write_bytes(picture.png)
    _write(out / "report.md", pages.as_markdown(chapters))
    _write(out / "report.html", pages.as_html(chapters))
    logger.info("The report is in %s; open report.html. For a paper, take table.tex, .md or .csv.", out)


def _write(file: epath.Path, text: str) -> None:
    file.write_bytes(text.encode(errors="backslashreplace"))  # UTF-8 whatever the locale
