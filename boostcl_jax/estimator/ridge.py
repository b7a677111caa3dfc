"""The boosted ridge head as a scikit-learn classifier."""

import dataclasses
from collections import ChainMap
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from boostcl_jax import defaults
from boostcl_jax.estimator import pickles
from boostcl_jax.estimator.base import HeadClassifier, Task, check_memory, head_settings
from boostcl_jax.heads import calibration
from boostcl_jax.heads.ridge.head import Ridge, RidgeState, voting_weights
from boostcl_jax.runtime.context import Moments
from boostcl_jax.runtime.forks import refuse_if_forked


class _Fit(NamedTuple):
    head: Ridge
    state: RidgeState
    ledger: dict[int, Moments]
    calibration: calibration.Calibration
    columns: dict[Hashable, int]  # each label's column in the head


class BoostedRidgeClassifier(HeadClassifier):
    """Boosted ridge regressions on random projections, learned call by call without old samples.

    It is the head of BoostCL (Tran et al., "Boosting Multiple Views for Pretrained-based Continual Learning"). Its
    probabilities are calibrated on leave-one-out scores of the training samples. With 96 features or more it keeps 64
    random projections of each sample, by which it tells near copies.

    Example:
        ```python
        head = BoostedRidgeClassifier(views=8, width=2000)
        head.partial_fit(features, labels).partial_fit(more_features, more_labels).predict(features)
        ```

    Args:
        views: The number of ridge regressions, K. One view is RanPAC's head.
        width: The number of random features in a view, d'. With 0, views use the features themselves.
            A view keeps 2 * width**2 bytes for later calls.
        shrinkage: How far a view's mistakes raise their weight in the next view. 0 does not boost, and 1 is the
            paper's step, which measurably hurts.
        ridge: The regulariser, lambda. None chooses it from the data. It is never lower than a float32 Gram matrix
            can bear.
        random_state: Seeds the projections.
        activation: What follows the projection: "relu", "leaky_relu", or "softplus" for the paper's
            x + 100 softplus(x).
        combine: The weighted "sum" of the views' scores, BoostCL's "vote" over subsets of views, or the hard vote of
            "adaboost".
        gamma: The score that a view must reach to take part in the "vote".
        balance: Whether to raise the scores of small classes, so that they do not vanish beside large ones.
        schedule: "sequential" learns one view after another, and "batched" all in one Cholesky call. The results are
            the same, and "auto" takes the faster.
        kernels: The linear algebra: "blas", "xla", or "auto" for BLAS with the sequential schedule on a CPU.
        procedure: "sums" takes lambda, the balance and the boosting step from all that has been learned, so calls may
            have any size. "paper" takes them from the latest call, as the papers do from their large tasks.

    Attributes:
        classes_: The labels so far: sorted, or in order of arrival if they cannot be compared.
        ridge_: The lambda of the latest call.
        alphas_: Each view's weight.
    """

    _learned: _Fit
    procedure = "sums"  # for pickles of release 0.1, which lack it

    def __init__(
        self,
        views: int = defaults.BOOSTCL_HEAD.views,
        width: int = defaults.BOOSTCL_HEAD.width,
        shrinkage: float = defaults.SHRINKAGE,
        ridge: float | None = None,
        random_state: Any = 0,
        *,
        activation: str = defaults.ACTIVATION,
        combine: str = defaults.ESTIMATOR_COMBINE,
        gamma: float = defaults.GAMMA,
        balance: bool = False,
        schedule: str = "auto",
        kernels: str = "auto",
        procedure: str = defaults.ESTIMATOR_PROCEDURE,
    ) -> None:
        self.views = views
        self.width = width
        self.shrinkage = shrinkage
        self.ridge = ridge
        self.random_state = random_state
        self.activation = activation
        self.combine = combine
        self.gamma = gamma
        self.balance = balance
        self.schedule = schedule
        self.kernels = kernels
        self.procedure = procedure

    def _update(self, task: Task, before: _Fit | None) -> None:
        parameters = {name: getattr(self, name) for name in BoostedRidgeClassifier._get_param_names()}
        head = Ridge(**head_settings(parameters, before.head if before else None, ("views", "width", "activation")))
        dim = task.features.shape[1]
        check_memory(head, task, f"{head.views} views of width {head.width or dim}", "Lower width or views.")

        before = before or _Fit(head, head.init(dim), {}, calibration.init(), {})
        ledger = ChainMap({}, before.ledger)
        state, held_out = head.update(before.state, task.features, task.labels, ledger)
        known, sizes = len(before.columns), head.class_sizes(state)
        calibrated = calibration.update(before.calibration, held_out, task.labels, known, sizes)
        self.ridge_, self.alphas_ = float(state.ridges[-1]), voting_weights(state)
        self._learned = _Fit(head, state, dict(ledger), calibrated, task.columns)

    def _from_plain(self, plain: dict[str, Any]) -> _Fit:
        ledger = {view: Moments(**moments) for view, moments in plain["ledger"].items()}
        calibrated = calibration.Calibration(**plain["calibration"])
        state = pickles.rebuild(RidgeState, plain["state"])
        return _Fit(Ridge(**plain["head"]), state, ledger, calibrated, plain["columns"])

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return calibration.logits(self._learned.calibration, scores)

    def _scoring_head(self) -> Ridge:
        refuse_if_forked()
        return dataclasses.replace(self._learned.head, combine=self.combine, gamma=self.gamma)
