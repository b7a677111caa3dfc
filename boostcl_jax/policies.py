"""How an image reaches a prompt and a head."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

FILTERS = ("off", "train", "test")


class FirstAnswers(NamedTuple):
    scores: Float[np.ndarray, "n classes"]
    confidence: Float[np.ndarray, " n"]
    threshold: float  # above which the confidence may settle the matter


class Scorers(NamedTuple):
    """What a policy may ask about some images, which it names by their rows."""

    images: int
    owners: Int[np.ndarray, " classes"]  # each class's task
    first: Callable[[], FirstAnswers]
    main: Callable[[np.ndarray, np.ndarray], np.ndarray]  # rows, tasks -> the head's class scores
    shared: Callable[[], np.ndarray] | None = None  # the class scores of all images, from a method's shared stage


class Decision(NamedTuple):
    scores: Float[np.ndarray, "n classes"]
    tasks: Int[np.ndarray, " n"] | None = None  # the prompt behind each row of scores; None without routing
    early: Bool[np.ndarray, " n"] | None = None  # the rows whose scores are the first stage's; None without a filter


Policy = Callable[[Scorers], Decision]


def direct(ask: Scorers) -> Decision:
    return Decision(ask.main(np.arange(ask.images), np.zeros(ask.images, np.int32)))


@dataclass(frozen=True)
class Routed:
    """The first stage picks a prompt. Then the head's answer picks again, up to `steps` picks in all.

    With `filtered`, an image of which the first stage is sure keeps that answer and gets no further pass.
    """

    steps: int = 2
    filtered: bool = False

    def __call__(self, ask: Scorers) -> Decision:
        scores, early = np.zeros((ask.images, len(ask.owners)), np.float32), np.zeros(ask.images, bool)
        if ask.owners.any() or self.filtered:  # else there is one prompt, and nothing to ask
            first = ask.first()
            scores, early = first.scores.copy(), self.filtered & (first.confidence > first.threshold)
        tasks, rows = ask.owners[scores.argmax(axis=1)], np.flatnonzero(~early)
        for step in range(self.steps):
            if step:
                picks = ask.owners[scores.argmax(axis=1)]
                tasks, rows = picks, np.flatnonzero(picks != tasks)
            if not len(rows):
                break
            scores[rows] = ask.main(rows, tasks[rows])
        return Decision(scores, tasks, early if self.filtered else None)


def panel(ask: Scorers) -> Decision:
    """The first and the shared stage pick a task together, and the mean of all three stages' scores decides."""
    assert ask.shared
    scores = ask.first().scores + ask.shared()
    tasks = ask.owners[scores.argmax(axis=1)]
    return Decision((scores + ask.main(np.arange(ask.images), tasks)) / 3, tasks)


def candidates(ask: Scorers) -> Decision:
    """Every task with a class still in the first stage's running gets a pass, and a class keeps its best score.

    The first stage scores cosines, and less than -1 for a class that is out.
    """
    running = ask.first().scores >= -1.001
    scores, tasks = np.full(running.shape, -np.inf, np.float32), np.zeros(ask.images, np.int32)
    for task in np.unique(ask.owners):
        if len(rows := np.flatnonzero(running[:, ask.owners == task].any(axis=1))):
            found = ask.main(rows, np.full(len(rows), task))
            tasks[rows[found.max(axis=1) > scores[rows].max(axis=1)]] = task
            scores[rows] = np.maximum(scores[rows], found)
    return Decision(scores, tasks)


def threshold(
    confidence: Float[np.ndarray, " n"], weights: Float[np.ndarray, " n"] | None = None, mass: float = 0.95
) -> float:
    """The lower end of the highest-density interval of Beta(1 + sum c, 1 + n - sum c), with weights of mean 1."""
    from scipy.optimize import minimize_scalar  # slow to import
    from scipy.special import betaincinv

    total = len(confidence) * float(np.average(np.float64(confidence), weights=weights)) if len(confidence) else 0.0
    quantile = functools.partial(betaincinv, 1 + total, 1 + len(confidence) - total)
    narrowest = minimize_scalar(lambda below: quantile(below + mass) - quantile(below), bounds=(0, 1 - mass))
    return float(quantile(narrowest.x))
