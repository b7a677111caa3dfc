"""Gives a model of an earlier release what its heads need to tell images of no known class."""

import functools
from dataclasses import replace

from boostcl_jax.learning import learner
from boostcl_jax.model import Model
from boostcl_jax.storage.arrays import Arrays
from boostcl_jax.storage.store import Store


def doubts_nothing(store: Store, state: Arrays) -> bool:
    """Returns whether the store's state lacks that, and the store has the sums to make it from."""
    lacking = any(name.endswith(".familiarity.sketch") and not array.size for name, array in state.items())
    return lacking and not store.is_export()


def acquaint(store: Store, model: Model) -> Model:
    """Returns the store's model with it. Its labels stay, and nothing is written."""
    ledger = functools.partial(store.ledger, len(model.record.lessons))
    return replace(model, state=learner.acquaint(model.method, model.state, ledger))
