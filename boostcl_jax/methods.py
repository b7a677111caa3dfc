"""Every method, as a short recipe over the shared parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from boostcl_jax import criteria, policies
from boostcl_jax.adapters.coda import WeightedComponents
from boostcl_jax.adapters.experts import MEAN, Experts
from boostcl_jax.adapters.fine_tuned import FineTuned
from boostcl_jax.adapters.first_task import FirstTask
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.pools import DualPrompts, TokenPool
from boostcl_jax.adapters.task_prompts import TaskPrompts
from boostcl_jax.base import Adapter
from boostcl_jax.errors import UserError
from boostcl_jax.heads.centroids import Centroids
from boostcl_jax.heads.prototypes import Prototypes
from boostcl_jax.heads.replay import ClusterReplay, CovarianceReplay
from boostcl_jax.hosts import ALONE, Hosts
from boostcl_jax.learner import Method, Stage
from boostcl_jax.parts import Parts

BOOST = "+boost"


def boostcl(parts: Parts) -> Method:
    prompt, head = parts.config.prompt, parts.ridge()
    prompts = TaskPrompts(prompt.length, prompt.blocks, prompt.mix)
    return Method(
        first=Stage(parts.first_encoder(), replace(head, views=1)),
        main=Stage(
            parts.encoder(prompts), head, parts.training(criteria.Repelled(prompt.contrast, prompt.temperature))
        ),
        policy=parts.routed(),
    )


def boostcl_plus(parts: Parts) -> Method:
    if any(value is not None for value in parts.config.first_backbone.values()):
        raise UserError("boostcl-plus takes no first_backbone: its first stage is the first task's expert.")
    encoder, head = parts.encoder(Experts(parts.change(), parts.config.seed)), parts.ridge()
    return Method(
        main=Stage(encoder, head, parts.training(criteria.FromMeans())),
        first=Stage(encoder, head, under=0),
        shared=Stage(encoder, head, under=MEAN, drifts=True),
        policy=policies.panel,
    )


def ncm(parts: Parts) -> Method:
    return Method(Stage(parts.encoder(Frozen()), Prototypes()))


def ridge(parts: Parts) -> Method:
    return Method(Stage(parts.encoder(Frozen()), parts.ridge()))


def adam(parts: Parts) -> Method:
    encoder = replace(parts.encoder(FirstTask(parts.change(), parts.config.seed)), with_frozen=True)
    return Method(Stage(encoder, Prototypes(), parts.training(criteria.CosineCrossEntropy())))


def ranpac(parts: Parts) -> Method:
    encoder = parts.encoder(FirstTask(parts.change(), parts.config.seed))
    return Method(Stage(encoder, parts.ridge(), parts.training(criteria.CosineCrossEntropy())))


def slca(parts: Parts) -> Method:
    replay = parts.config.replay
    head = parts.linear(CovarianceReplay(replay.epochs, replay.samples, replay.learning_rate, replay.temperature))
    return Method(Stage(parts.encoder(FineTuned()), head, parts.training(criteria.CrossEntropy()), drifts=True))


def joint(parts: Parts) -> Method:
    return Method(
        Stage(parts.encoder(FineTuned()), parts.linear(), parts.training(criteria.CrossEntropy()), drifts=True)
    )


def l2p(parts: Parts) -> Method:
    keys = ("pool", "length", "top", "pull", "by_task", "read_tokens", "wide_start")
    return _queried(parts, lambda dim: TokenPool(dim, **{key: parts.config.prompt[key] for key in keys}))


def dualprompt(parts: Parts) -> Method:
    prompt = parts.config.prompt
    return _queried(
        parts, lambda dim: DualPrompts(dim, prompt.shared_length, prompt.length, prompt.blocks, prompt.pull)
    )


def coda(parts: Parts) -> Method:
    prompt = parts.config.prompt
    return _queried(parts, lambda dim: WeightedComponents(dim, prompt.components, prompt.length, prompt.blocks))


def _queried(parts: Parts, adapter: Callable[[int], Adapter]) -> Method:
    query = parts.first_encoder()
    main = Stage(
        parts.encoder(adapter(query.dim)), parts.linear(), parts.training(criteria.CrossEntropy()), drifts=True
    )
    return Method(main, query=query)


def sprompt(parts: Parts) -> Method:
    prompts = TaskPrompts(parts.config.prompt.length, parts.config.prompt.blocks, mix=0.0)
    return Method(
        first=Stage(parts.first_encoder(), Centroids(parts.config.routing.centroids, by_task=True)),
        main=Stage(parts.encoder(prompts), parts.linear(), parts.training(criteria.CrossEntropy())),
        policy=parts.routed(),
    )


def hide(parts: Parts) -> Method:
    prompt, replay, first, policy = parts.config.prompt, parts.config.replay, parts.config.first_stage, parts.routed()
    aligned = ClusterReplay(replay.epochs, replay.samples, replay.learning_rate, replay.clusters)
    identity = parts.linear(
        replace(aligned, samples=first.replay_samples, rate=first.replay_learning_rate), with_trunk=True
    )
    withheld = first.withheld if parts.config.routing.filter == "train" else 0.0
    prompts = TaskPrompts(prompt.length, prompt.blocks, prompt.mix, keep_mixed=True)
    criterion = criteria.Spread(prompt.contrast, prompt.temperature, replay.clusters)
    return Method(
        first=Stage(parts.first_encoder(), identity, parts.first_stage_training(), withheld=withheld),
        main=Stage(parts.encoder(prompts), parts.linear(aligned), parts.training(criterion)),
        policy=policy,
    )


def cpp(parts: Parts) -> Method:
    prompt, routing = parts.config.prompt, parts.config.routing
    tokens = TaskPrompts(prompt.length, prompt.blocks, mix=0.0, as_tokens=True)
    old_rows = parts.config.train.batch_size  # far more of them than images make a task's features collapse
    criterion = criteria.PrototypeContrast(prompt.temperature, routing.centroids, prompt.mlp_width, old_rows)
    return Method(
        first=Stage(parts.first_encoder(), Centroids(routing.centroids, nearest=routing.candidates)),
        main=Stage(parts.encoder(tokens), Centroids(routing.centroids), parts.training(criterion)),
        policy=policies.candidates,
    )


class Recipe(NamedTuple):
    build: Callable[[Parts], Method]
    fixed: dict[str, Any] = {}  # noqa: RUF012  # config values that are part of the method's definition
    all_at_once: bool = False  # a benchmark gives it every task's images together


def _boosted(plain: Recipe) -> Recipe:
    """The paper's X++: the same method, with the boosted head in place of its own."""

    def build(parts: Parts) -> Method:
        method = plain.build(parts)
        return replace(method, main=replace(method.main, head=parts.ridge()))

    return plain._replace(build=build, fixed={key: value for key, value in plain.fixed.items() if key != "head.views"})


