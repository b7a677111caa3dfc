"""Builds the parts of a recipe from a config. This is the only place where a part meets one."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from ml_collections import ConfigDict

from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.peft import Bottlenecks, DeepTokens, LinearBranches, LowRank, Peft, ScaleShift
from boostcl_jax.adapters.protocol import Adapter
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.backbones.vit import Tap
from boostcl_jax.errors import UserError
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.heads.contrastive import RIDGE, ContrastiveProjection
from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.heads.linear import Linear
from boostcl_jax.heads.replay import Replay
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.heads.ridge.folds import CrossValidatedRidge
from boostcl_jax.images.distortions import Distorted
from boostcl_jax.images.reading import Reading
from boostcl_jax.images.views import Transform, augmentation
from boostcl_jax.learning.policies import Routed
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.training.criteria import Criterion, CrossEntropy
from boostcl_jax.training.distillation import Distillation
from boostcl_jax.training.stage import Training

LOCAL_CROP = 96 / 224  # DINO's
TAPPED = (9, 5, 11, 7, 3, 10)  # the blocks of 12 to tap; a wide backbone takes only the first few


class Parts:
    """What a recipe is given: the config, and the shared parts as the config describes them.

    Attributes:
        config: The whole config, with the recipe's own keys.
        hosts: This process's place among those that work together.
    """

    def __init__(self, config: ConfigDict, hosts: Hosts) -> None:
        self.config, self.hosts = config, hosts
        self._load = functools.cache(load_backbone)  # two stages often share a backbone
        data = config.data  # what every view of an image has in common, in training and outside it
        self._framing = {"crop": data.crop, "fit": data.fit, "reading": Reading.parse(data.range, data.bands)}

    def encoder(self, adapter: Adapter, taps: Sequence[Tap] = ()) -> Encoder:
        """Returns the backbone under an adapter, read at its last class token and at any further `taps`."""
        backbone = self._load(**self.config.backbone)
        return Encoder(backbone, adapter, taps=tuple(taps), pipeline=self.config.data.pipeline, **self._framing)

    def taps(self, width: int) -> list[Tap]:
        """Returns the patch means of up to six blocks before the last, as many as fit in `width` features.

        The last block is left out, since it otherwise computes only the class token.
        """
        if width < 0:
            raise UserError(f"The taps' width is {width}; it must be 0 or more.")
        backbone = self._load(**self.config.backbone)
        depth = backbone.vit.architecture.depth
        scaled = dict.fromkeys(round(depth * twelfths / 12) for twelfths in TAPPED)
        blocks = [block for block in scaled if 0 < block < depth][: width // backbone.dim]
        return [Tap(block, patches=True) for block in sorted(blocks)]

    def raw_taps(self, blocks: int) -> list[Tap]:
        """Returns the class tokens of this many last blocks, or of all, before any LayerNorm. The last comes first."""
        if blocks < 1:
            raise UserError(f"The number of blocks to read is {blocks}; it must be 1 or more.")
        depth = self._load(**self.config.backbone).vit.architecture.depth
        return [Tap(block, raw=True) for block in range(depth, 0, -1)[:blocks]]

    def first_encoder(self, **changes: int) -> Encoder:
        """Returns the frozen backbone of a first stage: the main one, but for what `first_backbone` sets."""
        own = {key: value for key, value in self.config.first_backbone.items() if value is not None}
        if "name" in own:  # the main backbone's revision is not this one's
            own.setdefault("revision", None)
        backbone = self._load(**self.config.backbone.to_dict() | own | changes)
        return Encoder(backbone, Frozen(), pipeline=self.config.data.pipeline, **self._framing)

    def peft(self) -> Peft:
        """Returns the parameter-efficient change to the backbone that `adapter.kind` names."""
        adapter = self.config.adapter
        changes: dict[str, Peft] = {
            "bottleneck": Bottlenecks(adapter.width),
            "ssf": ScaleShift(adapter.noise),
            "vpt": DeepTokens(adapter.tokens, self.config.prompt.wide_start),
            "lora": LowRank(adapter.rank),
            "linear": LinearBranches(adapter.rank),
        }
        return changes[adapter.kind]

    def ridge(self) -> Ridge:
        """Returns the ridge head of the `head` keys."""
        return Ridge(**self.config.head, seed=self.config.seed, hosts=self.hosts)

    def cross_validated_ridge(self, unread: int = 0) -> CrossValidatedRidge:
        """Returns LayUP's ridge head of the `head` keys, for all but the last `unread` features."""
        return CrossValidatedRidge(**self.config.head, seed=self.config.seed, hosts=self.hosts, unread=unread)

    def contrastive_projection(self, samples: int) -> ContrastiveProjection:
        """Returns AnaCP's head of the `head` keys, whose classifier learns from this many samples of each class."""
        head = self.config.head
        ridge = RIDGE if head.ridge is None else head.ridge
        return ContrastiveProjection(head.views, head.width, ridge, samples, head.kernels, self.config.seed, self.hosts)

    def discriminant(self, encoder: Encoder, shrinkage: float) -> Discriminant:
        """Returns the linear discriminant for an encoder's taps, with `head.width` random features beside them."""
        head, taps = self.config.head, encoder.dim // encoder.backbone.dim
        return Discriminant(head.width, taps, shrinkage, head.kernels, self.config.seed, self.hosts)

    def linear(self, replay: Replay | None = None, with_trunk: bool = False) -> Linear:
        """Returns a linear head that trains with the adapter, optionally behind an MLP and aligned by replay."""
        return Linear(replay, with_trunk, self.config.seed, self.hosts, self.config.train.by_epoch)

    def routed(self) -> Routed:
        """Returns the policy of the `routing` keys, in which a first stage picks each image's prompt."""
        return Routed(self.config.routing.steps, filtered=self.config.routing.filter != "off")

    def training(self, criterion: Criterion) -> Training:
        """Returns training towards a criterion, with the `train` keys and the augmentation of the `data` keys."""
        train = self.config.train
        optimiser = Optimiser(
            train.learning_rate, train.head_learning_rate, train.schedule, train.clip, train.optimizer,
            train.weight_decay, train.final_weight_decay, train.warmup, train.drop, train.epochs * train.by_epoch,
        )  # fmt: skip
        return Training(
            criterion, train.epochs, train.batch_size, optimiser, self._augmentation, train.micro_batch,
            patch_dropout=train.patch_dropout, epoch_share=train.epoch_share,
        )  # fmt: skip

    def first_stage_training(self) -> Training:
        """Returns the training of HiDe's task-identity model, with self-distillation if that has a weight."""
        first, distill = self.config.first_stage, self.config.distill
        optimiser = Optimiser(0.0, first.learning_rate, "constant", self.config.train.clip)
        # Patches are never dropped here: this head is trained on the very features that it will read.
        training = replace(self.training(CrossEntropy()), optimiser=optimiser, patch_dropout=0.0)
        training = replace(training, epochs=min(training.epochs, first.max_epochs))
        if not distill.weight:
            return training
        backbone = self.first_encoder().backbone
        patch = backbone.vit.architecture.patch
        local = self.first_encoder(image_size=patch * max(round(LOCAL_CROP * backbone.image_size / patch), 1))
        return replace(training, distillation=(Distillation(**distill), local.backbone))

    def _augmentation(self, size: int) -> Transform:
        data = self.config.data
        view = augmentation(size, min_area=data.min_area, flip=data.flip, brightness=data.brightness, **self._framing)
        return Distorted(view, blur=0.1, solarise=0.2) if data.distort else view
