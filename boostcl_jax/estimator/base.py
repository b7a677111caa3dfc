"""What the two estimators share: scikit-learn's conventions, and the way from labels to a head's columns."""

import abc
import contextlib
import copy
import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
from humanize import naturalsize
from jaxtyping import Float, Int
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from boostcl_jax.errors import UserError
from boostcl_jax.estimator import labels, pickles
from boostcl_jax.heads.protocol import Head
from boostcl_jax.runtime import devices

BLOCK = 2048  # samples that are scored at once


class Task(NamedTuple):
    """One call's samples, as a head takes them."""

    features: Float[np.ndarray, "n dim"]
    labels: Int[np.ndarray, " n"]
    columns: dict[Hashable, int]  # each label's column in the head, with those of this call


class HeadClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """A head as a scikit-learn classifier that learns call by call.

    All that it has learned is one value, `_learned`, which has at least the `head`, its `state` and the `columns`.
    A call replaces that value when it has succeeded, and never changes it, so a failure loses nothing.
    """

    _learned: Any
    classes_: np.ndarray

    def fit(self, X: npt.ArrayLike, y: npt.ArrayLike) -> Self:
        """Forgets everything, and learns these samples."""
        return self._learn(X, y, None, None)

    def partial_fit(self, X: npt.ArrayLike, y: npt.ArrayLike, classes: npt.ArrayLike | None = None) -> Self:
        """Learns more samples, which may have new labels, known ones or both. A failure changes nothing.

        Args:
            X: The features, a row for each sample.
            y: The labels. They may be of any type, but of the same in every call.
            classes: Never needed. Labels that it announces get a column, and are not predicted until seen.

        Raises:
            UserError: There is a NaN, or the features' number or the labels' type has changed.
        """
        return self._learn(X, y, classes, getattr(self, "_learned", None))

    def predict(self, X: npt.ArrayLike) -> np.ndarray:
        """Returns the label of each sample's best score."""
        best = self._map_blocks(lambda _, scores: self._order_by_class(scores, -np.inf).argmax(axis=1), X)
        return self.classes_[best]

    def predict_proba(self, X: npt.ArrayLike) -> Float[np.ndarray, "n classes"]:
        """Returns calibrated probabilities, in the order of `classes_`. For a sample of no class they are near even."""
        return self._map_blocks(lambda *block: self._order_by_class(self._probabilities(*block), 0.0), X)

    def decision_function(self, X: npt.ArrayLike) -> Float[np.ndarray, "n *classes"]:
        """Returns the score for each class, or for two classes the second one's log odds."""

        def decide(features: np.ndarray, scores: np.ndarray) -> np.ndarray:
            binary = len(self.classes_) == 2
            if binary:
                scores = np.log(np.maximum(self._probabilities(features, scores), np.finfo(float).tiny))
            scores = self._order_by_class(scores, scores.min(axis=1, keepdims=True) - 1)
            return scores[:, 1] - scores[:, 0] if binary else scores

        return self._map_blocks(decide, X)

    def score(self, X: npt.ArrayLike, y: npt.ArrayLike, sample_weight: npt.ArrayLike | None = None) -> float:
        """Returns the accuracy. Unlike scikit-learn's metrics, it takes labels of any type."""
        predicted, truth = self.predict(X), column_or_1d(labels.as_array(y))
        check_consistent_length(predicted, truth, sample_weight)
        if not {predicted.dtype.kind, truth.dtype.kind} <= set("biuf"):
            labels.check(truth, self.classes_)
        return float(np.average(predicted == truth, weights=sample_weight))  # type: ignore[arg-type]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learned")

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        if "_learned" in attributes:
            attributes["_learned"] = pickles.write(self._learned)
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        if "_learned" in attributes:
            self._learned = self._from_plain(pickles.read(attributes["_learned"]))

    @abc.abstractmethod
    def _from_plain(self, plain: dict[str, Any]) -> Any:
        """Returns `_learned` from the form in which it is pickled."""

    @abc.abstractmethod
    def _update(self, task: Task, before: Any) -> None:
        """Sets `_learned`, from what was learned before (None at first) and one more task."""

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return scores.astype(np.float64)

    def _scoring_head(self) -> Head:
        return self._learned.head

    def _learn(self, X: Any, y: Any, announced: Any, before: Any) -> Self:
        # Validation records the features' count and names, so it is tried on a copy until all has gone well.
        draft = copy.copy(self)
        features, y = draft._validate(X, y, first=before is None)
        classes = labels.union(self.classes_, y) if before else labels.union(y)
        announced = labels.as_array([] if announced is None else announced).ravel()
        if len(announced):
            if {announced.dtype.kind, y.dtype.kind} <= set("biuf") and (announced.astype(y.dtype) == announced).all():
                announced = announced.astype(y.dtype)
            labels.check(announced, classes)
            classes = labels.union(classes, announced)
        columns = dict(before.columns) if before else {}
        numbered = np.array([columns.setdefault(label, len(columns)) for label in labels.keys(y)])
        draft._update(Task(features, numbered, columns), before)
        draft.classes_ = classes
        self.__dict__ = draft.__dict__
        return self

    def _validate(self, X: Any, y: Any, first: bool) -> tuple[np.ndarray, np.ndarray]:
        if y is not None:
            y = labels.as_array(y)
            labels.check(y, None if first else self.classes_)
        with _as_user_errors():
            return validate_data(self, X, y, reset=first, dtype=np.float32)

    def _map_blocks(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], X: npt.ArrayLike) -> np.ndarray:
        """`function(features, scores)` of a block of samples at a time, so that not all scores exist at once."""
        check_is_fitted(self)
        with _as_user_errors():
            features = validate_data(self, X, reset=False, dtype=np.float32)
        score, results = self._scoring_head().scorer(self._learned.state), np.zeros(0)
        for rows in gen_batches(len(features), BLOCK):
            found = function(features[rows], score(features[rows]))
            if not rows.start:
                results = np.empty((len(features), *found.shape[1:]), found.dtype)
            results[rows] = found
        return results

    def _probabilities(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._learned.head.discount(self._learned.state, features, softmax(self._logits(scores), axis=1))

    def _order_by_class(self, values: np.ndarray, unseen: Any) -> np.ndarray:
        """From columns in order of arrival to those of `classes_`."""
        columns = np.array([self._learned.columns.get(label, -1) for label in labels.keys(self.classes_)])
        return np.where(columns >= 0, values[:, columns], unseen)


def head_settings(parameters: Mapping[str, Any], earlier: Any, fixed: tuple[str, ...]) -> dict[str, Any]:
    """Returns a head's arguments from an estimator's parameters. The seed and those `fixed` stay the earlier head's."""
    settings = dict(parameters)
    seed = settings.pop("random_state")
    if earlier is None:
        whole = isinstance(seed, numbers.Integral)
        return settings | {"seed": int(seed if whole else check_random_state(seed).randint(2**31))}
    if changed := [name for name in fixed if settings[name] != getattr(earlier, name)]:
        raise UserError(f"{' and '.join(changed)} cannot change between tasks. Call fit to start again.")
    return settings | {"seed": earlier.seed}


def check_memory(head: Head, task: Task, described: str, mend: str) -> None:
    """Raises a `UserError` if the task cannot be learned in this machine's memory."""
    samples, dim = task.features.shape
    footprint = head.footprint(dim, samples, len(task.columns))
    needed = footprint.memory + 2 * footprint.ledger  # the old Gram matrices stay until the task has succeeded
    if needed > devices.total_memory():
        raise UserError(
            f"{described} need about {naturalsize(needed)} of memory, and there is "
            f"{naturalsize(devices.total_memory())}. {mend}"
        )


class _WrongType(UserError, TypeError):
    """scikit-learn's conventions ask for a `TypeError` where the features are no numbers."""


@contextlib.contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from error
    except TypeError as error:
        raise _WrongType(f"Cannot read the features as an array of numbers without missing values: {error}") from error
