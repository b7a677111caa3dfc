"""One generation of a model: the folder that holds all of it after one step of its history. It never changes."""

import functools
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from boostcl_jax.storage import arrays, migrations
from boostcl_jax.storage.record import Record

DIGEST_BYTES = 16

Seen = Counter[tuple[bytes, str]]
"""How often a model has learned each image under each class name. An image is known by the digest of its pixels."""

Files = dict[tuple[bytes, str], str]
"""The absolute path from which each image was learned, by its digest and class name. One from memory has none."""


class ForgottenClass(NamedTuple):
    """What it takes to subtract images later from the scatter that their class has left. A purge deletes it."""

    digests: Counter[bytes]
    total: Float[np.ndarray, " width"]  # the sum of their vectors


class Generation:
    """Reads a generation's folder. Every read is checked against its checksums, and migrated to today's format."""

    def __init__(self, path: epath.Path) -> None:
        self.path = path

    @functools.cached_property
    def record(self) -> Record:
        """Its config, classes and history."""
        return Record.from_json(arrays.read_json(self.path / "record.json"), self.path / "record.json")

    def state(self) -> arrays.Arrays:
        """Returns the named arrays of its state."""
        return migrations.migrate("state", arrays.load(self.path / "state"), self.record.format_version)

    @functools.cached_property
    def image_notes(self) -> arrays.Arrays:
        """The named arrays that it keeps about single images. Format 1 kept none."""
        version = self.record.format_version
        return migrations.migrate("images", arrays.load(self.path / "images") if version > 1 else {}, version)

    def seen(self) -> Seen:
        """Returns the images that it is known to have learned."""
        notes = self.image_notes
        names = [self.record.classes[label] for label in notes["labels"]]
        return Seen(zip(map(bytes, notes["digests"]), names, strict=True))

    def files(self) -> Files:
        """Returns where its images came from. Formats before 4 did not note that."""
        notes = self.image_notes
        paths = os.fsdecode(notes["paths"].tobytes()).split("\0")
        rows = zip(notes["digests"], notes["labels"], paths, strict=False)
        return {(bytes(digest), self.record.classes[label]): path for digest, label, path in rows if path}

    def forgotten(self) -> list[ForgottenClass]:
        """Returns the classes that were forgotten without their images, and have not been purged."""
        notes = self.image_notes
        classes = [ForgottenClass(Counter(), total) for total in notes["forgotten_totals"]]
        for digest, label in zip(notes["forgotten_digests"], notes["forgotten_labels"], strict=True):
            classes[label].digests[bytes(digest)] += 1
        return classes

    def check(self) -> None:
        """Reads all that further learning needs, one Gram matrix at a time."""
        state = self.state()
        self.seen()
        for name in migrations.ledgers_of_1(state) if self.record.format_version == 1 else self.record.ledgers:
            arrays.load(self.path / "grams" / name)

    def ledgers(self) -> list[str]:
        """Returns the ledgers that its folder holds, as STAGE/view-NN."""
        stages = (self.path / "grams").iterdir() if (self.path / "grams").exists() else ()
        # Not `glob`, which would take the brackets in a model's own path for a pattern.
        views = (view for stage in stages if stage.is_dir() for view in stage.iterdir())
        return sorted(f"{view.parent.name}/{view.name}" for view in views if view.name.startswith("view-"))


def write(
    path: epath.Path,
    record: Record,
    state: arrays.Arrays,
    seen: Seen,
    forgotten: Sequence[ForgottenClass],
    files: Files,
) -> None:
    """Completes a generation whose ledgers have been written. Of the `files`, it keeps those that are `seen`."""
    path.mkdir(parents=True, exist_ok=True)
    columns = {name: label for label, name in enumerate(record.classes)}
    images = sorted(seen.elements())
    learned = [(digest, columns[name]) for digest, name in images]
    left = [(digest, label) for label, one in enumerate(forgotten) for digest in sorted(one.digests.elements())]
    notes = _tabulate(learned) | {f"forgotten_{name}": array for name, array in _tabulate(left).items()}
    notes["forgotten_totals"] = np.array([one.total for one in forgotten])
    renamed = {digest: file for (digest, name), file in files.items() if (digest, name) not in seen}
    paths = [files.get((digest, name)) or renamed.get(digest, "") for digest, name in images]
    notes["paths"] = np.frombuffer(os.fsencode("\0".join(paths)), np.uint8)
    arrays.save(path / "state", state, checkpoint=True)
    arrays.save(path / "images", notes)
    arrays.write_json(path / "record.json", record.to_json())


def _tabulate(entries: list[tuple[bytes, int]]) -> arrays.Arrays:
    digests = np.frombuffer(b"".join(digest for digest, _ in entries), np.uint8).reshape(-1, DIGEST_BYTES)
    return {"digests": digests, "labels": np.array([label for _, label in entries], np.int32)}
