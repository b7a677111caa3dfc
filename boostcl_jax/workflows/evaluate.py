"""`evaluate`: test a model on labelled images."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.evaluation import labelled
from boostcl_jax.labelling import review
from boostcl_jax.model import Model, load
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.workflows.steps import check_images
from boostcl_jax.workflows.steps.check_images import Images


def evaluate(
    model: str | os.PathLike[str] | Model,
    source: Images,
    labels: Iterable[Any] | None = None,
    *,
    threshold: float = 0.0,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    skip_unreadable: bool = False,
    errors: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Tests a model on labelled images. Accuracies are in percent, over the classes that it has learned.

    Args:
        model: A model's or an export's folder, or a model that `load` has opened.
        source: A class folder, a table, a DataFrame, or a dataset of Hugging Face or PyTorch. With `labels`, the images
            themselves: paths, PIL images or RGB arrays.
        labels: Each image's class.
        threshold: A confidence below which the model would answer "unknown", to see what that costs and catches.
        same: The model's class for each name in the source that is spelled another way.
        distinct: Whether names that differ only by case, spaces or Unicode form are meant as different classes.
        skip_unreadable: Whether to leave out files that cannot be read, instead of refusing.
        errors: An .html or a .csv file, in which to review each wrong image with its true and its guessed class.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl evaluate --json` prints: `accuracy`, `per_class`, the commonest `confusions`, the
        `calibration_error`, and how well confidence tells any `unlearned_classes` from the rest.
    """
    if not isinstance(threshold, numbers.Real) or not 0 <= threshold <= 1:
        raise UserError(f"The threshold is {threshold!r}; it is a confidence, from 0 to 1.")
    opened = model if isinstance(model, Model) else load(model)
    return evaluate_with_answers(opened, source, labels, threshold, same, distinct, skip_unreadable, errors, verbose)[0]


def evaluate_with_answers(
    model: Model,
    source: Images,
    labels: Iterable[Any] | None,
    threshold: float,
    same: Mapping[str, str] | None,
    distinct: bool,
    skip_unreadable: bool,
    errors: str | os.PathLike[str] | None,
    verbose: bool,
) -> tuple[dict[str, Any], labelled.Answers]:
    """Returns what `evaluate` does, and the answers behind it."""
    monitor, encoders = Monitor(verbose), model.method.encoders.values()
    names, images = check_images.list_labelled(source, labels, model.classes, same, distinct)
    review.check_target(errors, "--errors", images.images, [source])
    checked = check_images.check(names, images, encoders, skip_unreadable=skip_unreadable, monitor=monitor)
    answers = labelled.predict(model, checked.names, checked.images, monitor)
    summary = labelled.summarise(answers, model.classes, threshold)
    summary["unlearned_classes"] = [name for name in checked.names if name not in summary["per_class"]]
    if errors is not None:
        classes, (truth, guess, confidence) = model.classes, answers
        cards = [
            review.Card(str(checked.path(row)), classes[guess[row]], float(confidence[row]), classes[truth[row]])
            for row in np.flatnonzero((truth >= 0) & (truth != guess)).tolist()
        ]
        review.write(errors, "Wrong answers", cards, classes, model.method.main.encoder.reading)
    return summary, answers
