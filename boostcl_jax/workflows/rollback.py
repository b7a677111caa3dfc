"""`rollback`: undo the last change to a stored model."""

import os
from typing import Any

from boostcl_jax.storage.store import Store


def rollback(model: str | os.PathLike[str]) -> dict[str, Any]:
    """Undoes the last change to a model, and only that one. Learning can go on from there.

    Args:
        model: Its folder.

    Returns:
        The `command` that was undone and its number of `images`, the classes that are `removed` and `restored` by
        that, and the `classes` now.
    """
    before, after = Store(model).rollback()
    then, now = set(before.classes), set(after.classes)
    return {
        "command": before.lessons[-1].command,
        "images": before.lessons[-1].images,
        "removed": [name for name in before.classes if name not in now],
        "restored": [name for name in after.classes if name not in then],
        "classes": after.classes,
    }
