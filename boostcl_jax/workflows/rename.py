"""`rename`: give a class another name, or make two classes one. `rollback` undoes it."""

import logging
import os
from dataclasses import replace
from typing import Any

from boostcl_jax.errors import UserError
from boostcl_jax.sources.labelled import class_name
from boostcl_jax.sources.names import near_pairs
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.record import Lesson, Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import older_models, sums
from boostcl_jax.workflows.steps.options import require_class

logger = logging.getLogger(__name__)


def rename(
    model: str | os.PathLike[str], old: str, new: str, *, join: bool = False, backbone: str | None = None
) -> dict[str, Any]:
    """Gives a class another name, in a model of any method. With `join`, makes two classes one.

    Args:
        model: The model's folder.
        old: The class's name now.
        new: Its name from now on.
        join: Whether `new` is a class already, which then takes over all images of `old`. The model is then the one
            that learned them under `new` all along. It needs a method of plain sums, such as "lda". Classes that
            share images are refused, because those would count twice.
        backbone: Where the backbone's weights are, if they have moved. They are read for `join`, and for a
            model of an earlier release.

    Returns:
        The `classes` now.
    """
    store, new = Store(model), class_name(new)
    store.record()  # refuses what is no model, before the lock would make it a folder
    with store.writing():
        record = store.record()
        old = require_class(old, record)
        if not new.strip() or new == old:
            raise UserError(f"Give {old!r} a new name, which cannot be blank.")
        if join:
            return {"classes": _join_classes(store, old, require_class(new, record), backbone).classes}
        if new in record.classes:
            raise UserError(f"There is a class {new!r} already. To make the two one, add --join.")
        if near := near_pairs([new], set(record.classes) - {old}):
            logger.warning(
                "%r differs from the class %r only by case or spaces. `rename --join` makes them one.", *near[0]
            )
        before = store.latest()
        classes = [new if name == old else name for name in record.classes]
        seen = Seen({(digest, new if name == old else name): n for (digest, name), n in before.seen().items()})
        state = older_models.acquaint_arrays(store, before.state(), backbone)
        store.commit_same_sums(replace(record, classes=classes).after(Lesson("rename", 0, 0, ""), classes), state, seen)
    return {"classes": classes}


def _join_classes(store: Store, old: str, new: str, backbone: str | None) -> Record:
    contents = sums.read(store, sums.load_additive(store, "join classes", backbone))
    both = sum(name == old and (digest, new) in contents.seen for digest, name in contents.seen)
    if both:
        raise UserError(
            f"{both} images were learned as both {old!r} and {new!r}, and would count twice. First take them out of "
            f"one: `boostcl forget` with a class folder or a table that has them as {old!r}."
        )
    return sums.commit(store, contents.rename({old: new}), "rename", images=0)
