"""Classifying a sequence of images, with no backbone pass made twice."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boostcl_jax import calibration, learner, policies
from boostcl_jax.context import Context
from boostcl_jax.data.images import ImageLike

Cache = dict[str, dict[tuple[int, int], np.ndarray]]
"""Features by encoder, and by row and task."""


class Prediction:
    """The answers of one state on one sequence of images. Each depends on its own image alone.

    A cache may be carried over to a later state, if the sequence has only grown at its end.
    With `threshold_from_batch`, the filter follows the second paper's protocol instead, and takes its
    threshold from these very images, which makes their answers depend on each other.
    """

    def __init__(
        self,
        method: learner.Method,
        state: learner.State,
        images: Sequence[ImageLike],
        context: Context,
        cache: Cache | None = None,
        threshold_from_batch: bool = False,
    ) -> None:
        self.method, self.state, self.images, self.context = method, state, images, context
        self.threshold_from_batch = threshold_from_batch
        self._cache, self._asked = {} if cache is None else cache, set[tuple[str, int, int]]()
        for name, stage in method.stages.items():
            if stage.drifts:
                self._forget(name, stage.under)
        shared = functools.partial(self._scores, "shared", np.arange(len(images))) if method.shared else None
        main = functools.partial(self._scores, "main")
        self.decision = method.policy(policies.Scorers(len(images), state.owners, self.first_answers, main, shared))
        self.passes = sum(1 + method.encoders[name].with_frozen for name, _, _ in self._asked) / len(images)

    def probabilities(self) -> Float[np.ndarray, "n classes"]:
        scores, _, early = self.decision
        result = calibration.probabilities(self.state.stages["main"].calibration, scores)
        if early is not None:
            result[early] = calibration.probabilities(self.state.stages["first"].calibration, scores[early])
        return result

    def first_answers(self) -> policies.FirstAnswers:
        stage, learned = self.method.stages["first"], self.state.stages["first"]
        scores = self._scores("first", np.arange(len(self.images)))
        confidence = learner.confidence(stage, learned, scores)
        threshold = policies.threshold(confidence) if self.threshold_from_batch else float(self.state.threshold)
        return policies.FirstAnswers(scores, confidence, threshold)

    def features(self, name: str, rows: np.ndarray, tasks: np.ndarray | None = None) -> Float[np.ndarray, "n dim"]:
        if (stage := self.method.stages.get(name)) and stage.under is not None:
            return self.features(
                "main", rows, np.full(len(rows), learner.borrowed_task(stage.under, self.state.owners))
            )
        tasks = np.zeros(len(rows), np.int32) if tasks is None else tasks
        cached, keys = self._cache.setdefault(name, {}), list(zip(rows.tolist(), tasks.tolist(), strict=True))
        self._asked.update((name, *key) for key in keys)
        queries = self.features("query", rows) if name == "main" and self.method.query else None
        if missing := [index for index, key in enumerate(keys) if key not in cached]:
            adapter = self.state.stages[name].adapter if name in self.state.stages else None
            queries = None if queries is None else queries[missing]
            computed = self.method.encoders[name](
                adapter, self.images, rows[missing], tasks[missing], self.context, queries
            )
            cached.update(zip((keys[index] for index in missing), computed, strict=True))
        return np.stack([cached[key] for key in keys])

    def _scores(self, name: str, rows: np.ndarray, tasks: np.ndarray | None = None) -> np.ndarray:
        return self.method.stages[name].head.apply(self.state.stages[name].head, self.features(name, rows, tasks))

    def _forget(self, name: str, under: int | None) -> None:
        if under is None:
            self._cache.pop(name, None)
        else:
            self._cache["main"] = {key: found for key, found in self._cache.get("main", {}).items() if key[1] != under}
