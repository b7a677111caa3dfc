"""What a task's leave-one-out scores say, with no test set: its likely accuracy, and the labels that look wrong."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Int

from boostcl_jax.heads.protocol import HeldOut
from boostcl_jax.learning import learner
from boostcl_jax.model import Model

RIVALS = 3  # listed for each class: those that it is most often mistaken for


def summarise(
    model: Model, labels: Int[np.ndarray, " n"], held_out: HeldOut, locate: Callable[[int], dict[str, Any]]
) -> dict[str, Any]:
    """Returns the part of `learn`'s result that judges the last task.

    Args:
        model: The model that has just learned it.
        labels: The class of each of its images.
        held_out: The scores that each image would get, had the model learned all the others.
        locate: Tells the user which image a row is.
    """
    head, classes = model.method.main.head, model.classes
    rows, known = head.probes(labels), len(classes) - model.record.lessons[-1].new_classes
    # A new class's only image leaves nothing to learn from, and a model of one class is always right.
    testable = ((labels < known) | (np.bincount(labels)[labels] > 1))[rows] & (len(classes) > 1)
    probabilities = learner.probabilities(head, model.state.stages["main"], held_out.scores[: len(rows)][testable])
    rows = rows[testable]
    truth, guess = labels[rows], probabilities.argmax(axis=1)

    per_class = {}
    for label, images in zip(*np.unique(labels, return_counts=True), strict=True):
        answers = guess[truth == label]
        rivals = Counter(answers[answers != label].tolist()).most_common(RIVALS)
        per_class[classes[label]] = {
            "new": bool(label >= known),
            "images": int(images),
            "estimated_accuracy": 100 * float(np.mean(answers == label)) if len(answers) else None,
            "confused_with": {classes[rival]: count for rival, count in rivals},
        }
    class_weights = 1 / np.bincount(truth)[truth]  # so that each class counts the same
    least_likely_first = np.argsort(probabilities[np.arange(len(truth)), truth], kind="stable")
    return {
        "added": classes[known:],
        "classes": classes,
        "estimated_accuracy": 100 * float(np.average(truth == guess, weights=class_weights)) if len(truth) else None,
        "estimated_from": len(truth),
        "optimistic": model.method.main.training is not None,
        "per_class": per_class,
        "suspects": [
            {
                **locate(int(rows[index])),
                "label": classes[truth[index]],
                "likely": classes[guess[index]],
                "confidence": round(float(probabilities[index].max()), 4),
            }
            for index in least_likely_first
            if truth[index] != guess[index]
        ],
    }
