"""The one error that lists a table's faulty rows."""

from collections.abc import Sequence

from boostcl_jax.errors import UserError

_PROBLEMS_SHOWN = 20


def refuse_rows(table: object, problems: Sequence[tuple[int, str]], advice: str = "Mend or remove these rows.") -> None:
    """Raises one UserError for all `problems`, which are row numbers with what is wrong there, if there is any."""
    if problems:
        lines = [f"Row {number}: {problem:.500}." for number, problem in sorted(problems)[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"... and {len(problems) - _PROBLEMS_SHOWN} more.")
        raise UserError("\n  ".join([f"{table} cannot be used. {advice}", *lines]))
