"""The config with which `learn` makes a model or goes on with one."""

import logging
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from boostcl_jax import config, defaults, methods
from boostcl_jax.defaults import LEARN, LEARN_METHOD, LEARN_ONE_VIEW, OWN_IMAGES
from boostcl_jax.errors import UserError
from boostcl_jax.model import settings_of
from boostcl_jax.storage.record import Record

logger = logging.getLogger(__name__)

_RIDGE_KEYS = {key for key in defaults.KEYS if key.startswith("head.")} - {"head.width", *defaults.OPERATIONAL}


def resolve_settings(record: Record | None, method: str | None, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns the config of a new model, or that of a stored one with the changes that it may take."""
    if "method" in overrides:
        raise UserError(f"Name the method with --method {overrides['method']}.")
    if unused := [key for key in overrides if key in defaults.TRAIN_ONLY]:
        raise UserError(f"{unused[0]} is for `train`. `learn` takes all of the images that it is given, as one task.")
    if overrides.get("routing.filter") == "test":
        raise UserError("routing.filter=test is a protocol for benchmarks. A model in use takes off or train.")
    if record is None:
        ignored = sorted(_RIDGE_KEYS.intersection(overrides))
        if ignored and not method:
            logger.warning("%s has no effect on %s, the default method. Add --method ridge.", ignored[0], LEARN_METHOD)
        settings = config.updated(config.defaults(method or LEARN_METHOD), LEARN | OWN_IMAGES)
        if methods.recipe(settings.method).fixed.get("head.views") == 1:
            config.updated(settings, LEARN_ONE_VIEW)
        return config.resolved(settings, overrides)

    stored, settings = settings_of(record), settings_of(record)
    if method not in (None, stored.method):
        raise UserError(
            f"The model's method is {stored.method}, and cannot become {method}. Start a new model for that."
        )
    if not any(lesson.command == "learn" for lesson in record.lessons):
        config.updated(settings, LEARN)
    settings = config.resolved(settings, overrides)
    if settings.backbone.dtype == "auto":  # a model keeps what "auto" came to when it was made
        settings.backbone.dtype = stored.backbone.dtype
    if changed := config.differences(stored, settings, ignore=defaults.ADJUSTABLE):
        raise UserError(f"These settings are fixed once a model has learned: {'; '.join(changed)}.")
    return settings
