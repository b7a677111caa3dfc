"""One step from each format to the next. A stored generation is migrated as it is read, and never rewritten.

A change to what is stored, such as a new field of a state or a new meaning of a config key, raises `FORMAT_VERSION`
and adds a step here that gives older models what keeps their answers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FORMAT_VERSION = 3

Entries = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Step(NamedTuple):
    """What turns a generation of one format into the next format's. A part that is left out is copied."""

    record: Callable[[Entries], Entries] = dict  # the entries of record.json
    state: Callable[[Arrays], Arrays] = dict  # the named arrays; an export lacks those with "memory" in their names


def _record_of_1(entries: Entries) -> Entries:
    config = entries["config"]
    if any(lesson["command"] == "learn" for lesson in entries["lessons"]):  # a benchmark run goes on as it began
        config = config | {"head": config["head"] | {"procedure": "sums"}}
    return entries | {
        "config": config | {"backbone": config["backbone"] | {"legacy": True}},
        "arithmetic": [config["backbone"]["dtype"]],
        "introduced": [step for step, lesson in enumerate(entries["lessons"]) for _ in range(lesson["new_classes"])],
    }


def _state_of_2(state: Arrays) -> Arrays:
    """A discriminant gains an empty trail."""
    added = {}
    for head in (name.removesuffix("dropped") for name in state if name.endswith(".head.dropped")):
        added[head + "memory.blur"] = np.zeros(0, np.float32)
        added[head + "memory.headings"] = np.zeros((0, len(state[head + "centre"])), np.float32)
    return state | added


STEPS = {1: Step(record=_record_of_1), 2: Step(state=_state_of_2)}
"""By the format that each starts from."""


def record(entries: Entries, version: int) -> Entries:
    """Returns a record's entries in today's format."""
    for step in range(version, FORMAT_VERSION):
        entries = STEPS[step].record(entries)
    return entries


def state(arrays: Arrays, version: int) -> Arrays:
    """Returns a state's arrays in today's format."""
    for step in range(version, FORMAT_VERSION):
        arrays = STEPS[step].state(arrays)
    return arrays


def ledgers_of_1(state: Arrays) -> list[str]:
    """Returns the ledgers of a generation of format 1, which does not list them: one for each ridge view."""
    ridges = {name.split(".")[1]: len(array) for name, array in state.items() if name.endswith(".head.checksum")}
    return [f"{stage}/view-{view:02}" for stage, views in ridges.items() for view in range(views)]
