"""What a task's leave-one-out scores say, with no test set: its likely accuracy, and the labels that look wrong."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Int

from boostcl_jax.learning import learner
from boostcl_jax.model import Model

RIVALS = 3  # listed for each class: those that it is most often mistaken for
BLOCK = 1024  # images whose probabilities exist at once


def summarise(
    model: Model, labels: Int[np.ndarray, " n"], held_out: learner.TaskScores, locate: Callable[[int], dict[str, Any]]
) -> dict[str, Any]:
    """Returns the part of `learn`'s result that judges the last task.

    Args:
        model: The model that has just learned it.
        labels: The class of each of its images.
        held_out: The scores that each image would get, had the model learned all but it and its near copies.
        locate: Tells the user which image a row is.
    """
    classes = model.classes
    rows, known = model.method.main.head.probes(labels), len(classes) - model.record.lessons[-1].new_classes
    sizes = np.bincount(held_out.groups)
    # A new class's only group leaves nothing to learn from, and a model of one class is always right.
    testable = ((labels < known) | (np.bincount(labels)[labels] > sizes[held_out.groups]))[rows] & (len(classes) > 1)
    guess, confidence, own = (found[testable] for found in _answer(model, held_out.scores[: len(rows)], labels[rows]))
    rows = rows[testable]
    truth = labels[rows]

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
    least_likely_first = np.argsort(own, kind="stable")
    return {
        "added": classes[known:],
        "classes": classes,
        "estimated_accuracy": 100 * float(np.average(truth == guess, weights=class_weights)) if len(truth) else None,
        "estimated_from": len(truth),
        "near_copies": {"images": int(sizes[sizes > 1].sum()), "groups": int(np.count_nonzero(sizes > 1))},
        "optimistic": model.method.main.training is not None,
        "per_class": per_class,
        "suspects": [
            {
                **locate(int(rows[index])),
                "label": classes[truth[index]],
                "likely": classes[guess[index]],
                "confidence": round(float(confidence[index]), 4),
            }
            for index in least_likely_first
            if truth[index] != guess[index]
        ],
    }


def _answer(model: Model, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's likeliest class, that class's probability, and the probability of its own label."""
    blocks = []
    for start in range(0, len(scores), BLOCK):
        rows = slice(start, start + BLOCK)
        found = learner.probabilities(model.method.main.head, model.state.stages["main"], scores[rows])
        blocks.append((found.argmax(axis=1), found.max(axis=1), found[np.arange(len(found)), labels[rows]]))
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))
