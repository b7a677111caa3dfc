"""Every method of ours, as a short recipe over the shared parts. docs/citations.bib has the papers in full."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from boostcl_jax import defaults
from boostcl_jax.adapters.averaged import Averaged
from boostcl_jax.adapters.coda import WeightedComponents
from boostcl_jax.adapters.experts import UNTRAINED, Experts, SeparateExperts
from boostcl_jax.adapters.fine_tuned import FineTuned
from boostcl_jax.adapters.first_task import FirstTask
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.pools import DualPrompts, TokenPool
from boostcl_jax.adapters.protocol import Adapter
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.errors import UserError
from boostcl_jax.features.sources import EveryTask, FixedTask, MeanExpert
from boostcl_jax.heads.centroids import Centroids
from boostcl_jax.heads.drift import DriftingDiscriminant
from boostcl_jax.heads.prototypes import Prototypes
from boostcl_jax.heads.replay import ClusterReplay, CovarianceReplay
from boostcl_jax.heads.subspaces import SubspacePrototypes
from boostcl_jax.learning import policies
from boostcl_jax.learning.method import Method, Readout, Stage
from boostcl_jax.methods.builder import Parts
from boostcl_jax.training import criteria

BOOST = "+boost"
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Recipe(NamedTuple):
    """A method, as a config names it.

    Attributes:
        build: Puts the method together from `Parts`.
        fixed: Config values that are part of the method's definition, by dotted key. Overrides cannot change them.
        all_at_once: Whether a benchmark gives it every task's images together, as an upper bound.
        parent: The name of a method whose keys, defaults and published settings it starts from.
        keys: Config keys of its own, such as "mine.power". Each has a default value, or a `config.Key` with limits.
        defaults: Where it departs from the defaults of other keys. A user's overrides come after these.
    """

    build: Callable[[Parts], Method]
    fixed: Mapping[str, Any] = _NOTHING
    all_at_once: bool = False
    parent: str | None = None
    keys: Mapping[str, Any] = _NOTHING
    defaults: Mapping[str, Any] = _NOTHING


def boostcl(parts: Parts) -> Method:
    """BoostCL: a prompt for each task, boosted ridge views that vote, and self-improving prompt selection.

    One ridge view on the frozen features picks a prompt. The views classify the image under it, and their answer
    picks the prompt again. From Tran et al., "Boosting Multiple Views for Pretrained-based Continual Learning".
    """
    prompt, head = parts.config.prompt, parts.ridge()
    prompts = TaskPrompts(prompt.length, prompt.blocks, prompt.mix)
    criterion = criteria.Repelled(prompt.contrast, prompt.temperature)
    return Method(
        first=Stage(parts.first_encoder(), replace(head, views=1)),
        main=Stage(parts.encoder(prompts), head, parts.training(criterion)),
        policy=parts.routed(),
    )


def boostcl_plus(parts: Parts) -> Method:
    """Our own: a LoRA expert for each task, and three boosted ridge heads whose scores are averaged.

    One head reads every image through the first expert, and one through the mean of all experts. Together they pick
    a task, through whose expert the third reads it. On validation images the three beat the first by nearly 4 points.
    """
    if any(value is not None for value in parts.config.first_backbone.values()):
        raise UserError("boostcl-plus takes no first_backbone: its first stage is the first task's expert.")
    experts, head = parts.encoder(Experts(parts.peft(), parts.config.seed)), parts.ridge()
    return Method(
        main=Stage(experts, head, parts.training(criteria.FromMeans())),
        first=Readout([FixedTask("main", 0)], head),
        readouts={"shared": Readout([MeanExpert("main")], head)},
        ensemble=("first", "shared"),
        policy=policies.panel,
    )


def ncm(parts: Parts) -> Method:
    """The nearest class mean of the frozen features, by cosine (Janson et al., 2022). Nothing is trained."""
    return Method(Stage(parts.encoder(Frozen()), Prototypes()))


def ridge(parts: Parts) -> Method:
    """Ridge regression on a random projection of the frozen features: RanPAC without its first-task adaptation."""
    return Method(Stage(parts.encoder(Frozen()), parts.ridge()))


def lda(parts: Parts) -> Method:
    """Our own: a linear discriminant on the frozen features of several depths, whose state is plain sums.

    The order of the images cannot matter, and a model can forget images or merge with another exactly.
    """
    encoder = parts.encoder(Frozen(), parts.taps(parts.config.lda.tap_width))
    return Method(Stage(encoder, parts.discriminant(encoder, parts.config.lda.shrinkage)))


def one_pass(parts: Parts) -> Method:
    """Our own: the running average of a LoRA that every task trains, and `lda`'s head, which follows its drift.

    On validation images of CIFAR-100, the old sums score 72.9 as they were, 81.6 when carried through the drift, and
    82.5 when recomputed from the old images.
    """
    own = parts.config.one_pass
    encoder = parts.encoder(Averaged(parts.peft(), parts.config.seed), parts.taps(own.tap_width))
    # Photographs do better when the last class token weighs as much as 16 earlier taps, and digits with the usual 4.
    head = DriftingDiscriminant(parts.discriminant(encoder, own.shrinkage), other_weights=(16,))
    return Method(Stage(encoder, head, parts.training(criteria.FromMeans()), drifts=True, max_drift=own.max_drift))


def adam(parts: Parts) -> Method:
    """ADaM (Zhou et al., 2023): class means of the frozen features beside those of a backbone adapted to task one."""
    encoder = replace(parts.encoder(FirstTask(parts.peft(), parts.config.seed)), with_frozen=True)
    return Method(Stage(encoder, Prototypes(), parts.training(criteria.CosineCrossEntropy())))


def ranpac(parts: Parts) -> Method:
    """RanPAC (McDonnell et al., 2023): adapt to the first task, then ridge regression on a random projection."""
    encoder = parts.encoder(FirstTask(parts.peft(), parts.config.seed))
    return Method(Stage(encoder, parts.ridge(), parts.training(criteria.CosineCrossEntropy())))


def layup(parts: Parts) -> Method:
    """LayUP (Ahrens et al., 2024): adapt to the first task, then ridge regression on the last blocks' class tokens."""
    encoder = parts.encoder(FirstTask(parts.peft(), parts.config.seed), parts.raw_taps(parts.config.layup.blocks))
    head = parts.cross_validated_ridge(unread=encoder.backbone.dim)  # the normed class token serves training alone
    return Method(Stage(encoder, head, parts.training(criteria.CosineCrossEntropy(scale=30.0))))


