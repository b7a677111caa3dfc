"""The table of one benchmark, with a line for each row, and the notes under it."""

from collections.abc import Callable, Sequence
from typing import Any

from humanize import naturalsize

from boostcl_jax.defaults import KEYS
from boostcl_jax.report import formats, published
from boostcl_jax.report.formats import escape_latex, escape_markdown
from boostcl_jax.report.rows import NAMED_SETTINGS, Benchmark, Row, Spread, group
from boostcl_jax.report.runs import ORDER

_ABSENT = "-"
_SCORES = ("faa", "caa", "ffm")
_OTHERS = ("task_accuracy", "first_stage_accuracy", "filtered", "passes", "seconds", "state_bytes", "gram_bytes")


def make_cells(benchmark: Benchmark, escape: Callable[[str], str] = str) -> list[list[str]]:
    """Returns the headers, and then each row's line. The columns `published` and `overall` need a row that has them."""
    lines = [_format_row(row, benchmark) for row in benchmark.rows]
    empty = [name for name in ("published", "overall") if all(line[name] == _ABSENT for line in lines)]
    headers = [name for name in lines[0] if name not in empty]
    return [headers, *([escape(line[name]) for name in headers] for line in lines)]


def list_cautions(benchmark: Benchmark) -> list[str]:
    """Returns the sentences that say what a benchmark's rows average, and where they are not alike."""
    rows, lines = benchmark.rows, []
    by_orders = group(rows, lambda row: ", ".join("unshuffled" if order < 0 else str(order) for order in row.orders))
    if len(by_orders) > 1:
        listed = [f"{orders} for {', '.join(row.label for row in alike)}" for orders, alike in by_orders.items()]
        lines.append(f"The rows differ in their class orders: {'; '.join(listed)}.")
    elif rows[0].orders != [KEYS[ORDER].default]:
        lines.append(f"Class order{'s' * _has_several_orders(benchmark)}: {min(by_orders)}.")
    if (len(by_orders) > 1 or _has_several_orders(benchmark)) and rows[0].settings["data.num_classes"]:
        lines.append("Each order keeps its own first classes.")
    for row in rows:
        if row.hidden_differences:
            lines.append(f"The runs of {row.label} differ in {' and '.join(row.hidden_differences)}.")
    for protocol in sorted({protocol for row in rows for protocol in row.caveat}):
        lines.append(f"Rows marked {protocol} let each prediction depend on the other test images.")
    return lines


def list_notes(benchmark: Benchmark) -> list[str]:
    """Returns the sentences that a reader needs in order to read the table rightly."""
    runs = [run for row in benchmark.rows for run in row.runs]
    lines = ["Scores are in percent; passes are backbone passes for a test image."]
    lines.append("FAA is the mean over the tasks after the last one.")
    if any(row.spread("overall") for row in benchmark.rows):
        lines.append("Overall is the accuracy on all test images then, which weighs a task by its images.")
    if len(runs) > len(benchmark.rows):
        over = "seeds and class orders" if _has_several_orders(benchmark) else "seeds"
        lines.append(f"All are means over {over}, and ± is the sample deviation.")
    devices = {f"{run.devices.get('count', 1)} x {run.devices.get('kind', 'unknown device')}" for run in runs}
    lines.append(f"Timed on {' or '.join(sorted(devices))}.")
    if any(run.measure("gram_bytes") for run in runs):
        lines.append("Stored is what prediction needs + what only further learning needs.")
    scores = filter(None, (published.match(row, benchmark) for row in benchmark.rows))
    if citations := "; ".join(sorted({score.citation for score in scores})):
        lines.append(f"Published is a paper's FAA for that method and backbone, under its own schedule: {citations}.")
    for name, values in NAMED_SETTINGS.items():
        if any(name in row.describe(row.varied) for row in benchmark.rows):
            lines.append(f"Rows marked {name} have {', '.join(f'{key}={value}' for key, value in values.items())}.")
    return lines + list_cautions(benchmark)


def as_markdown(benchmark: Benchmark) -> str:
    """Returns a benchmark's heading, table and notes as Markdown."""
    table = formats.lay_out(make_cells(benchmark, escape_markdown), "pipe")
    notes = escape_markdown("\n".join(list_notes(benchmark)))
    return f"## {escape_markdown(benchmark.title)}\n\n{table}\n\n{notes}\n"


def as_latex(benchmark: Benchmark) -> str:
    """Returns a benchmark's table as LaTeX, with the notes as its caption."""
    table = formats.lay_out(make_cells(benchmark, escape_latex), "latex_raw")
    return formats.wrap_latex(table, " ".join([f"{benchmark.title}.", *list_notes(benchmark)]))


def as_csv(benchmarks: Sequence[Benchmark]) -> str:
    """Returns the rows of all benchmarks as CSV for programs, with a column for each number."""
    return formats.as_csv([_make_record(row, benchmark) for benchmark in benchmarks for row in benchmark.rows])


def format_spread(spread: Spread | None) -> str:
    """Returns a mean to two places, with its deviation if it has one."""
    if spread is None:
        return _ABSENT
    return f"{spread.mean:z.2f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.2f}")


def _has_several_orders(benchmark: Benchmark) -> bool:
    return any(len(row.orders) > 1 for row in benchmark.rows)


def _format_row(row: Row, benchmark: Benchmark) -> dict[str, str]:
    def format_mean(measure: str, show: Callable[[float], str] = "{:.2f}".format) -> str:
        spread = row.spread(measure)
        return show(spread.mean) if spread else _ABSENT

    state, grams = format_mean("state_bytes", naturalsize), row.spread("gram_bytes")
    score = published.match(row, benchmark)
    return {
        "method": row.label,
        "runs" if _has_several_orders(benchmark) else "seeds": str(len(row.runs)),
        **{name.upper(): format_spread(row.spread(name)) for name in _SCORES},
        "overall": format_spread(row.spread("overall")),
        "task accuracy": format_mean("task_accuracy"),
        "passes": format_mean("passes"),
        "time": format_mean("seconds", _format_duration),
        "stored": f"{state} + {naturalsize(grams.mean)}" if grams and grams.mean else state,
        "published": format_spread(score.spread if score else None),
    }


def _make_record(row: Row, benchmark: Benchmark) -> dict[str, Any]:
    record: dict[str, Any] = {
        "benchmark": benchmark.title,
        "method": row.first.method,
        "variant": ", ".join(row.describe(row.varied)),
        "protocol": row.first.protocol,
        "seeds": len({run.seed for run in row.runs}),
    }
    for measure in (*_SCORES, *_OTHERS, "overall"):
        record[measure], deviation = row.spread(measure) or (None, None)
        if measure not in _OTHERS:
            record[f"{measure}_std"] = deviation
    record |= {"runs": len(row.runs), "class_orders": " ".join(map(str, row.orders))}
    score = published.match(row, benchmark)
    return record | {"published_faa": score.spread.mean if score else None}


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
