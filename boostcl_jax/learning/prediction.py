"""Classifying images with a learned state, with no backbone pass made twice."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import PreparedEncoder
from boostcl_jax.heads.protocol import DoubtingHead
from boostcl_jax.images.decoding import ImageLike
from boostcl_jax.learning import learner, policies
from boostcl_jax.learning.method import Method, Stage
from boostcl_jax.runtime.arrays import Array
from boostcl_jax.runtime.context import Context

Cache = dict[str, dict[tuple[int, int], np.ndarray]]
"""Features by encoder, and by row and task."""


class Predictor:
    """A method and its state, prepared for any number of calls: weights go to the devices once."""

    def __init__(self, method: Method, state: learner.State) -> None:
        self.method, self.state = method, state
        self.scorers = {name: stage.head.scorer(state.stages[name].head) for name, stage in method.stages.items()}
        self.encoders = {
            name: PreparedEncoder(encoder, state.stages[name].adapter if name in state.stages else None)
            for name, encoder in method.encoders.items()
        }

    def __call__(
        self,
        images: Sequence[ImageLike],
        context: Context | None = None,
        cache: Cache | None = None,
        threshold_from_batch: bool = False,
    ) -> "Prediction":
        """Returns the answers on `images`, which are computed when first asked for.

        Args:
            images: The images. Each answer depends on its own image alone.
            context: Where the passes run.
            cache: Features from an earlier state of the method, on a sequence that has since grown only at its end.
                Those that have drifted are dropped from it, and new ones are added.
            threshold_from_batch: Follow the second paper's protocol, whose filter takes its threshold from these very
                images. That makes their answers depend on each other.
        """
        cache = {} if cache is None else cache
        self._drop_drifted(cache)
        return Prediction(self, images, context or Context(), cache, threshold_from_batch)

    def _drop_drifted(self, cache: Cache) -> None:
        for name, stage in self.method.stages.items():
            if isinstance(stage, Stage) and stage.drifts:
                cache.pop(name, None)
            for source in self.method.sources(name):
                cached = cache.get(source.stage)
                if source.drifts and cached:
                    stale = set(source.tasks(self.state.owners, self.state.owners).tolist())
                    cache[source.stage] = {key: found for key, found in cached.items() if key[1] not in stale}


class Prediction:
    """The answers of a `Predictor` on one sequence of images."""

    _where = staticmethod(policies.replace_rows)

    def __init__(
        self,
        predictor: Predictor,
        images: Sequence[ImageLike],
        context: Context,
        cache: Cache,
        threshold_from_batch: bool,
    ) -> None:
        self.predictor, self.method, self.state = predictor, predictor.method, predictor.state
        self.images, self.context, self.threshold_from_batch = images, context, threshold_from_batch
        self._cache, self._asked = cache, set[tuple[str, int, int]]()

    @property
    def decision(self) -> policies.Decision:
        """The policy's scores for every image."""
        return self._decision_and_passes[0]

    @property
    def passes(self) -> float:
        """The mean number of backbone passes that the decision needs for an image, cached or not."""
        return self._decision_and_passes[1]

    def probabilities(self) -> Float[Any, "n classes"]:
        """Returns the decision as calibrated probabilities, which are nearly even for an image of no known class."""
        scores, _, early = self.decision

        def calibrate(name: str, scores: Array) -> Any:
            return learner.probabilities(self.method.stages[name].head, self.state.stages[name], scores)

        late = calibrate("main", scores)
        found = late if early is None else self._where(early, lambda rows: calibrate("first", scores[rows]), late)
        asked_first = early is not None or self.state.owners.any()  # which then has seen every image, and in one way
        for name in ("first", "main") if asked_first else ("main",):
            head = getattr(self.method.stages.get(name), "head", None)
            if isinstance(head, DoubtingHead):
                return head.discount(self.state.stages[name].head, self._recall_features(name), found)
        return found

    def first_answers(self) -> policies.FirstAnswers:
        """Returns what the first stage says of every image."""
        if not self.method.first:
            raise UserError("The policy asks the first stage, and the method has none. Give it `Method(first=...)`.")
        stage, scores = self.method.stages["first"], self._score("first", np.arange(len(self.images)))
        confidence = learner.confidence(stage, self.state.stages["first"], scores)
        threshold = policies.threshold(confidence) if self.threshold_from_batch else float(self.state.threshold)
        confidence, threshold, candidates = self.context.hosts.broadcast(
            (confidence, threshold, stage.head.candidates(scores))
        )
        return policies.FirstAnswers(scores, confidence, float(threshold), candidates)

    def features(
        self, name: str, rows: Int[np.ndarray, " n"], tasks: Int[np.ndarray, " n"] | None = None
    ) -> Float[np.ndarray, "n dim"]:
        """Returns the features that the head `name` reads of these rows, if the policy picked these tasks."""
        tasks = np.zeros(len(rows), np.int32) if tasks is None else tasks
        sources = self.method.sources(name, int(self.state.owners.max()) + 1)
        return np.hstack([self._encode(one.stage, rows, one.tasks(tasks, self.state.owners)) for one in sources])

    @functools.cached_property
    def _decision_and_passes(self) -> tuple[policies.Decision, float]:
        self._asked.clear()
        main, images = functools.partial(self._score, "main"), len(self.images)
        owners, ensemble = self.state.owners, self.method.ensemble
        ask = policies.Scorers(images, owners, self.first_answers, main, self._score, ensemble, self._where)
        decision, encoders = self.method.policy(ask), self.method.encoders
        return decision, sum(1 + encoders[name].with_frozen for name, _, _ in self._asked) / images

    def _recall_features(self, name: str) -> Any:
        """The features that a head has read of every image."""
        return self.features(name, np.arange(len(self.images)), self.decision.tasks if name == "main" else None)

    def _score(self, name: str, rows: np.ndarray, tasks: np.ndarray | None = None) -> np.ndarray:
        """The leading host's scores, on every host: from them the policy picks the passes that all make together."""
        scores = np.asarray(self.predictor.scorers[name](self.features(name, rows, tasks)))
        return self.context.hosts.broadcast(scores)

    def _encode(self, name: str, rows: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        cached, keys = self._cache.setdefault(name, {}), list(zip(rows.tolist(), tasks.tolist(), strict=True))
        self._asked.update((name, *key) for key in keys)
        queries = self.features("query", rows) if name == "main" and self.method.query else None
        missing = [index for index, key in enumerate(keys) if key not in cached]
        if missing:
            queries = None if queries is None else queries[missing]
            computed = self.predictor.encoders[name](self.images, rows[missing], tasks[missing], self.context, queries)
            cached.update(zip((keys[index] for index in missing), computed, strict=True))
        return np.stack([cached[key] for key in keys])
