"""What a method is made of: stages, which learn, and a policy, which asks them about an image.

A pass is one run of an encoder over an image, under the prompt or expert of one task.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.features.sources import EveryTask, FeatureSource, FixedTask, OwnTask
from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.drift import DriftingDiscriminant
from boostcl_jax.heads.protocol import AdditiveHead, FollowingHead, Head
from boostcl_jax.learning import policies
from boostcl_jax.training.stage import Training


@dataclass(frozen=True)
class Stage:
    """An encoder, and the head that reads its features.

    Attributes:
        encoder: The backbone under its adapter.
        head: Learns each task's features once the adapter is trained.
        training: How the adapter is trained, and the head too if it is a `TrainedHead`. None trains nothing.
        drifts: Whether later tasks change the features of earlier images, so that none may be cached. A
            `FollowingHead` is then shown how they changed, and a `Discriminant` is wrapped to be one.
        withheld: The share of images that is kept out of learning, to see how sure the head is of unseen ones.
        sources: The passes that the head reads, side by side, if not each image's under its own task.
        max_drift: A task of c equal classes may move the features that the head follows by about sqrt(c) times this
            many within-class deviations. The adapter keeps a share of any larger change. None sets no limit.
    """

    encoder: Encoder
    head: Head
    training: Training | None = None
    drifts: bool = False
    withheld: float = 0.0
    _: KW_ONLY
    sources: Sequence[FeatureSource | EveryTask] = ()
    max_drift: float | None = None

    def __post_init__(self) -> None:
        if self.max_drift is not None and not self.max_drift >= 0:
            raise UserError(f"max_drift is {self.max_drift}; it must be 0 or more.")
        if self.drifts and self.training and not self.sources and isinstance(self.head, Discriminant):
            object.__setattr__(self, "head", DriftingDiscriminant(self.head))

    @property
    def follows(self) -> bool:
        """Whether its features drift, and its head follows them."""
        return self.drifts and isinstance(self.head, FollowingHead) and not self.sources


@dataclass(frozen=True)
class Readout:
    """A head with no encoder of its own, which reads other stages' features.

    Attributes:
        sources: The passes that it reads. Their features are put side by side.
        head: Learns those features, after all stages have been trained.
    """

    sources: Sequence[FeatureSource | EveryTask]
    head: Head
    training: ClassVar[None] = None
    withheld: ClassVar[float] = 0.0


@dataclass(frozen=True)
class Method:
    """A class-incremental method. It holds settings only; `learner.State` holds what it learns.

    Attributes:
        main: The stage that answers.
        first: Names a class, and so a task, before the main stage runs.
        query: Gives the main stage's adapter a query for each image.
        policy: Decides which passes an image gets, and makes their scores into an answer.
        seed: Seeds the training.
        readouts: Any further heads, by name, for the policy to ask.
        ensemble: The names of those whose scores the policy averages with the main stage's.
        rounded_sums: Whether a stored model has summed features in bfloat16, and so must go on in it.
    """

    main: Stage
    first: Stage | Readout | None = None
    query: Encoder | None = None
    policy: policies.Policy = policies.direct
    seed: int = 0
    _: KW_ONLY
    readouts: Mapping[str, Readout] = field(default_factory=dict)
    ensemble: Sequence[str] = ()
    rounded_sums: bool = False

    @property
    def stages(self) -> dict[str, Stage | Readout]:
        """All that has a head, by name and in the order of learning: readouts come last."""
        named: dict[str, Stage | Readout | None] = {"first": self.first, "main": self.main, **self.readouts}
        present = [(name, stage) for name, stage in named.items() if stage]
        return dict(sorted(present, key=lambda entry: isinstance(entry[1], Readout)))

    @property
    def encoders(self) -> dict[str, Encoder]:
        """Each stage's encoder by the stage's name, and the query encoder as "query"."""
        own = {name: stage.encoder for name, stage in self.stages.items() if isinstance(stage, Stage)}
        return own | ({"query": self.query} if self.query else {})

    @property
    def additive(self) -> bool:
        """Whether all that it learns is plain sums over the images, so that a model can be corrected exactly."""
        return isinstance(self.main.head, AdditiveHead) and not self.main.training and len(self.stages) == 1

    def for_learning(self) -> "Method":
        """Returns the method as it learns and forgets. An additive one does neither in bfloat16.

        To forget an image is to subtract its features, so they must come out the same on any machine. Rounding to
        bfloat16 enlarges a float's last bit a thousandfold, and what then stays behind can swamp the other images.
        With nine tenths of them forgotten, another machine's bfloat16 changed 3% of the labels.
        """
        if not self.additive or self.rounded_sums:
            return self
        return replace(self, main=replace(self.main, encoder=self.main.encoder.repeatable()))

    def sources(self, name: str, tasks: int = 1) -> Sequence[FeatureSource]:
        """Returns the passes that a head reads once there are this many tasks, or that the query encoder makes."""
        stage, passes = self.stages.get(name), list[FeatureSource]()
        for source in stage.sources if stage else ():
            if isinstance(source, EveryTask):
                passes += [FixedTask(source.stage, task) for task in range(tasks)]
            else:
                passes.append(source)
        return passes or [OwnTask(name)]

    def dim(self, name: str, tasks: int = 1) -> int:
        """Returns the width of the features that a head reads once there are this many tasks."""
        return sum(self.encoders[source.stage].dim for source in self.sources(name, tasks))
