"""`merge`: one model from several that learned apart."""

import functools
import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from boostcl_jax import config, defaults
from boostcl_jax.errors import UserError, abridge
from boostcl_jax.model import Model, settings_of
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.sources.labelled import parse_same
from boostcl_jax.sources.names import check_near, near_error
from boostcl_jax.storage import array_files
from boostcl_jax.storage.generation import Files, Seen
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import check_images, sums
from boostcl_jax.workflows.steps.check_images import CheckedImages

logger = logging.getLogger(__name__)

_MAY_DIFFER = (*defaults.ADJUSTABLE, *defaults.TRAIN_ONLY)


def merge(
    out: str | os.PathLike[str],
    *models: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    shared: str | os.PathLike[str] | None = None,
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
    backbone: str | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Makes the model that saw all that these models saw. They must be of plain sums, with equal settings.

    Classes of one name become one. An image that several have learned counts once, which needs its sums apart from
    the rest: they are at hand if one model holds all of another, or if both have changed once since they were copied.
    Otherwise give the images as `shared`. Models in float32 and in bfloat16 merge, and predict as the first does.

    Example:
        ```python
        merge("all", "roses", "tulips")
        ```

    Args:
        out: A new folder, or one of the models, which then takes in the others. `rollback` gives that model back, or
            the first one.
        *models: Two or more models' folders, or a list of them. Only `out` is changed.
        shared: A class folder or a table that holds the images that several models have learned, among any others.
        same: The first model's class for each name in the others that is spelled another way.
        distinct: Whether names that differ only by case, spaces or Unicode form are meant as different classes.
        backbone: Where the backbone's weights are, if they have moved.
        verbose: Whether to show progress bars.

    Returns:
        The number of `images` in all, how many were `shared` and count once, the classes that were `added` to the
        first model's, and all `classes`.
    """
    paths: list[Any] = list(models[0]) if len(models) == 1 and isinstance(models[0], list | tuple) else list(models)
    if len(paths) < 2:
        raise UserError("Name the folder for the result, and then two or more models to merge.")
    target, monitor = Store(out), Monitor(verbose)
    first, *others = sorted(map(Store, paths), key=lambda store: not _is_same_folder(store, target))
    if target.current() and not _is_same_folder(first, target):
        raise UserError(f"{out} holds a model already. Name a new folder, or list it among the models to merge.")
    model = sums.load_additive(first, "merge", backbone)
    for other in others:
        _check_alike(first, model.record, other, other.record())
    arithmetic = sorted({name for store in (first, *others) for name in store.record().arithmetic})
    if len(arithmetic) > 1:
        logger.warning("The models learned in %s, so the result cannot forget exactly.", " and ".join(arithmetic))
    model, images = replace(model, record=replace(model.record, arithmetic=arithmetic)), None
    if shared is not None:
        sums.check_arithmetic(model, arithmetic, "Forget the shared images from one model, where it learned them.")
        found = check_images.list_labelled(shared, None, model.classes, distinct=True)
        images = check_images.check(*found, model.method.encoders.values(), skip_unreadable=True, monitor=monitor)

    merged, renames, repeats = _read_contents(first, model), parse_same(same), 0
    if unused := set(renames).difference(*(other.record().classes for other in others)):
        raise UserError(f"--same names {min(unused)!r}, which is no class of the models after {first.path}.")
    before = merged.seen.total()
    for other in others:
        contents = _read_contents(other, model)
        contents = contents.rename({old: new for old, new in renames.items() if old in contents.classes})
        _check_names(merged, contents, distinct)
        common = merged.seen & contents.seen
        repeats += common.total()
        if common == merged.seen != contents.seen:  # the other model holds all images so far, and more
            merged = contents.reorder(list(dict.fromkeys(merged.classes + contents.classes)))
        elif not common:
            merged = merged.plus(contents)
        elif common != contents.seen:  # else it brings nothing new
            overlap = _sum_common(common, other, [first, *others], model, images, monitor)
            merged = merged.plus(contents.minus(overlap))

    if merged.seen.total() > before or not _is_same_folder(first, target):  # else there is nothing to undo
        files = {key: path for other in others for key, path in _read_files(other).items()}
        _commit(target, first, merged, merged.seen.total() - before, files)
    added = merged.classes[len(model.classes) :]
    return {"images": merged.seen.total(), "shared": repeats, "added": added, "classes": merged.classes}


def _is_same_folder(one: Store, other: Store) -> bool:
    return os.path.realpath(one.path) == os.path.realpath(other.path)


def _check_alike(first: Store, ours: Record, other: Store, theirs: Record) -> None:
    if (method := theirs.config["method"]) != ours.config["method"]:
        raise UserError(
            f"{other.path} is a model of {method}, and {first.path} one of {ours.config['method']}. Only models of one "
            "method merge, and only if it is plain sums, as lda is."
        )
    sides = ("in the first", "in the second")
    in_floats = "int8" not in (record.config["backbone"]["dtype"] for record in (ours, theirs))
    ignored = (*_MAY_DIFFER, "backbone.dtype") if in_floats else _MAY_DIFFER
    if changed := config.differences(settings_of(ours), settings_of(theirs), ignored, sides):
        wanted, found = config.flatten(settings_of(ours)), config.flatten(settings_of(theirs))
        keys = [key for key in wanted if key not in ignored and wanted[key] != found[key]]
        flags = [shlex.join(f"--config.{key}={values[key]}" for key in keys) for values in (wanted, found)]
        raise UserError(
            f"{first.path} and {other.path} have different settings: {'; '.join(changed)}. "
            f"Learn the second anew with {flags[0]}, or the first with {flags[1]}."
        )
    if theirs.backbones != ours.backbones or theirs.descriptions != ours.descriptions:
        names = [record.config["backbone"]["name"] for record in (ours, theirs)]
        raise UserError(f"{first.path} and {other.path} learned with different backbones: {names[0]} and {names[1]}.")


def _check_names(merged: sums.Contents, other: sums.Contents, distinct: bool) -> None:
    """Two classes that only one side each has, and that share images, are one that was renamed on one side."""
    known = dict(merged.seen.elements())  # each image's class, by its digest
    conflicts = [(name, known[digest]) for digest, name in other.seen - merged.seen if known.get(digest, name) != name]
    if not distinct:
        check_near(other.classes, merged.classes)
        pairs = {(new, old) for new, old in set(conflicts) if new not in merged.classes and old not in other.classes}
        if pairs:
            raise near_error(sorted(pairs), "of different models stand for the same images")
    if conflicts:
        logger.warning(
            "%d images are now learned under two classes, such as %s and %s. `boostcl forget` removes a wrong one.",
            len(conflicts),
            *conflicts[0],
        )


def _read_contents(store: Store, model: Model) -> sums.Contents:
    return store.consistently(functools.partial(sums.read, store, model))


def _read_files(store: Store) -> Files:
    return store.consistently(lambda: store.latest().files())


def _sum_common(
    common: Seen, other: Store, stores: list[Store], model: Model, images: CheckedImages | None, monitor: Monitor
) -> sums.Contents:
    """The contents of exactly these images: from a generation that holds them alone, or else from the images."""

    def find_stored(store: Store) -> sums.Contents | None:
        whole = (found for found in (store.latest(), store.previous()) if found and found.seen() == common)
        # What remains of a forgotten class can be subtracted only from the model that holds it.
        usable = (found for found in whole if store is other or not found.record.remains)
        return next((sums.read(store, model, found) for found in usable), None)

    for store in stores:
        if contents := store.consistently(functools.partial(find_stored, store)):
            return contents
    at_hand = set(images.digests if images else ())
    missing = sorted({name for digest, name in common if digest not in at_hand})
    if images and not missing:
        return sums.sum_images(model, images, common, monitor)
    raise UserError(
        f"{other.path} shares {common.total()} images with the models before it, which would count twice. To take them "
        f"out once, give --shared SOURCE with {'the rest of ' if images else ''}the images of {abridge(missing, 5)}."
    )


def _commit(target: Store, first: Store, merged: sums.Contents, images: int, files: Files) -> None:
    """Commits the result as the next step of the first model's history."""
    record = merged.model.record
    with target.writing():
        if not _is_same_folder(first, target):
            if target.current():
                raise UserError(f"Another process has just created {target.path}. Name another folder.")
            array_files.copy(first.generation(len(record.lessons)), target.generation(len(record.lessons)))
        if first.record().lessons != record.lessons:
            raise UserError(f"{first.path} has changed meanwhile. Run the command again.")
        sums.commit(target, merged, "merge", images, files=files)
