"""What a task costs the classes that a model knew before it, measured on the user's own test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.labelled import label_numbers
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.learning.learner import State
from boostcl_jax.learning.prediction import Cache, Predictor
from boostcl_jax.model import Model
from boostcl_jax.runtime.context import Context

LOSERS = 5  # the number of classes that are named as having lost most


class RegressionCheck:
    """Scores a model as it is, and again when called on its next state. Features that stay are computed once.

    Args:
        model: The model before the task.
        classes: Its classes after the task.
        names: The class names of the test images.
        data: The test images. Those of classes that the model will not know are left out.
        max_drop: The points of accuracy that the known classes may lose.
        context: Where the passes run.

    Attributes:
        outcome: Once it has been called: `before` and `after`, the accuracies in percent on the `images` of the
            classes that were known before the task; `accuracy`, on those of all classes after it; and the classes
            that `lost_most`. What has no images to be measured on is None.
    """

    def __init__(
        self,
        model: Model,
        classes: Sequence[str],
        names: Sequence[str],
        data: ImageSet,
        max_drop: float | None,
        context: Context,
    ) -> None:
        truth, known = label_numbers(names, classes)[data.labels], len(model.classes)
        places = label_numbers(model.classes, classes)  # which move if relabelling empties a class
        self.data = ImageSet(data.images, truth).subset(truth >= 0)
        self.old = np.isin(self.data.labels, places)  # the images of classes that were known before the task
        if not len(self.data) or (known and max_drop is not None and not self.old.any()):
            raise UserError(
                f"The model knows none of the classes of --check, such as {names[0]!r}, so they cannot show what it "
                "loses. See `boostcl info`."
            )
        self.method, self.classes, self.max_drop = model.method, classes, max_drop
        self.outcome: dict[str, Any] = {}
        self._cache: Cache = {}
        before = places[self._guess(model.state, context)] if known else -1
        self._before = self.data.labels == before

    def __call__(self, state: State, context: Context) -> dict[str, Any]:
        """Returns the scores for the model's history, or raises a `UserError` if the known classes lose too much."""
        truth = self.data.labels
        right = {"before": self._before, "after": self._guess(state, context) == truth}

        def accuracies(rows: np.ndarray) -> dict[str, Any]:
            return {when: 100 * float(flags[rows].mean()) if rows.any() else None for when, flags in right.items()}

        by_class = [
            {"label": self.classes[label], **accuracies(truth == label)} for label in np.unique(truth[self.old])
        ]
        losers = sorted((one for one in by_class if _points_lost(one) > 0), key=_points_lost, reverse=True)[:LOSERS]
        found = {"images": int(self.old.sum()), **accuracies(self.old), "accuracy": 100 * float(right["after"].mean())}
        self.outcome = found | {"lost_most": losers}
        if self.max_drop is not None and self.old.any() and _points_lost(found) > self.max_drop + 1e-9:
            raise UserError(
                f"The known classes would fall from {found['before']:.1f}% to {found['after']:.1f}%, which is more "
                f"than --max-drop {self.max_drop:g}, so the model is unchanged. "
                f"They lose most: {describe_losses(losers)}."
            )
        return {"check": found}

    def _guess(self, state: State, context: Context) -> np.ndarray:
        scores = Predictor(self.method, state)(self.data.images, context, self._cache).decision.scores
        return scores.argmax(axis=1)


def describe_losses(losers: Sequence[dict[str, Any]]) -> str:
    """Returns a phrase for the classes that lost most."""
    return ", ".join(f"{one['label']} ({one['before']:.0f}% to {one['after']:.0f}%)" for one in losers)


def _points_lost(accuracies: dict[str, Any]) -> float:
    return accuracies["before"] - accuracies["after"]