def anacp(parts: Parts) -> Method:
    """AnaCP (Momeni et al., 2025): adapt to the first task, regress onto separated class means, and classify that."""
    encoder = parts.encoder(FirstTask(parts.peft(), parts.config.seed))
    head = parts.contrastive_projection(parts.config.anacp.samples)
    return Method(Stage(encoder, head, parts.training(criteria.CrossEntropy())))


def ease(parts: Parts) -> Method:
    """EASE (Zhou et al., 2024): an adapter for each task, all run on every image, and class means under each."""
    encoder = parts.encoder(SeparateExperts(parts.peft(), parts.config.seed))
    head = SubspacePrototypes(**parts.config.ease)
    frozen = [FixedTask("main", UNTRAINED)] if head.frozen else []
    return Method(Stage(encoder, head, parts.training(criteria.CosineCrossEntropy()), sources=[*frozen, EveryTask()]))


def slca(parts: Parts) -> Method:
    """SLCA (Zhang et al., 2023): fine-tune slowly, then align the classifier on features drawn from class Gaussians."""
    replay = parts.config.replay
    head = parts.linear(CovarianceReplay(replay.epochs, replay.samples, replay.learning_rate, replay.temperature))
    return Method(Stage(parts.encoder(FineTuned()), head, parts.training(criteria.CrossEntropy()), drifts=True))


def joint(parts: Parts) -> Method:
    """Plain fine-tuning with a linear head. Given all tasks at once, it is the field's upper bound."""
    training = parts.training(criteria.CrossEntropy())
    return Method(Stage(parts.encoder(FineTuned()), parts.linear(), training, drifts=True))


def l2p(parts: Parts) -> Method:
    """L2P (Wang et al., 2022): each image picks prompt tokens from a shared pool, by its frozen features."""
    keys = ("pool", "length", "top", "pull", "by_task", "read_tokens", "wide_start")
    return _build_with_query(parts, lambda dim: TokenPool(dim, **{key: parts.config.prompt[key] for key in keys}))


def dualprompt(parts: Parts) -> Method:
    """DualPrompt (Wang et al., 2022): a prefix that all tasks share, and then that of the task with the nearest key."""
    prompt = parts.config.prompt
    return _build_with_query(
        parts, lambda dim: DualPrompts(dim, prompt.shared_length, prompt.length, prompt.blocks, prompt.pull)
    )


def coda(parts: Parts) -> Method:
    """CODA-Prompt (Smith et al., 2023): an image's prefix is a sum of components, weighted by its frozen features."""
    prompt = parts.config.prompt
    return _build_with_query(
        parts, lambda dim: WeightedComponents(dim, prompt.components, prompt.length, prompt.blocks)
    )


def _build_with_query(parts: Parts, adapter: Callable[[int], Adapter]) -> Method:
    """A linear head over an adapter that gets each image's frozen features. `adapter` takes their width."""
    query, training = parts.first_encoder(), parts.training(criteria.CrossEntropy())
    return Method(Stage(parts.encoder(adapter(query.dim)), parts.linear(), training, drifts=True), query=query)


def sprompt(parts: Parts) -> Method:
    """S-Prompt++ (Wang et al., 2022): a prefix for each task, picked by the nearest k-means centroid of a task."""
    prompts = TaskPrompts(parts.config.prompt.length, parts.config.prompt.blocks, mix=0.0)
    return Method(
        first=Stage(parts.first_encoder(), Centroids(parts.config.routing.centroids, by_task=True)),
        main=Stage(parts.encoder(prompts), parts.linear(), parts.training(criteria.CrossEntropy())),
        policy=parts.routed(),
    )


