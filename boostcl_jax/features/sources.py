"""Feature sources: which backbone pass a head reads.

A source names a stage, whose encoder it uses, and says which task's prompt or expert it applies to each image. A head
may read several, side by side. Sources that come to the same pass of an image share it.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from jaxtyping import Int

from boostcl_jax.adapters.experts import MEAN


class FeatureSource(Protocol):
    """One pass of a stage's encoder.

    Attributes:
        drifts: Whether its features change with each task even if the stage's do not, so that none may be cached.
    """

    drifts: ClassVar[bool] = False

    @property
    def stage(self) -> str:
        """The name of the stage whose encoder it runs."""
        ...

    def tasks(self, own: Int[np.ndarray, " n"], owners: Int[np.ndarray, " classes"]) -> Int[np.ndarray, " n"]:
        """Returns the task that each image goes under.

        Args:
            own: Each image's task: the true one while learning, and the policy's pick while predicting.
            owners: The task that brought each class so far.
        """
        ...


@dataclass(frozen=True)
class OwnTask(FeatureSource):
    """Each image under its own task. This is what a stage's own head reads."""

    stage: str = "main"

    def tasks(self, own: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return own


@dataclass(frozen=True)
class FixedTask(FeatureSource):
    """Every image under one task, so that no policy has to pick. Until that task comes, the newest stands in."""

    stage: str = "main"
    task: int = 0

    def tasks(self, own: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return np.full_like(own, min(self.task, owners.max()))


@dataclass(frozen=True)
class MeanExpert(FeatureSource):
    """Every image under the mean of a stage's `Experts`. The mean of one expert is that expert, and shares its pass."""

    drifts: ClassVar[bool] = True
    stage: str = "main"

    def tasks(self, own: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return np.full_like(own, MEAN if owners.any() else 0)


@dataclass(frozen=True)
class EveryTask:
    """Stands for one `FixedTask` for each task so far. A head that reads it gets wider features with every task."""

    stage: str = "main"
