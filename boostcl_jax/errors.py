"""The failures that a command reports in one line instead of a traceback, and how a message lists things."""

from collections.abc import Sequence


class UserError(ValueError):
    """The user's input or flags are at fault. The message names the cause and the mend."""


class NumericalError(FloatingPointError):
    """A loss or a solve is not finite. Nothing learned from it is saved."""


class DamagedModel(UserError):
    """A stored model is not as it was written."""

    def __init__(self, path: object, problem: str) -> None:
        super().__init__(f"The model is damaged at {path}: {problem}. Restore it from a copy.")
        self.path, self.problem = path, problem

    def __reduce__(self) -> tuple[type, tuple[object, str]]:  # so that it can leave a worker process
        return type(self), (self.path, self.problem)


def abridge(items: Sequence[object], shown: int = 3) -> str:
    """Returns a phrase that names the first few items, and counts the rest."""
    listed = ", ".join(map(str, items[:shown]))
    return listed if len(items) <= shown else f"{listed} and {len(items) - shown} more"
