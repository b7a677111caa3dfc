"""`info`: describe a stored model. It needs neither its backbone nor its method's package."""

import os
from collections import defaultdict
from typing import Any

from boostcl_jax.storage import export as exports
from boostcl_jax.storage.arrays import Arrays
from boostcl_jax.storage.generation import Generation
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store


def info(model: str | os.PathLike[str], *, files: bool = False) -> dict[str, Any]:
    """Describes a model or an export, and checks all that it stores, Gram matrices included.

    Args:
        model: Its folder.
        files: Whether to list its images instead, from which `learn` can build another model.

    Returns:
        What `boostcl info --json` prints: `classes` in the order learned, `tasks`, `history`, `config` and more.
        `arithmetic` is what it learned in, and `remains` counts the images of forgotten classes whose scatter stays.

        With `files`, it has the `files`, each with `path` and today's `label`, and the number of `unlisted` images:
        those that came from memory, from `train`, or before format 4.

    Raises:
        DamagedModel: A file is missing, or is not as it was written.
    """
    store = Store(model)
    if files:
        return store.consistently(lambda: _list_files(store.latest()))

    def read() -> tuple[Record, Arrays]:
        record, state = exports.read(store)
        if not store.is_export():
            store.latest().check()
        return record, state

    record, state = store.consistently(read)
    added = defaultdict(list)
    for name, step in zip(record.classes, record.introduced, strict=True):
        added[step].append(name)
    revision = record.revisions.get("main")
    return {
        "kind": "export" if store.is_export() else "model",
        "format_version": record.format_version,
        "method": record.config["method"],
        "package": record.package,
        "backbone": {**record.config["backbone"], "sha256": record.backbones["main"], "revision": revision},
        "classes": record.classes,
        "tasks": record.tasks,
        "history": [
            {"command": one.command, "images": one.images, "new_classes": one.new_classes, "classes": added[step]}
            for step, one in enumerate(record.lessons)
        ],
        "arithmetic": record.arithmetic,
        "remains": record.remains,
        "state_bytes": sum(array.nbytes for array in state.values()),
        "config": record.config,
    }


def _list_files(generation: Generation) -> dict[str, Any]:
    record, seen = generation.record, generation.seen()
    listed = sorted((name, path) for (_, name), path in generation.files().items())
    # Format 1 notes no single images, and `train` does so only for a method that can forget.
    notes_all = {name for _, name in seen} == set(record.classes)
    unnoted = sum(
        one.images for one in record.lessons if one.class_fingerprints or (one.command == "train" and not notes_all)
    )
    return {
        "files": [{"path": path, "label": name} for name, path in listed],
        "unlisted": len(seen) - len(listed) + unnoted,
    }
