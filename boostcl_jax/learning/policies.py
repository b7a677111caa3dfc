"""How an image reaches a prompt and a head. A policy is a function from `Scorers` to a `Decision`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


def replace_rows(needed: np.ndarray, compute: Callable[[np.ndarray], np.ndarray], others: np.ndarray) -> np.ndarray:
    """Returns `others`, with `compute(rows)` in the rows that are `needed`. If none is, nothing is computed."""
    rows, result = np.flatnonzero(needed), others.copy()
    if len(rows):
        result[rows] = compute(rows)
    return result


class FirstAnswers(NamedTuple):
    """What a method's first stage says of some images."""

    scores: Float[np.ndarray, "n classes"]
    confidence: Float[np.ndarray, " n"]
    threshold: float  # above which the confidence may settle the matter
    candidates: Bool[np.ndarray, "n classes"]  # the classes that its head has not ruled out


class Scorers(NamedTuple):
    """What a policy may ask about some images, which it names by their rows.

    Attributes:
        images: How many there are.
        owners: Each class's task.
        first: `first()` gives the first stage's answers for all images.
        main: `main(rows, tasks)` gives the main head's class scores for these rows, each under its task.
        stage: `stage(name, rows, tasks)` does the same for any stage or readout.
        ensemble: The method's `ensemble`.
        where: `replace_rows`, or its like while JAX traces the policy for an export.
    """

    images: int
    owners: Int[np.ndarray, " classes"]
    first: Callable[[], FirstAnswers]
    main: Callable[[np.ndarray, np.ndarray], np.ndarray]
    stage: Callable[[str, np.ndarray, np.ndarray], np.ndarray]
    ensemble: Sequence[str] = ()
    where: Callable[..., np.ndarray] = replace_rows


class Decision(NamedTuple):
    """A policy's answer.

    Attributes:
        scores: Each image gets the class with its best score.
        tasks: The task behind each row of scores, or None if the policy picks none.
        early: The rows whose scores are the first stage's, or None without a filter.
    """

    scores: Float[np.ndarray, "n classes"]
    tasks: Int[np.ndarray, " n"] | None = None
    early: Bool[np.ndarray, " n"] | None = None


Policy = Callable[[Scorers], Decision]


def direct(ask: Scorers) -> Decision:
    """Gives every image one pass through the main stage, and picks no task."""
    return Decision(ask.main(np.arange(ask.images), np.zeros(ask.images, np.int32)))


@dataclass(frozen=True)
class Routed:
    """The first stage picks a prompt. Then the head's answer picks again, up to `steps` picks in all.

    This is BoostCL's self-improving prompt selection. With one step it is HiDe-Prompt's and S-Prompt's.

    Attributes:
        steps: How often a prompt is picked. Only an image whose pick has changed gets another pass.
        filtered: The threshold filter of "Revisiting Prompt-Based Methods": an image of which the first stage is
            sure keeps that answer, and gets no further pass.
    """

    steps: int = 2
    filtered: bool = False

    def __call__(self, ask: Scorers) -> Decision:
        if not ask.owners.any() and not self.filtered:  # there is one prompt, and nothing to ask
            return direct(ask)._replace(tasks=np.zeros(ask.images, np.int32))
        first = ask.first()
        owners = first.scores.__array_namespace__().asarray(ask.owners)

        def rescore(needed: Any, tasks: Any, scores: Any) -> Any:  # arrays of NumPy, or of JAX in an export
            return ask.where(needed, lambda rows: ask.main(rows, tasks[rows]), scores)

        tasks = owners[first.scores.argmax(axis=1)]
        early = first.confidence > first.threshold if self.filtered else None
        scores = ask.main(np.arange(ask.images), tasks) if early is None else rescore(~early, tasks, first.scores)
        for _ in range(self.steps - 1 if ask.owners.any() else 0):
            picks = owners[scores.argmax(axis=1)]
            scores, tasks = rescore(picks != tasks, picks, scores), picks
        return Decision(scores, tasks, early)


def panel(ask: Scorers) -> Decision:
    """The method's `ensemble` picks a task by its summed scores. The mean of those and the main stage's decides."""
    rows, unpicked = np.arange(ask.images), np.zeros(ask.images, np.int32)
    scores = np.sum([ask.stage(name, rows, unpicked) for name in ask.ensemble], axis=0)
    tasks = ask.owners[scores.argmax(axis=1)]
    return Decision((scores + ask.main(rows, tasks)) / (len(ask.ensemble) + 1), tasks)


def candidates(ask: Scorers) -> Decision:
    """CPP's: every task with a class among the first stage's candidates gets a pass. A class keeps its best score."""
    running = ask.first().candidates
    scores, tasks = np.full(running.shape, -np.inf, np.float32), np.zeros(ask.images, np.int32)
    for task in np.unique(ask.owners):
        rows = np.flatnonzero(running[:, ask.owners == task].any(axis=1))
        if len(rows):
            found = ask.main(rows, np.full(len(rows), task))
            tasks[rows[found.max(axis=1) > scores[rows].max(axis=1)]] = task
            scores[rows] = np.maximum(scores[rows], found)
    return Decision(scores, tasks)


def threshold(
    confidence: Float[np.ndarray, " n"], weights: Float[np.ndarray, " n"] | None = None, mass: float = 0.95
) -> float:
    """Returns the filter's threshold: the lower end of the highest-density interval of Beta(1 + sum c, 1 + n - sum c).

    Args:
        confidence: The first stage's confidences c on n samples.
        weights: How much each sample counts. They are scaled to a mean of 1.
        mass: The probability inside the interval.
    """
    from scipy.optimize import minimize_scalar  # slow to import
    from scipy.special import betaincinv

    total = len(confidence) * float(np.average(np.float64(confidence), weights=weights)) if len(confidence) else 0.0
    quantile = functools.partial(betaincinv, 1 + total, 1 + len(confidence) - total)
    narrowest = minimize_scalar(lambda below: quantile(below + mass) - quantile(below), bounds=(0, 1 - mass))
    return float(quantile(narrowest.x))
