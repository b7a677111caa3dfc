"""One step from each format to the next. A stored generation is migrated as it is read, and never rewritten.

A change to what is stored, such as a new field of a state or a new meaning of a config key, raises `FORMAT_VERSION`
and adds a step here that gives older models what keeps their answers. A new config key needs no step, if its plain
default keeps the earlier behaviour. A step adds a key whose default has changed to the record's `newer_keys`.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

FORMAT_VERSION = 4

Entries = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Step(NamedTuple):
    """What turns a generation of one format into the next format's. A part that is left out is copied."""

    record: Callable[[Entries], Entries] = dict  # the entries of record.json
    state: Callable[[Arrays], Arrays] = dict  # the named arrays; an export lacks those with "memory" in their names
    images: Callable[[Arrays], Arrays] = dict  # the notes on single images


def _record_of_1(entries: Entries) -> Entries:
    """The backbone's files go on being read as release 0.1 read them."""
    config = entries["config"]
    if any(lesson["command"] == "learn" for lesson in entries["lessons"]):  # a benchmark run goes on as it began
        config = config | {"head": config["head"] | {"procedure": "sums"}}
    return entries | {
        "config": config | {"backbone": config["backbone"] | {"legacy": True}},
        "arithmetic": [config["backbone"]["dtype"]],
        "introduced": [step for step, lesson in enumerate(entries["lessons"]) for _ in range(lesson["new_classes"])],
    }


def _images_of_1(_: Arrays) -> Arrays:
    """No image was noted."""
    return {"digests": np.zeros((0, 16), np.uint8), "labels": np.zeros(0, np.int32)}


def _state_of_2(state: Arrays) -> Arrays:
    """`one-pass`'s head gains an empty drift memory. `lda`'s, whose arrays look the same, never reads it."""
    added = {}
    for head in (name.removesuffix("dropped") for name in state if name.endswith(".head.dropped")):
        added[head + "memory.blur"] = np.zeros(0, np.float32)
    return state | added


def _record_of_3(entries: Entries) -> Entries:
    """Sums of features in bfloat16 stay so, and a run that release 0.1 began keeps that release's ways."""
    began_in_format_1 = entries["config"]["backbone"]["legacy"]
    return entries | {
        "rounded_sums": entries["arithmetic"] == ["bfloat16"],
        "newer_keys": ["backbone.legacy", "head.procedure"] if began_in_format_1 else [],
    }


def _state_of_3(state: Arrays) -> Arrays:
    """The discriminant and the ridge head gain empty arrays for telling unknown images and near copies."""
    matrix, vector = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
    familiarity = {"familiarity.sketch": matrix, "familiarity.places": matrix, "familiarity.own_scores": vector}
    signatures: Arrays = {"values": np.zeros((0, 64), np.float32), "labels": np.zeros(0, np.int32)}
    judge: Arrays = {"weights": matrix, "centre": vector, "scale": np.zeros((), np.float32), **familiarity}
    lda: Arrays = familiarity | {f"memory.{name}": array for name, array in signatures.items()}
    signed = {f"memory.signatures.{name}": array for name, array in signatures.items()}
    ridge: Arrays = signed | {"memory.masses": np.zeros(0)} | {f"judge.{name}": array for name, array in judge.items()}
    added: Arrays = {}
    for name in state:
        head, _, field = name.rpartition(".head.")
        gained = {"dropped": lda | signed, "mean_diagonal": ridge}.get(field, {})  # by a field that tells the head
        added |= {f"{head}.head.{new}": array for new, array in gained.items()}
    return state | added


def _images_of_3(notes: Arrays) -> Arrays:
    """Nothing was noted of a forgotten class, nor of where an image came from."""
    forgotten = {f"forgotten_{name}": np.zeros(0) for name in ("digests", "labels", "totals")}
    return notes | forgotten | {"paths": np.zeros(0, np.uint8)}


STEPS = {
    1: Step(record=_record_of_1, images=_images_of_1),
    2: Step(state=_state_of_2),
    3: Step(record=_record_of_3, state=_state_of_3, images=_images_of_3),
}
"""By the format that each starts from."""


def migrate(part: Literal["record", "state", "images"], content: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns a part of a generation of this format version, in today's format."""
    for step in range(version, FORMAT_VERSION):
        content = getattr(STEPS[step], part)(content)
    return content


def ledgers_of_1(state: Arrays) -> list[str]:
    """Returns the ledgers of a generation of format 1, which does not list them: one for each ridge view."""
    ridges = {name.split(".")[1]: len(array) for name, array in state.items() if name.endswith(".head.checksum")}
    return [f"{stage}/view-{view:02}" for stage, views in ridges.items() for view in range(views)]
