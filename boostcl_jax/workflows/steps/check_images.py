"""A user's images, read through once before any long work."""

import hashlib
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from PIL import Image

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.images.decoding import ImageLike, UnreadableImage
from boostcl_jax.images.loader import decode_each
from boostcl_jax.images.reading import ANY_BANDS, AUTO, Reading
from boostcl_jax.images.sets import ImageSet, LazyImages
from boostcl_jax.images.spool import Spool
from boostcl_jax.runtime.filesystems import make_absolute
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.sources import labelled
from boostcl_jax.storage.generation import DIGEST_BYTES, Files

logger = logging.getLogger(__name__)


Images = str | os.PathLike[str] | Iterable[ImageLike] | Any
"""A class folder, a table, a DataFrame, a Hugging Face or PyTorch dataset, or images with a list of their labels."""


class CheckedImages(NamedTuple):
    """Labelled images that can all be read."""

    names: list[str]  # of the classes, which the labels index
    images: ImageSet
    digests: list[bytes]  # of each image's pixels, however they were stored
    positions: Int[np.ndarray, " n"]  # each image's place in `given`
    given: Sequence[ImageLike]  # all images, as the user gave them

    @property
    def keys(self) -> list[tuple[bytes, str]]:
        """Each image's digest and class name: what a model knows it by."""
        return [(digest, self.names[label]) for digest, label in zip(self.digests, self.images.labels, strict=True)]

    @property
    def fingerprint(self) -> str:
        """A hash of all the images with their classes, whatever their order."""
        return _fingerprint(digest + os.fsencode(name) for digest, name in self.keys)

    @property
    def files(self) -> Files:
        """The absolute path of each image that was given as one."""
        if isinstance(self.given, LazyImages):  # a dataset would have to fetch every image again
            return {}
        sources = zip(self.keys, (self.given[position] for position in self.positions), strict=True)
        return {key: make_absolute(one) for key, one in sources if isinstance(one, str | os.PathLike)}

    def subset(self, kept: Bool[np.ndarray, " n"]) -> "CheckedImages":
        """Returns only these images, and only the classes that then have any."""
        images, digests = self.images.subset(kept), list(itertools.compress(self.digests, kept))
        present, labels = np.unique(images.labels, return_inverse=True)
        names = [self.names[label] for label in present]
        return CheckedImages(names, ImageSet(images.images, labels), digests, self.positions[kept], self.given)

    def path(self, row: int) -> str | None:
        """Returns the file of an image, or None if it came from memory."""
        image = self.given[self.positions[row]]
        return str(image) if isinstance(image, str | os.PathLike) else getattr(image, "filename", None) or None

    def locate(self, row: int) -> dict[str, Any]:
        """Returns the `path` of an image, and its `index` among those that the user gave."""
        return {"path": self.path(row), "index": int(self.positions[row])}

    def describe(self, rows: Sequence[int]) -> str:
        """Returns a phrase that names the first few of these images."""
        return abridge([self.path(row) or f"image {self.positions[row]}" for row in rows])


def list_labelled(
    source: Images,
    labels: Iterable[Any] | None,
    known: Sequence[str],
    same: Mapping[str, str] | None = None,
    distinct: bool = False,
) -> tuple[list[str], ImageSet]:
    """Returns the class names and the images of a SOURCE, or of images with labels. No image is read.

    A name that differs from a `known` one only by case, spaces or Unicode form is refused, unless `same` says which
    class is meant, or `distinct` says that it is another.
    """
    if isinstance(source, str | os.PathLike):
        if labels is not None:
            raise UserError(
                f"{source} is taken as a class folder or a table, which needs no labels. For one image, pass lists."
            )
        return labelled.read_source(source, same=same, distinct=distinct, known=known)
    return labelled.from_memory(source, labels, same=same, distinct=distinct, known=known)