_ONE_VIEW, _ONE_STEP = {"head.views": 1}, {"routing.steps": 1}
_BASELINES = {
    "ncm": Recipe(ncm),
    "ridge": Recipe(ridge, _ONE_VIEW),
    "adam": Recipe(adam),
    "ranpac": Recipe(ranpac, _ONE_VIEW),
    "slca": Recipe(slca),
    "l2p": Recipe(l2p),
    "dualprompt": Recipe(dualprompt),
    "coda": Recipe(coda),
    "sprompt": Recipe(sprompt, _ONE_STEP),
    "hide": Recipe(hide, _ONE_STEP),
    "hide-sdl": Recipe(hide, _ONE_STEP),
    "cpp": Recipe(cpp),
}
RECIPES = {
    "boostcl": Recipe(boostcl),
    "boostcl-m": Recipe(boostcl, _ONE_STEP),
    "boostcl-s": Recipe(boostcl, _ONE_STEP | _ONE_VIEW),
    "boostcl-plus": Recipe(boostcl_plus),
    "joint": Recipe(joint, all_at_once=True),
    **_BASELINES,
    **{name + BOOST: _boosted(plain) for name, plain in _BASELINES.items()},
}


def recipe(name: str) -> Recipe:
    if name not in RECIPES:
        names = ", ".join(name for name in RECIPES if not name.endswith(BOOST))
        raise UserError(f"There is no method {name!r}. The methods are {names}, and any baseline followed by {BOOST}.")
    return RECIPES[name]


def lineage(name: str) -> list[str]:
    """The methods whose settings `name` inherits, the most general first: hide, hide-sdl, hide-sdl+boost."""
    plain = name.removesuffix(BOOST)
    family = plain.partition("-")[0]
    return list(dict.fromkeys([family if recipe(family).build is recipe(plain).build else plain, plain, name]))


def build(config: ConfigDict, hosts: Hosts = ALONE) -> Method:
    method = replace(recipe(config.method).build(Parts(config, hosts)), seed=config.seed)
    if config.routing.filter != "off" and not isinstance(method.policy, policies.Routed):
        raise UserError(
            f"routing.filter is {config.routing.filter!r}, but {config.method} has no first stage that could answer "
            "alone. The filter works with boostcl, boostcl-m, boostcl-s, hide, hide-sdl and sprompt."
        )
    return method
