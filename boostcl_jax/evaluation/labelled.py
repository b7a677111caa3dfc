"""How well a model does on labelled images."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import metrics
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.model import BLOCK, Model
from boostcl_jax.runtime.monitor import Monitor

CONFUSIONS = 10  # the kinds of mistake that a summary lists


class Answers(NamedTuple):
    """A model's answer for each of some labelled images."""

    truth: Int[np.ndarray, " n"]  # the model's label; -1 for a class that it has not learned
    guess: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]


def label_numbers(names: Sequence[str | None], classes: Sequence[str]) -> Int[np.ndarray, " names"]:
    """Returns each name's place among the classes, or -1 if it is none of them."""
    places: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return np.array([places.get(name, -1) for name in names], int)


def predict(model: Model, names: Sequence[str], data: ImageSet, monitor: Monitor) -> Answers:
    """Returns the model's answers on images whose labels index `names`."""
    truth = label_numbers(names, model.classes)[data.labels]
    if (truth < 0).all():
        raise UserError(f"The model knows none of these images' classes, such as {names[0]!r}. See `boostcl info`.")
    guess, confidence = np.zeros(len(data), int), np.zeros(len(data))
    with monitor.bar("predicting", len(data)) as bar:
        for start in range(0, len(data), BLOCK):
            rows = slice(start, start + BLOCK)
            probabilities = model.predict_proba(data.images[rows])
            guess[rows], confidence[rows] = probabilities.argmax(axis=1), probabilities.max(axis=1)
            bar.update(len(probabilities))
    return Answers(truth, guess, confidence)


def summarise(answers: Answers, classes: Sequence[str], threshold: float = 0.0) -> dict[str, Any]:
    """Returns what `evaluate` reports. Accuracies are in percent, over the classes that the model has learned."""
    known = answers.truth >= 0
    truth, guess, confidence = (column[known] for column in answers)
    right, labels = truth == guess, np.unique(truth)
    mistakes = Counter(zip(truth[~right].tolist(), guess[~right].tolist(), strict=True))
    summary: dict[str, Any] = {
        "images": len(truth),
        "accuracy": _percent(right),
        "per_class": {classes[label]: _percent(right[truth == label]) for label in labels},
        "per_class_images": {classes[label]: int(np.sum(truth == label)) for label in labels},
        "confusions": [
            {"label": classes[label], "predicted": classes[mistake], "images": count}
            for (label, mistake), count in mistakes.most_common(CONFUSIONS)
        ],
        "calibration_error": metrics.calibration_error(confidence, right),
        "unlearned_images": int(np.sum(~known)),
        "unknown_auroc": None if known.all() else metrics.auroc(answers.confidence, known),
    }
    if threshold:
        answered = answers.confidence >= threshold
        summary["threshold"] = {
            "value": threshold,
            "answered": _percent(answered[known]),
            "accuracy_when_answered": _percent(right[answered[known]]),
            "unlearned_called_unknown": _percent(~answered[~known]),
        }
    return summary


def _percent(flags: np.ndarray) -> float | None:
    return 100 * float(flags.mean()) if len(flags) else None