def check(
    names: list[str],
    images: ImageSet,
    encoders: Collection[Encoder] = (),
    *,
    keep: bool = True,
    skip_unreadable: bool = False,
    hosts: Hosts = ALONE,
    monitor: Monitor | None = None,
    advice: str = "Mend or remove them, or add --skip-unreadable.",
) -> CheckedImages:
    """Decodes every image, and names all unreadable ones: in one error, or in warnings if they are to be skipped.

    Args:
        names: The class names.
        images: The images, whose labels index the names.
        encoders: Those that will see the images. If they all take one uncropped view, they need not decode again.
        keep: Whether that view is kept for them. It cannot serve where training will take other views.
        skip_unreadable: Whether unreadable images are left out.
        hosts: They share the work.
        monitor: Shows the progress.
        advice: What the error says to do.
    """
    views = list({encoder.view for encoder in encoders})
    spool = Spool(images.images, views[0]) if len(views) == 1 and views[0].crop == 1 and keep else None

    def digest(row: int, _: ImageLike, image: Image.Image) -> bytes:
        if spool:
            spool.keep(row, image)
        return hashlib.sha256(b"%dx%d" % image.size + image.tobytes()).digest()

    least_side = max((view.least_side for view in views), default=None)
    reading = views[0].reading if views else AUTO  # all stages of a model read alike
    hashes, problems = _digest_images(images, digest, least_side, reading, hosts, monitor or Monitor())
    if problems and not skip_unreadable:
        raise _unreadable_error(problems, len(images), advice)
    for problem in problems:
        logger.warning("Skipped. %s", problem)
    digests, is_readable = [row[:DIGEST_BYTES].tobytes() for row in hashes], hashes.max(axis=1) > 0
    kept = ImageSet(spool or images.images, images.labels)
    checked = CheckedImages(names, kept, digests, np.arange(len(images)), images.images).subset(is_readable)
    if empty := sorted({names[label] for label in np.unique(images.labels)} - set(checked.names)):
        raise UserError(f"No image of {', '.join(map(repr, empty))} can be read. Mend or remove these classes.")
    return checked


def class_fingerprints(checked: CheckedImages) -> list[str]:
    """Returns what a model of format 1 knows each class of a `learn` by: a hash of its name and its files' contents."""
    files = defaultdict(list)
    for row, (_, name) in enumerate(checked.keys):
        if path := checked.path(row):
            files[name].append(_digest_file(path) + os.fsencode(name))
    return [_fingerprint(files[name]) for name in checked.names]


def check_files(sets: Sequence[ImageSet], hosts: Hosts, monitor: Monitor) -> list[str]:
    """Returns a fingerprint of each set's labels and files. Every unreadable file is named in one error.

    A set whose images are no files of their own comes from a prepared dataset, and is not read.
    """
    fingerprints, problems = [], []
    for images in sets:
        hashes = np.zeros((len(images), 0), np.uint8)
        if isinstance(images.images[0], str | os.PathLike):
            hashes, found = _digest_images(
                images, lambda row, source, _: _digest_file(source), 1, ANY_BANDS, hosts, monitor
            )
            problems += found
        entries = (b"%d:" % label + row.tobytes() for label, row in zip(images.labels, hashes, strict=True))
        fingerprints.append(_fingerprint(entries))
    if problems:
        raise _unreadable_error(problems, sum(map(len, sets)), "Mend or remove them.")
    return fingerprints


def _digest_images(
    images: ImageSet,
    digest: Callable[[int, Any, Image.Image], bytes],
    least_side: int | None,
    reading: Reading,
    hosts: Hosts,
    monitor: Monitor,
) -> tuple[UInt8[np.ndarray, "n 32"], list[str]]:
    """Each image's digest, or zeros if it cannot be decoded, and why those cannot. The hosts share the work.

    `digest` takes an image's row, the image as it was given, and the decoded image.
    """
    own_rows, found, problems = range(len(images))[hosts.share_of], [], []
    with monitor.bar("reading", len(own_rows)) as bar:
        sources = (images.images[row] for row in own_rows)
        for row, (source, image) in zip(own_rows, decode_each(sources, least_side, reading), strict=True):
            if isinstance(image, UnreadableImage):
                problems.append(str(image))
            found.append(bytes(32) if isinstance(image, UnreadableImage) else digest(row, source, image))
            bar.update()
    hashes = hosts.gather_shares(np.frombuffer(b"".join(found), np.uint8).reshape(-1, 32), len(images))
    elsewhere = [row for row in np.flatnonzero(~hashes.any(axis=1)).tolist() if row % hosts.count != hosts.index]
    return hashes, problems + [f"Cannot read {images.images[row]!s:.200}." for row in elsewhere]


def _unreadable_error(problems: list[str], files: int, advice: str) -> UserError:
    return UserError("\n  ".join([f"{len(problems)} of {files} files cannot be read. {advice}", *problems]))


def _fingerprint(entries: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(sorted(entries))).hexdigest()[:32]


def _digest_file(path: Any) -> bytes:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
