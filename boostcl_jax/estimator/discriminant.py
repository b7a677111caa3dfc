"""The linear discriminant as a scikit-learn classifier."""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
from sklearn.utils.validation import check_is_fitted

from boostcl_jax import defaults
from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.estimator import labels, pickles
from boostcl_jax.estimator.base import HeadClassifier, Task, check_memory, head_settings
from boostcl_jax.heads.discriminant import Discriminant, LdaState, Sums


class _Fit(NamedTuple):
    head: Discriminant
    state: LdaState
    sums: Sums
    columns: dict[Hashable, int]  # each label's column in the head


class DiscriminantClassifier(HeadClassifier):
    """Linear discriminant analysis with shrinkage, which keeps only sums over its samples.

    The order of the samples and their split into calls do not matter, small classes hold their own beside large ones,
    samples can be taken out again, and two classifiers can be added. It is the head of the method `lda`.
    With 96 features or more it also keeps 64 random projections of each sample, by which it tells near copies.

    Example:
        ```python
        head = DiscriminantClassifier().partial_fit(features, labels)
        head.forget(features[mistaken], labels[mistaken]).merge(colleagues_head)
        ```

    Args:
        width: The number of random ReLU features that go beside the features themselves. With d features, the sums
            take 2 * (d + width)**2 bytes.
        random_state: Seeds the random features. Only classifiers of one seed can merge.
        shrinkage: What is added to the scatter's diagonal, in units of a sample's squared distance from its class mean.
        kernels: The linear algebra: "blas", "xla", or "auto" for BLAS on a CPU.

    Attributes:
        classes_: The labels so far: sorted, or in order of arrival if they cannot be compared.
    """

    _learned: _Fit

    def __init__(
        self,
        width: int = defaults.DISCRIMINANT_WIDTH,
        random_state: Any = 0,
        *,
        shrinkage: float = defaults.DISCRIMINANT_SHRINKAGE,
        kernels: str = "auto",
    ) -> None:
        self.width = width
        self.random_state = random_state
        self.shrinkage = shrinkage
        self.kernels = kernels

    def forget(self, X: npt.ArrayLike, y: npt.ArrayLike) -> Self:
        """Takes samples out, as if they had never been learned. A class that is left with none goes too.

        The samples must have been learned, under these labels. Only what the sums prove impossible is refused.
        A subtraction leaves rounding errors of about 1e-7 of the scatter, which matters only after features that were
        hundreds of times too large.

        Raises:
            UserError: These cannot be learned samples. Nothing has changed.
        """
        check_is_fitted(self)
        features, y = self._validate(X, y, first=False)
        head, sums, columns = self._build_head(self._learned), self._learned.sums, self._learned.columns
        if unknown := [label for label in labels.keys(y) if label not in columns]:
            raise UserError(f"No sample of the class {unknown[0]!r} has been learned, so none can be forgotten.")
        part = head.summed(features, np.array([columns[label] for label in labels.keys(y)]))
        _check_learned(part, sums, list(columns))
        rest = head.subtract(sums, part)
        kept = rest.counts > 0
        if not kept.any():
            self.__dict__ = self.get_params()  # unfitted again
            return self
        left = [label for label, stays in zip(columns, kept, strict=True) if stays]
        try:
            self._solve(head, head.relabel(rest, np.where(kept, kept.cumsum() - 1, -1)), left)
        except NumericalError as error:
            raise UserError(
                "These samples are not among those that were learned under these labels. Or they are, and features "
                "that were far too large have left rounding errors in the sums: then fit again without them."
            ) from error
        gone = columns.keys() - set(left)
        self.classes_ = self.classes_[[label not in gone for label in labels.keys(self.classes_)]]
        return self

    def merge(self, other: "DiscriminantClassifier") -> Self:
        """Adds all that another classifier has learned, which stays as it is. Equal labels are one class.

        Raises:
            UserError: The two differ in a setting, in their features or in their labels' type. Nothing has changed.
        """
        if not isinstance(other, DiscriminantClassifier):
            raise UserError(f"Only a DiscriminantClassifier can be merged, not a {type(other).__name__}.")
        check_is_fitted(other)
        before, theirs = getattr(self, "_learned", None), other._learned
        head = self._build_head(before)
        self._check_alike(other, head)
        draft = copy.copy(self)
        if before is None:
            draft.__dict__ = other.__dict__ | self.get_params()
            draft._learned = theirs._replace(head=head)
        else:
            labels.check(other.classes_, self.classes_)
            columns = dict(before.columns)
            places = np.array([columns.setdefault(label, len(columns)) for label in theirs.columns])
            draft._solve(head, head.add(before.sums, head.relabel(theirs.sums, places)), list(columns))
            draft.classes_ = labels.union(self.classes_, other.classes_)
        self.__dict__ = draft.__dict__
        return self

    def _update(self, task: Task, before: _Fit | None) -> None:
        head = self._build_head(before)
        check_memory(head, task, f"{task.features.shape[1]} features and {head.width} random ones", "Lower width.")
        sums = head.summed(task.features, task.labels)
        self._solve(head, head.add(before.sums, sums) if before else sums, list(task.columns))

    def _from_plain(self, plain: dict[str, Any]) -> _Fit:
        state, sums = pickles.rebuild(LdaState, plain["state"]), pickles.rebuild(Sums, plain["sums"])
        return _Fit(Discriminant(**plain["head"]), state, sums, plain["columns"])

    def _build_head(self, before: _Fit | None) -> Discriminant:
        parameters = {name: getattr(self, name) for name in DiscriminantClassifier._get_param_names()}
        return Discriminant(**head_settings(parameters, before.head if before else None, fixed=("width",)))

    def _solve(self, head: Discriminant, sums: Sums, names: list[Hashable]) -> None:
        self._learned = _Fit(head, head.solve(sums, {}), sums, {name: column for column, name in enumerate(names)})

    def _check_alike(self, other: "DiscriminantClassifier", head: Discriminant) -> None:
        theirs = other._learned.head
        pairs = {
            "width": (head.width, theirs.width),
            "shrinkage": (head.shrinkage, theirs.shrinkage),
            "random_state": (head.seed, theirs.seed) if head.width else (0, 0),
            "number of features": (getattr(self, "n_features_in_", other.n_features_in_), other.n_features_in_),
        }
        if hasattr(self, "feature_names_in_") and hasattr(other, "feature_names_in_"):
            names = zip(self.feature_names_in_, other.feature_names_in_, strict=False)
            pairs["feature names"] = next(((here, there) for here, there in names if here != there), (0, 0))
        if changed := [f"{name} ({here} and {there})" for name, (here, there) in pairs.items() if here != there]:
            raise UserError(f"The classifiers cannot be merged, since they differ in {', '.join(changed)}.")


def _check_learned(part: Sums, whole: Sums, names: list[Hashable]) -> None:
    largest = np.abs(whole.means).max()
    for column in np.flatnonzero(part.counts):
        name, held, asked, total = names[column], whole.counts[column], part.counts[column], whole.totals[column]
        if asked > held:
            raise UserError(f"The class {name!r} holds {held} samples, so {asked} cannot be forgotten.")
        if asked == held and np.abs(total - part.totals[column]).max() > 0.01 * held * largest:
            raise UserError(f"These are not the {held} samples that were learned as {name!r}.")
