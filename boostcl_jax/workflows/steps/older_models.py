"""Gives a model of an earlier release what its heads need to tell images of no known class."""

import functools
import logging
from dataclasses import replace

from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.learning import learner
from boostcl_jax.model import Model, load
from boostcl_jax.storage.arrays import Arrays, flatten
from boostcl_jax.storage.store import Store

logger = logging.getLogger(__name__)


def doubts_nothing(store: Store, state: Arrays) -> bool:
    """Returns whether the store's state lacks that, and the store has the sums to make it from."""
    lacking = any(name.endswith(".familiarity.sketch") and not array.size for name, array in state.items())
    return lacking and not store.is_export()


def acquaint(store: Store, model: Model) -> Model:
    """Returns the store's model with it. Its labels stay, and nothing is written."""
    ledger = functools.partial(store.ledger, len(model.record.lessons))
    return replace(model, state=learner.acquaint(model.method, model.state, ledger))


def acquaint_arrays(store: Store, state: Arrays, backbone: str | None, first_backbone: str | None = None) -> Arrays:
    """Returns the store's state with it, for a command that does its own work without the backbone or the method."""
    if not doubts_nothing(store, state):
        return state
    try:
        return flatten(acquaint(store, load(store.path, backbone, first_backbone, dtype="float32")).state)
    except DamagedModel:
        raise
    except UserError as error:
        logger.warning("The result cannot yet tell images of no known class, as the model did not open: %s", error)
        return state
