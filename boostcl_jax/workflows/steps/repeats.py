"""An image that comes again counts once."""

import logging
import os
from collections import defaultdict

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.model import Model
from boostcl_jax.storage.generation import Seen
from boostcl_jax.storage.record import Record
from boostcl_jax.workflows.steps.check_images import CheckedImages, class_fingerprints

logger = logging.getLogger(__name__)


def drop_repeats(
    given: CheckedImages, seen: Seen, model: Model, path: str | os.PathLike[str], relabel: bool
) -> CheckedImages:
    """Returns the images that the model has not learned under the same class, each of them once.

    An image under two classes is learned under both, whichever comes first, and gets a warning.

    Raises:
        UserError: None is left. With `relabel`, that means that no label has changed.
    """
    keys, whole_classes = given.keys, _find_format_1_repeats(given, model.record)
    first_row = {key: row for row, key in reversed(list(enumerate(keys)))}
    new = np.array(
        [first_row[key] == row and key not in seen and key[1] not in whole_classes for row, key in enumerate(keys)]
    )
    if not new.any():
        advice = "No label differs from the one it learned." if relabel else "Add --force to count them twice."
        raise UserError(f"{path} has learned these very images already, and each counts once. {advice}")
    if repeats := np.flatnonzero(~new).tolist():
        logger.warning(
            "%d of the images were learned before or come twice, and count once: %s.",
            len(repeats),
            given.describe(repeats),
        )
    classes = defaultdict(set)
    for digest, name in [*seen, *keys]:
        classes[digest].add(name)
    if conflicting := [row for row in np.flatnonzero(new).tolist() if len(classes[keys[row][0]]) > 1]:
        logger.warning(
            "%d of the images are now learned under two classes, such as %s: %s. %s",
            len(conflicting),
            " and ".join(sorted(classes[keys[conflicting[0]][0]])),
            given.describe(conflicting),
            "--relabel keeps only the new one." if model.method.additive else "This method cannot forget either.",
        )
    return given.subset(new)


def find_relabelled(given: CheckedImages, seen: Seen) -> Seen:
    """Returns all that the model has seen of those given images that it has learned under another class."""
    keys, digests = set(given.keys), set(given.digests)
    moved = {digest for digest, name in seen if digest in digests and (digest, name) not in keys}
    return Seen({(digest, name): count for (digest, name), count in seen.items() if digest in moved})


def _find_format_1_repeats(given: CheckedImages, record: Record) -> set[str]:
    """The classes that come with the very files that they had in format 1, which hashed classes and not images."""
    learned = {found for lesson in record.lessons for found in lesson.class_fingerprints}
    if not learned:
        return set()
    return {name for name, found in zip(given.names, class_fingerprints(given), strict=True) if found in learned}
