"""Builds the parts of a recipe from a config. This is the only place where a part meets one."""

import functools
from dataclasses import replace

from ml_collections import ConfigDict

from boostcl_jax.adapters.changes import Bottlenecks, Change, DeepTokens, LowRank, ScaleShift
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.base import Adapter
from boostcl_jax.criteria import Criterion, CrossEntropy
from boostcl_jax.data.distortions import distorted
from boostcl_jax.data.transforms import Transform, augmentation
from boostcl_jax.encoder import Encoder
from boostcl_jax.heads.linear import Linear
from boostcl_jax.heads.replay import Replay
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.hosts import Hosts
from boostcl_jax.objective import Distillation
from boostcl_jax.optimiser import Optimiser
from boostcl_jax.policies import Routed
from boostcl_jax.training import Training
from boostcl_jax.vit.backbone import load_backbone

LOCAL_CROP = 96 / 224  # DINO's


class Parts:
    def __init__(self, config: ConfigDict, hosts: Hosts) -> None:
        self.config, self.hosts = config, hosts
        self._load = functools.cache(load_backbone)  # two stages often share a backbone

    def encoder(self, adapter: Adapter) -> Encoder:
        return Encoder(self._load(**self.config.backbone), adapter, self.config.data.crop)

    def first_encoder(self, **changes: int) -> Encoder:
        """The frozen backbone of a first stage: the main one, but for what `first_backbone` sets."""
        own = {key: value for key, value in self.config.first_backbone.items() if value is not None}
        return Encoder(self._load(**self.config.backbone.to_dict() | own | changes), Frozen(), self.config.data.crop)

    def change(self) -> Change:
        adapter = self.config.adapter
        changes: dict[str, Change] = {
            "bottleneck": Bottlenecks(adapter.width),
            "ssf": ScaleShift(adapter.noise),
            "vpt": DeepTokens(adapter.tokens, self.config.prompt.wide_start),
            "lora": LowRank(adapter.rank),
        }
        return changes[adapter.kind]

    def ridge(self) -> Ridge:
        return Ridge(**self.config.head, seed=self.config.seed, hosts=self.hosts)

    def linear(self, replay: Replay | None = None, with_trunk: bool = False) -> Linear:
        return Linear(replay, with_trunk, self.config.seed, self.hosts)

    def routed(self) -> Routed:
        return Routed(self.config.routing.steps, filtered=self.config.routing.filter != "off")

    def training(self, criterion: Criterion) -> Training:
        train = self.config.train
        optimiser = Optimiser(
            train.learning_rate, train.head_learning_rate, train.schedule, train.clip, train.optimizer,
            train.weight_decay, train.final_weight_decay, train.warmup, train.drop,
        )  # fmt: skip
        return Training(criterion, train.epochs, train.batch_size, optimiser, self._augmentation, train.micro_batch)

    def first_stage_training(self) -> Training:
        """Of HiDe's task-identity model, with self-distillation if that has a weight."""
        first, distill = self.config.first_stage, self.config.distill
        optimiser = Optimiser(0.0, first.learning_rate, "constant", self.config.train.clip)
        training = replace(self.training(CrossEntropy()), optimiser=optimiser)
        training = replace(training, epochs=min(training.epochs, first.max_epochs))
        if not distill.weight:
            return training
        backbone = self.first_encoder().backbone
        patch = backbone.vit.architecture.patch
        local = self.first_encoder(image_size=patch * max(round(LOCAL_CROP * backbone.image_size / patch), 1))
        return replace(training, distillation=(Distillation(**distill), local.backbone))

    def _augmentation(self, size: int) -> Transform:
        data = self.config.data
        view = augmentation(size, min_area=data.min_area, flip=data.flip, brightness=data.brightness, crop=data.crop)
        return distorted(view, blur=0.1, solarise=0.2) if data.distort else view
