"""One table of methods by datasets, as a paper prints it."""

import os
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

from tabulate import SEPARATING_LINE

from boostcl_jax.report import formats, published, tables
from boostcl_jax.report.rows import NAMED_SETTINGS, Benchmark, Row, Spread, group

MEASURES = {
    "faa": "Final average accuracy (FAA, %), the mean over the tasks after the last one.",
    "overall": "Overall accuracy (%) on all test images after the last task.",
}

_BACKBONE = ("backbone.name", "backbone.image_size")


class Cell(NamedTuple):
    """One method's score on one benchmark."""

    spread: Spread
    runs: int | None = None  # None for a published figure
    best: bool = False


class Line(NamedTuple):
    """A method on every benchmark."""

    method: str
    variant: str
    backbone: str
    cells: list[Cell | None]
    citation: str = ""  # of a published line


class Table(NamedTuple):
    """The table of one of `MEASURES`: a column for each benchmark, measured lines, and under them published ones."""

    measure: str
    benchmarks: list[Benchmark]
    measured: list[Line]
    quoted: list[Line]

    @property
    def columns(self) -> list[str]:
        """Each dataset's name, with what tells it from others of that name."""
        by_name, columns = group(self.benchmarks, published.name_dataset), []
        for benchmark in self.benchmarks:
            name = published.name_dataset(benchmark)
            namesakes = [(other.source, *other.protocol) for other in by_name[name]]
            own = [part for part in (benchmark.source, *benchmark.protocol) if any(part not in n for n in namesakes)]
            columns.append(f"{name} ({', '.join(own)})" if own else name)
        return columns

    @property
    def run_counts(self) -> set[int]:
        """The numbers of runs behind the measured cells."""
        return {cell.runs for line in self.measured for cell in line.cells if cell and cell.runs}

    @property
    def backbones(self) -> set[str]:
        """The backbones of the measured lines."""
        return {line.backbone for line in self.measured}

    @property
    def footnotes(self) -> dict[str, str]:
        """The letter that stands for each citation."""
        return dict(zip(dict.fromkeys(line.citation for line in self.quoted), ascii_lowercase, strict=False))


def build(benchmarks: Sequence[Benchmark], measure: str = "faa") -> Table | None:
    """Returns the table of one of `MEASURES`, or None if no row has it."""
    benchmarks = [one for one in benchmarks if any(row.spread(measure) for row in one.rows)]
    if not benchmarks:
        return None
    methods = dict.fromkeys(row.first.method for one in benchmarks for row in reversed(one.rows))
    measured = [line for method in methods for line in _match_variants(method, benchmarks, measure) if any(line.cells)]
    return Table(measure, benchmarks, measured, list(_quote_papers(benchmarks)) if measure == "faa" else [])


def as_markdown(table: Table) -> str:
    """Returns the table, and its caption under it, as Markdown."""
    cells = _format_cells(table, formats.escape_markdown, "**{}**")
    body = formats.lay_out(cells, "pipe", len(cells[0]) - len(table.columns))
    return f"{body}\n\n{formats.escape_markdown(' '.join(_write_caption(table)))}\n"


def as_latex(table: Table) -> str:
    """Returns the table as LaTeX, with a rule above the published lines."""
    cells: list[Any] = _format_cells(table, formats.escape_latex, r"\textbf{{{}}}")
    if table.quoted:
        cells.insert(-len(table.quoted), SEPARATING_LINE)
    body = formats.lay_out(cells, "latex_raw", len(cells[0]) - len(table.columns))
    return formats.wrap_latex(body, " ".join(_write_caption(table)), f"tab:{table.measure}")


def as_csv(table: Table) -> str:
    """Returns the table as CSV, with a mean, a deviation and a count of runs for each dataset."""
    records = []
    for line in table.measured + table.quoted:
        record: dict[str, Any] = {"method": line.method, "variant": line.variant, "backbone": line.backbone}
        record["origin"] = f"published: {line.citation}" if line.citation else "measured"
        for column, cell in zip(table.columns, line.cells, strict=True):
            mean, deviation, runs = (*cell.spread, cell.runs) if cell else (None, None, None)
            record |= {f"{column} {table.measure}": mean, f"{column} std": deviation, f"{column} runs": runs}
        records.append(record)
    return formats.as_csv(records)


