"""What a task's leave-one-out scores say, with no test set: its likely accuracy, and the labels that look wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Int

from boostcl_jax.learning import learner
from boostcl_jax.model import Model

RIVALS = 3  # listed for each class: those that it is most often mistaken for
BLOCK = 1024  # images whose probabilities exist at once


def summarise(
    model: Model, held_out: learner.TaskScores, labels: Int[np.ndarray, " n"], locate: Callable[[int], dict[str, Any]]
) -> dict[str, Any]:
    """Returns the part of `learn`'s result that judges the last task.

    Leaving an image out of the head does not undo training on it, so a task that trained gets no estimate.

    Args:
        model: The model that has just learned it.
        held_out: The scores that each image would get, had the model learned all but it and its near copies.
        labels: The class of each of its images.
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

    answers, per_class = defaultdict[int, Counter[int]](Counter), dict[str, Any]()
    for label, answer in zip(truth.tolist(), guess.tolist(), strict=True):
        answers[label][answer] += 1
    for label, images in zip(*np.unique(labels, return_counts=True), strict=True):
        tested, right = answers[label].total(), answers[label].pop(label, 0)
        per_class[classes[label]] = {
            "new": bool(label >= known),
            "images": int(images),
            "estimated_accuracy": 100 * right / tested if tested and not held_out.trained else None,
            "confused_with": {classes[rival]: count for rival, count in answers[label].most_common(RIVALS)},
        }
    estimates = [one["estimated_accuracy"] for one in per_class.values() if one["estimated_accuracy"] is not None]
    least_likely_first = np.argsort(own, kind="stable")
    return {
        "added": classes[known:],
        "classes": classes,
        "estimated_accuracy": float(np.mean(estimates)) if estimates else None,  # each class counts the same
        "estimated_from": len(truth) if estimates else 0,
        "near_copies": {"images": int(sizes[sizes > 1].sum()), "groups": int(np.count_nonzero(sizes > 1))},
        "trained": held_out.trained,
        "optimistic": False,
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