def hide(parts: Parts) -> Method:
    """HiDe-Prompt (Wang et al., 2023): an MLP names the task, whose prefix feeds a linear head. Both use replay.

    With `distill.weight` and `routing.filter` it is the method of "Revisiting Prompt-Based Methods in Class
    Incremental Learning", whose first stage is self-distilled and may answer alone.
    """
    prompt, replay, first, policy = parts.config.prompt, parts.config.replay, parts.config.first_stage, parts.routed()
    aligned = ClusterReplay(replay.epochs, replay.samples, replay.learning_rate, replay.clusters)
    identity = parts.linear(
        replace(aligned, samples=first.replay_samples, rate=first.replay_learning_rate), with_trunk=True
    )
    withheld = first.withheld if parts.config.routing.filter == "train" else 0.0
    prompts = TaskPrompts(prompt.length, prompt.blocks, prompt.mix, keep_mixed=True)
    criterion = criteria.Spread(prompt.contrast, prompt.temperature, replay.clusters, prompt.group)
    return Method(
        first=Stage(parts.first_encoder(), identity, parts.first_stage_training(), withheld=withheld),
        main=Stage(parts.encoder(prompts), parts.linear(aligned), parts.training(criterion)),
        policy=policy,
    )


def cpp(parts: Parts) -> Method:
    """CPP (Li et al., 2024): contrastive prompts. An image tries the prompts of the tasks of its nearest centroids."""
    prompt, routing = parts.config.prompt, parts.config.routing
    tokens = TaskPrompts(prompt.length, prompt.blocks, mix=0.0, as_tokens=True)
    old_rows = parts.config.train.batch_size  # far more of them than images make a task's features collapse
    criterion = criteria.PrototypeContrast(prompt.temperature, routing.centroids, prompt.mlp_width, old_rows)
    return Method(
        first=Stage(parts.first_encoder(), Centroids(routing.centroids, nearest=routing.candidates)),
        main=Stage(parts.encoder(tokens), Centroids(routing.centroids), parts.training(criterion)),
        policy=policies.candidates,
    )


def _add_boosting(name: str, plain: Recipe) -> Recipe:
    """The BoostCL paper's X++: the same method, with the boosted head in place of its own."""

    def build(parts: Parts) -> Method:
        method = plain.build(parts)
        return replace(method, main=replace(method.main, head=parts.ridge()))

    fixed = {key: value for key, value in plain.fixed.items() if key != "head.views"}
    narrower = defaults.BOOSTED if "head.width" in plain.defaults else {}
    return Recipe(build, fixed, parent=name, defaults=narrower)


_ONE_VIEW, _ONE_STEP = {"head.views": 1}, {"routing.steps": 1}
_BASELINES = {
    "ncm": Recipe(ncm),
    "ridge": Recipe(ridge, _ONE_VIEW),
    "adam": Recipe(adam, defaults=defaults.ADAM),
    "ranpac": Recipe(ranpac, _ONE_VIEW, defaults=defaults.RANPAC),
    "slca": Recipe(slca, defaults=defaults.SLCA),
    "l2p": Recipe(l2p, defaults=defaults.L2P),
    "dualprompt": Recipe(dualprompt, defaults=defaults.DUALPROMPT),
    "coda": Recipe(coda, defaults=defaults.CODA),
    "sprompt": Recipe(sprompt, _ONE_STEP, defaults=defaults.SPROMPT),
    "hide": Recipe(hide, _ONE_STEP),
    "hide-sdl": Recipe(hide, _ONE_STEP, parent="hide", defaults=defaults.HIDE_SDL),
    "cpp": Recipe(cpp, defaults=defaults.CPP),
}
RECIPES: dict[str, Recipe] = {
    "boostcl": Recipe(boostcl),
    "boostcl-m": Recipe(boostcl, _ONE_STEP, parent="boostcl"),
    "boostcl-s": Recipe(boostcl, _ONE_STEP | _ONE_VIEW, parent="boostcl"),
    "boostcl-plus": Recipe(boostcl_plus, defaults=defaults.PLUS | defaults.OWN_TRAINING),
    "lda": Recipe(lda, keys=defaults.LDA_KEYS, defaults=defaults.LDA),
    "one-pass": Recipe(one_pass, keys=defaults.ONE_PASS_KEYS, defaults=defaults.ONE_PASS | defaults.OWN_TRAINING),
    "joint": Recipe(joint, all_at_once=True, defaults=defaults.JOINT),
    "layup": Recipe(layup, _ONE_VIEW | {"head.width": 0}, keys=defaults.LAYUP_KEYS, defaults=defaults.LAYUP),
    "anacp": Recipe(anacp, keys=defaults.ANACP_KEYS, defaults=defaults.ANACP),
    "ease": Recipe(ease, keys=defaults.EASE_KEYS, defaults=defaults.EASE),
    **_BASELINES,
    **{name + BOOST: _add_boosting(name, plain) for name, plain in _BASELINES.items()},
}
"""The methods by name. A script or a notebook may enter its own here; a package uses an entry point."""

BUILT_IN = frozenset(RECIPES)