def _match_variants(method: str, benchmarks: Sequence[Benchmark], measure: str) -> Iterator[Line]:
    """Yields a line for each variant of a method.

    Each dataset has its own settings, so the cells of a line need to agree only on the few keys that tell the
    method's rows apart within each benchmark. Those are chosen greedily.
    """
    columns = [[row for row in reversed(one.rows) if row.first.method == method] for one in benchmarks]
    all_varied = {key for rows in columns for row in rows for key in row.varied}
    varied = sorted(all_varied, key=lambda key: (key not in NAMED_SETTINGS, key))

    def identify(row: Row, keys: Sequence[str]) -> str:
        return repr([row.caveat, row.first.joint, *map(row.settings.get, keys)])

    def count_distinct(keys: Sequence[str]) -> int:
        return sum(len({identify(row, keys) for row in rows}) for rows in columns)

    telling: list[str] = []
    while count_distinct(telling) < count_distinct(varied):
        telling.append(max(varied, key=lambda key: count_distinct([*telling, key])))

    placed = [(column, row) for column, rows in enumerate(columns) for row in rows]
    for pairs in group(placed, lambda pair: identify(pair[1], telling)).values():
        by_column, rows = dict(pairs), [row for _, row in pairs]
        agreed = [key for key in varied if key not in _BACKBONE and len({identify(row, [key]) for row in rows}) == 1]
        backbones = dict.fromkeys(_name_backbone(row, benchmarks) for row in rows)
        cells = [_make_cell(by_column.get(column), one, measure) for column, one in enumerate(benchmarks)]
        yield Line(method, ", ".join(rows[0].describe(agreed) + rows[0].caveat), " / ".join(backbones), cells)


def _make_cell(row: Row | None, benchmark: Benchmark, measure: str) -> Cell | None:
    spread = row.spread(measure) if row else None
    if row is None or spread is None:
        return None
    rivals = [other.spread(measure) for other in benchmark.rows if _competes(other)]
    best = _competes(row) and all(round(spread.mean, 2) >= round(rival.mean, 2) for rival in rivals if rival)
    return Cell(spread, len(row.runs), best)


def _competes(row: Row) -> bool:
    return not row.first.joint and not row.caveat


def _name_backbone(row: Row, benchmarks: Sequence[Benchmark]) -> str:
    """A local backbone goes by its file's name, unless another has that name too."""
    name, size = (row.first.config.get(key) for key in _BACKBONE)
    if name is None:
        return "unknown"
    names = {other.settings["backbone.name"] for one in benchmarks for other in one.rows}
    if os.path.isabs(name) and len(group(names, os.path.basename)[os.path.basename(name)]) == 1:
        name = os.path.basename(name)
    return f"{name} at {size} px" if size else name


def _quote_papers(benchmarks: Sequence[Benchmark]) -> Iterator[Line]:
    """Yields every listed line of a paper that adds a figure for one of these benchmarks."""
    found, shown = [published.find_scores(one) for one in benchmarks], set[tuple[str, str, int]]()
    listed = [score for score in published.SCORES if score.listed]
    for (citation, method, variant), line in group(listed, lambda s: (s.citation, s.method, s.variant)).items():
        cells = [next((Cell(score.spread) for score in line if score in scores), None) for scores in found]
        filled = {(method, variant, column) for column, cell in enumerate(cells) if cell}
        if filled - shown:
            shown |= filled
            yield Line(method, variant, "ViT-B/16", cells, citation)


def _write_caption(table: Table) -> Iterator[str]:
    yield MEASURES[table.measure]
    if len(table.run_counts) > 1:
        yield "Mean ± sample deviation, with the number of runs in brackets."
    else:
        [runs] = table.run_counts
        yield "One run each." if runs == 1 else f"Mean ± sample deviation of {runs} runs."
    yield "The best result measured on each dataset is in bold."
    if not all(_competes(row) for one in table.benchmarks for row in one.rows):
        yield "Joint training and protocols that are not per-image do not compete for it."
    if len(table.backbones) == 1 and "unknown" not in table.backbones:
        yield f"Backbone: {min(table.backbones)}."
    if len(table.benchmarks) > 1:
        yield "A method's settings may differ between datasets."
    for column, benchmark in zip(table.columns, table.benchmarks, strict=True):
        yield " ".join([f"{column}: {', '.join(benchmark.protocol)}.", *tables.list_cautions(benchmark)])
    if table.quoted:
        yield "Rows marked published were not measured here. They use ViT-B/16; weights and splits may differ."
        yield from (f"({letter}) {citation}." for citation, letter in table.footnotes.items())


def _format_cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """Returns the headers, and then each line's cells. `bold` is a format string."""
    with_backbone = len(table.backbones) > 1

    def format_cell(cell: Cell | None) -> str:
        score = escape(tables.format_spread(cell.spread if cell else None))
        score = bold.format(score) if cell and cell.best else score
        return f"{score} ({cell.runs})" if cell and cell.runs and len(table.run_counts) > 1 else score

    cells = [list(map(escape, ["Method", *["Backbone"] * with_backbone, *table.columns]))]
    for line in table.measured + table.quoted:
        origin = f"published, {table.footnotes[line.citation]}" if line.citation else ""
        detail = ", ".join(filter(None, [line.variant, origin]))
        base, plus, rest = line.method.partition("+")
        name = published.METHOD_NAMES.get(base, base) + plus + rest + (f" ({detail})" if detail else "")
        cells.append([escape(name), *[escape(line.backbone)] * with_backbone, *map(format_cell, line.cells)])
    return cells
