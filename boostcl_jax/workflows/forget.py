"""`forget`: take images or classes out of a stored model, in one atomic step that `rollback` undoes."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.model import Model
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.sources.folders import IMAGE_EXTENSIONS
from boostcl_jax.sources.memory import gather_images, is_labelled
from boostcl_jax.sources.names import fold_name, format_pairs, near_pairs, suggest_same, undo_spreadsheet
from boostcl_jax.storage import feature_cache
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import check_images, sums
from boostcl_jax.workflows.steps.check_images import CheckedImages, Images
from boostcl_jax.workflows.steps.options import require_class


def forget(
    model: str | os.PathLike[str],
    source: Images | None = None,
    labels: Iterable[Any] | None = None,
    *,
    classes: Iterable[str] = (),
    purge: bool = False,
    inexact: bool = False,
    same: Mapping[str, str] | None = None,
    backbone: str | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Takes images or whole classes out of a model of plain sums, such as one of "lda".

    Forgetting images gives the model that never saw them. Forgetting a class needs no images, but how they varied
    around their mean stays in the scatter that all classes share. Until a purge the model also keeps that mean and
    their digests, so that they count once if they are learned again, and can still be forgotten as images.

    Example:
        ```python
        forget("my-model", ["photos/rose/not-a-rose.jpg"])
        forget("my-model", classes=["tulip"], purge=True)
        ```

    Args:
        model: The model's folder.
        source: A class folder, a table, a DataFrame or a dataset; or images, as files, folders of files, PIL images or
            arrays. Each must have been learned, or nothing is done.
        labels: Each image's class. Without them an image is forgotten under every class that it was learned as.
            A label that is no class of the model stands for a forgotten class, or else for the image's only one.
        classes: Instead of images, the names of classes.
        purge: Whether to delete the model's earlier generations too, with the paths of forgotten images; its notes on
            forgotten classes; a run's analysis.npz; and this user's cache of features. It cannot be undone. Given
            alone, it does just that, for a model of any method. Files are deleted, not overwritten, and a merge with
            an older copy brings the images back.
        inexact: Whether to go ahead where the model learned in a rounding that cannot be repeated here, as int8's on
            another CPU. That leaves a few percent of the images' features behind.
        same: The model's class for each name in the source that is spelled another way.
        backbone: Where the backbone's weights are, if they have moved.
        verbose: Whether to show progress bars.

    Returns:
        The number of `images` forgotten, the classes that are `removed`, and the `classes` now.
    """
    store = Store(model)
    names = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    if (source is not None and names) or (source is None and not names and not purge):
        raise UserError("Say what to forget: either images, or classes with --class NAME.")
    store.record()  # refuses what is no model, before the lock would make it a folder
    with store.writing():
        record = store.record()
        if source is None and not names:
            feature_cache.clear()
            store.purge()
            return {"images": 0, "removed": [], "classes": record.classes}
        before = sums.read(store, sums.load_additive(store, "forget", backbone))
        if source is None:
            after = before.rename(dict.fromkeys((require_class(name, record) for name in names), None))
            images = before.seen.total() - after.seen.total()
        else:
            if not inexact:
                advice = "Forget them where they were learned, or add --inexact to leave that rounding behind."
                sums.check_arithmetic(before.model, record.arithmetic, advice)
            monitor = Monitor(verbose)
            checked = _read_images(source, labels, before.model, same, monitor)
            learned, remaining = _find_learned(checked, before, store)
            after, images = before.clear_remains(checked, remaining, monitor), learned.total() + len(remaining)
            if learned:
                after = after.minus(sums.sum_images(before.model, checked, learned, monitor))
        if not after.classes:
            raise UserError(f"That is all that {store.path} has learned. To start again, delete the folder.")
        if purge:  # only now, so that a refusal costs no features
            feature_cache.clear()
        kept = set(after.classes)
        sums.commit(store, after, "forget", images, purge)
    return {
        "images": images,
        "removed": [name for name in before.classes if name not in kept],
        "classes": after.classes,
    }


def _read_images(
    source: Images, labels: Iterable[Any] | None, model: Model, same: Mapping[str, str] | None, monitor: Monitor
) -> CheckedImages:
    """The images to forget. Those without a label get a blank one."""
    has_labels = not _is_unlabelled(Path(source)) if isinstance(source, str | os.PathLike) else is_labelled(source)
    if labels is not None or has_labels:
        names, images = check_images.list_labelled(source, labels, model.classes, same, distinct=True)
        known = set(model.classes)
        for key in (fold_name, undo_spreadsheet):
            if pairs := [pair for pair in near_pairs(names, model.classes, key) if pair[1] in known]:
                raise UserError(
                    f"Class names differ from the model's only in how they are written: {format_pairs(pairs)}. "
                    f"Nothing was forgotten. If each pair is one class, add {suggest_same(pairs)}."
                )
    else:
        found = gather_images(source)
        if not found:
            raise UserError("There are no images among those to forget.")
        names, images = [""], ImageSet(found, np.zeros(len(found)))
    # A file that `learn` could not read was never learned, but one that the user names is meant.
    skip = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    encoders, advice = model.method.encoders.values(), "Nothing was forgotten."
    return check_images.check(names, images, encoders, skip_unreadable=skip, monitor=monitor, advice=advice)


def _is_unlabelled(path: Path) -> bool:
    """Whether a path is an image, or a folder in which images lie directly."""
    return any(file.suffix.lower() in IMAGE_EXTENSIONS and not file.is_dir() for file in (path, *path.glob("[!.]*")))


def _find_learned(checked: CheckedImages, contents: sums.Contents, store: Store) -> tuple[Seen, set[bytes]]:
    """What the model has seen of these images under their labels, and which of them to take out of forgotten classes.

    A blank label stands for every class. One that is no class stands for a forgotten one, or else for the only one.
    """
    learned, seen, classes, found = defaultdict(list), contents.seen, set(contents.classes), Seen()
    for digest, name in seen:
        learned[digest].append(name)
    unknown, mislabelled, remaining, cleared = list[int](), list[int](), contents.remaining, set[bytes]()
    for row, (digest, label) in enumerate(checked.keys):
        names = learned.get(digest, [])
        if digest in remaining and (label not in classes or not names):
            cleared.add(digest)
            if label:
                continue
        if label in classes or (label and len(names) > 1):
            names = [name for name in names if name == label]
        found.update({(digest, name): seen[digest, name] for name in names if (digest, name) not in found})
        if not names and digest not in cleared:
            (mislabelled if digest in learned else unknown).append(row)
    if unknown:
        raise UserError(
            f"{store.path} has never learned {len(unknown)} of these {len(checked.images)} images, or has forgotten "
            f"them: {checked.describe(unknown)}. Nothing was forgotten. Give only images that it has learned."
        )
    if mislabelled:
        digest, label = checked.keys[mislabelled[0]]
        raise UserError(
            f"{len(mislabelled)} of these images were learned under another class, the first as {learned[digest][0]!r} "
            f"and not {label!r}: {checked.describe(mislabelled)}. Nothing was forgotten. Give them as they were "
            "learned, or give the image files themselves."
        )
    return found, cleared
