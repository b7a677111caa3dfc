"""What a stored model says about itself, beside its arrays."""

import json
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec
from etils import epath

from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.storage import migrations
from boostcl_jax.storage.migrations import FORMAT_VERSION

_ENVELOPE = ("format_version", "crc32", "kind", "checksums")  # what a file holds around the record's entries


@dataclass(frozen=True)
class Lesson:
    """One step of a model's history: a task of a run, a call of `learn`, or a correction."""

    command: str  # "train", "learn", "rename", "forget" or "merge"
    images: int  # that it learned, forgot or took over
    new_classes: int
    fingerprint: str  # of the training data, for "train"
    seconds: dict[str, float] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)  # on the test images, for "train"
    class_fingerprints: list[str] = field(default_factory=list)  # of each class's name and files; only in format 1


@dataclass(frozen=True)
class Record:
    """All that a model stores as text.

    Attributes:
        config: Its config.
        backbones: The SHA-256 of each encoder's weights. The config has their names.
        classes: The class names, in the order learned.
        lessons: Its history. Each entry made one generation.
        normalisations: Each encoder's pixel means, and then their deviations.
        descriptions: All else that decides each encoder's features. Format 1 has none.
        revisions: The hub commit of each encoder's weights, where they came from the hub.
        package: The distribution that brings its method, if that is not one of ours.
        introduced: For each class, the place in `lessons` of the one that brought it.
        ledgers: The folders of its Gram matrices, as STAGE/view-NN. Format 1 does not list them.
        arithmetic: Each `Encoder.arithmetic` that the main stage has learned with.
        remains: The number of images whose class was forgotten without them, and which so remain in the shared sums.
        rounded_sums: Whether its sums are of features in bfloat16, as format 3 allowed, and so must stay.
        newer_keys: The config keys that came, or whose default changed, after it was begun.
        format_version: The format that it was read from.
    """

    config: dict[str, Any]
    backbones: dict[str, str]
    classes: list[str] = field(default_factory=list)
    lessons: list[Lesson] = field(default_factory=list)
    normalisations: dict[str, list[float]] = field(default_factory=dict)
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    package: str | None = None
    introduced: list[int] = field(default_factory=list)
    ledgers: list[str] = field(default_factory=list)
    arithmetic: list[str] = field(default_factory=list)
    remains: int = 0
    rounded_sums: bool = False
    newer_keys: list[str] = field(default_factory=list)
    format_version: int = FORMAT_VERSION

    @property
    def tasks(self) -> int:
        """The number of tasks learned: the lessons that are no corrections."""
        return sum(lesson.command in ("train", "learn") for lesson in self.lessons)

    @property
    def is_benchmark_run(self) -> bool:
        """Whether `train` alone has made the model: `learn` has added nothing, and nothing was corrected."""
        return all(lesson.command == "train" for lesson in self.lessons)

    def after(self, lesson: Lesson, classes: list[str]) -> "Record":
        """Returns the record with one more lesson, after which the model knows these classes."""
        first_lesson = dict(zip(self.classes, self.introduced, strict=False))
        introduced = [first_lesson.get(name, len(self.lessons)) for name in classes]
        lessons = [*self.lessons, lesson]
        return replace(self, classes=classes, lessons=lessons, introduced=introduced, format_version=FORMAT_VERSION)

    def to_json(self) -> dict[str, Any]:
        """Returns the content of record.json, in today's format."""
        entries = _strip_envelope(asdict(self))
        return {"format_version": FORMAT_VERSION, **entries, "crc32": _checksum(entries)}

    @classmethod
    def from_json(cls, content: dict[str, Any], file: epath.Path) -> "Record":
        """Returns the record that `file` holds, checked and migrated."""
        check_version(content, file)
        entries, version = _strip_envelope(content), content["format_version"]
        if content.get("crc32") != _checksum(entries):
            raise DamagedModel(file, "its entries do not match their checksum")
        try:
            return msgspec.convert(migrations.migrate("record", entries, version) | {"format_version": version}, cls)
        except msgspec.ValidationError as error:
            raise DamagedModel(file, f"its entries are not a model's ({error})") from error


def check_version(content: dict[str, Any], file: epath.Path) -> None:
    """Refuses a file that states no format, or one that is newer than this program's."""
    version = content.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise DamagedModel(file, "it states no format version")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {version}, which is newer than this program's ({FORMAT_VERSION}). "
            "Upgrade boostcl_jax to open it."
        )


def _strip_envelope(content: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in content.items() if name not in _ENVELOPE}


def _checksum(entries: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entries, sort_keys=True).encode())
