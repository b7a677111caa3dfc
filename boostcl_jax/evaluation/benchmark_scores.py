"""What a run measures on its test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boostcl_jax.datasets.sources import Task
from boostcl_jax.learning.prediction import Prediction
from boostcl_jax.runtime.arrays import class_means

PLOTTED_FEATURES = 2000  # the most images whose features analysis.npz keeps


def accuracy_by_task(class_scores: np.ndarray, tasks: Sequence[Task]) -> list[float]:
    """Returns each task's accuracy in percent, from the class scores of all test images, one task after another."""
    answers = np.split(class_scores.argmax(axis=1), np.cumsum([len(task.test) for task in tasks])[:-1])
    return [100 * float(np.mean(own == task.test.labels)) for own, task in zip(answers, tasks, strict=True)]


def scores(prediction: Prediction, tasks: Sequence[Task]) -> dict[str, Any]:
    """Returns the scores in percent of a prediction on the tasks' test images, one task after another."""
    decision, labels = prediction.decision, np.concatenate([task.test.labels for task in tasks])
    routed, owners = decision.tasks is not None, prediction.state.owners
    has_choice = routed and (len(tasks) == 1 or owners.any())  # tasks that bring no class bring no prompt
    first = prediction.first_answers() if routed and prediction.method.first else None
    return {
        "accuracy": accuracy_by_task(decision.scores, tasks),
        "task_accuracy": 100 * float(np.mean(decision.tasks == owners[labels])) if has_choice else None,
        "first_stage_accuracy": float(np.mean(accuracy_by_task(first.scores, tasks))) if first else None,
        "filtered": None if decision.early is None else 100 * float(decision.early.mean()),
        "passes": prediction.passes,
    }


def details(prediction: Prediction, tasks: Sequence[Task]) -> dict[str, np.ndarray]:
    """Returns the arrays of analysis.npz, which docs/benchmarks.md describes. They cost our methods no pass."""
    decision, labels = prediction.decision, np.concatenate([task.test.labels for task in tasks])
    rows = np.arange(len(labels))
    classes_so_far = np.unique(np.maximum.accumulate([task.train.labels.max() + 1 for task in tasks]))
    owners = np.repeat(np.arange(len(classes_so_far)), np.diff(classes_so_far, prepend=0))  # each class's task
    found = {"labels": labels, "predictions": decision.scores.argmax(axis=1), "owners": owners}

    prompted = rows if decision.early is None else rows[~decision.early]
    sample = np.sort(np.random.default_rng(0).permutation(prompted)[:PLOTTED_FEATURES])
    if len(sample):
        features = prediction.features("main", sample, None if decision.tasks is None else decision.tasks[sample])
        found |= {"features": features.astype(np.float16), "feature_labels": labels[sample]}
        found["feature_tasks"] = np.repeat(np.arange(len(tasks)), [len(task.test) for task in tasks])[sample]
    earliest = next(name for name in ("first", "query", "main") if getattr(prediction.method, name))
    found["class_means"] = class_means(prediction.features(earliest, rows), labels)

    if decision.tasks is not None and prediction.method.first:
        first = prediction.first_answers()
        found |= {
            "tasks": decision.tasks,
            "first_predictions": first.scores.argmax(axis=1),
            "first_confidence": first.confidence,
            "early": np.zeros(len(rows), bool) if decision.early is None else decision.early,
            "threshold": np.asarray(np.nan if decision.early is None else first.threshold),
        }
    return found
