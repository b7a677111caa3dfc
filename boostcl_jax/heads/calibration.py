"""From class scores to probabilities: softmax(scale * asinh(score / knee)).

Ridge scores are linear in the probability near 0 and saturate above, which one temperature cannot undo.
The asinh is linear below the knee and logarithmic above it, and keeps the order of the classes.

Old samples are gone, so each task leaves its evidence instead: the log loss of its leave-one-out scores
at every point of a grid of scales and knees.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boostcl_jax.heads.protocol import HeldOut
from boostcl_jax.runtime.arrays import Array, softmax

KNEES = 0.5 ** np.arange(6)
SCALES = np.geomspace(1, 200, 48)
WHOLE_TASK = 20  # samples; a smaller task is too noisy to count as a whole one
ARRIVED = 0.75  # of the median class's size; a smaller class may still be arriving
RETAINED = 0.95  # the share of the evidence that outlasts a whole task without new classes


class Calibration(NamedTuple):
    """The best point of the grid, and the evidence for every point."""

    knee: Float[np.ndarray, ""]
    scale: Float[np.ndarray, ""]
    memory: Float[np.ndarray, "knees scales"]  # the summed log loss


def init() -> Calibration:
    """Returns a guess, which serves until there is evidence."""
    return Calibration(np.asarray(0.25), np.asarray(5.0), np.zeros((len(KNEES), len(SCALES))))


def update(
    calibration: Calibration,
    held_out: HeldOut,
    learned: Int[np.ndarray, " n"],
    classes_before: int,
    counts: Int[np.ndarray, " classes"] | None = None,
) -> Calibration:
    """Adds a task's evidence. Scores shrink as classes arrive, so earlier evidence fades as they do.

    Args:
        calibration: From before the task.
        held_out: The task's leave-one-out scores.
        learned: The task's labels.
        classes_before: The number of classes before it.
        counts: The head's `class_sizes`. With them, a small task counts as a part of a larger one. Its classes that
            are much smaller than most are then no evidence: they may still be arriving, and their mistakes will pass.
    """
    usable = _select_evidence(learned, held_out.scores.shape[1], classes_before)
    whole = 0  # the samples of the task that this one is a part of
    if counts is not None and len(learned) < WHOLE_TASK:
        usable, whole = usable & (counts >= ARRIVED * np.median(counts)), WHOLE_TASK
    scores, labels = held_out.scores[usable[held_out.labels]], held_out.labels[usable[held_out.labels]]
    samples, classes = scores.shape
    if classes == 1 or not samples:
        return calibration

    smoothing = 0.5 / (max(samples, whole if calibration.memory.any() else 0) + 1)
    loss = _log_loss(scores.astype(np.float32), labels, smoothing)

    tasks = samples / max(whole, samples)
    fading = min((classes_before / classes) ** 2, RETAINED**tasks)
    evidence = fading * calibration.memory + loss
    knee, scale = np.unravel_index(evidence.argmin(), evidence.shape)
    return Calibration(np.asarray(KNEES[knee]), np.asarray(SCALES[scale]), evidence)


def probabilities(calibration: Calibration | None, scores: Float[Array, "n classes"]) -> Float[Any, "n classes"]:
    """Returns the softmax of the scores' `logits`, or without a calibration of the scores. JAX can trace it."""
    calibrated = logits(calibration, scores) if calibration else scores.astype(float)
    return softmax(calibrated) if isinstance(calibrated, np.ndarray) else jax.nn.softmax(calibrated)


def logits(calibration: Calibration, scores: Float[Array, "n classes"]) -> Float[Any, "n classes"]:
    """Returns scale * asinh(scores / knee), in the scores' library and its widest float."""
    xp = scores.__array_namespace__()
    return float(calibration.scale) * xp.arcsinh(scores.astype(float) / float(calibration.knee))


def _select_evidence(learned: Int[np.ndarray, " n"], classes: int, classes_before: int) -> Bool[np.ndarray, " classes"]:
    """The classes whose samples are evidence. A new class's only sample is none: left out, it is always wrong."""
    return (np.arange(classes) < classes_before) | (np.bincount(learned, minlength=classes) > 1)


def _log_loss(
    scores: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"], smoothing: float
) -> Float[np.ndarray, "knees scales"]:
    """A share `smoothing` of imaginary mistakes is added, so that a few right answers do not prove certainty."""
    is_label, loss = np.arange(scores.shape[1]) == labels[:, None], np.zeros((len(KNEES), len(SCALES)))
    for row, knee in zip(loss, KNEES.astype(np.float32), strict=True):
        logits = np.arcsinh(scores / knee)
        logits -= logits.max(axis=1, keepdims=True)
        target = (1 - smoothing) * logits[is_label] + smoothing * logits.max(axis=1, where=~is_label, initial=-np.inf)
        for column, scale in enumerate(SCALES.astype(np.float32)):
            terms = np.exp(np.maximum(scale * logits, -80))  # subnormal results would be slow
            row[column] = np.sum(np.log(terms.sum(axis=1)) - scale * target, dtype=np.float64)
    return loss
