"""Which classes each task of a benchmark has. A `plan_` function returns the class names as learned, and the tasks."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.sources.names import format_pairs, near_pairs

_log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """One task: some classes of a source."""

    source: str
    classes: Int[np.ndarray, " classes"]  # as the source numbers them
    labels: Int[np.ndarray, " classes"]  # as the benchmark does

    def take(self, images: ImageSet) -> ImageSet:
        """Returns those of the source's images that belong to the task, with the benchmark's labels."""
        kept = images.subset(np.isin(images.labels, self.classes))
        renumbered = np.zeros(self.classes.max() + 1, np.int32)
        renumbered[self.classes] = self.labels
        return ImageSet(kept.images, renumbered[kept.labels])


class ClassOrder(NamedTuple):
    """The order in which classes are learned."""

    seed: int | None  # None or negative keeps the source's order
    kept: int  # how many classes are kept from its start; 0 keeps all

    def choose(self, source: str, available: int) -> Int[np.ndarray, " classes"]:
        """Returns the ids of the classes that are kept, in order."""
        if self.kept > available:
            raise UserError(f"data.num_classes is {self.kept}, but {source} has {available} classes. Lower it.")
        # The legacy generator gives the order behind the published results; `default_rng` gives another.
        natural = self.seed is None or self.seed < 0
        order = np.arange(available) if natural else np.random.RandomState(self.seed).permutation(available)
        return order[: self.kept or available]


def plan_split(
    source: str, names: Sequence[str], order: ClassOrder, num_tasks: int, first_task: int
) -> tuple[list[str], list[Plan]]:
    """Cuts one source into tasks. Those that `first_task` does not size share their classes as evenly as can be."""
    classes = order.choose(source, len(names))
    labels, rest = np.arange(len(classes)), len(classes) - first_task
    if not 1 <= num_tasks <= len(classes):
        raise UserError(
            f"Cannot cut {len(classes)} classes into {num_tasks} tasks. Set data.num_tasks to 1..{len(classes)}."
        )
    if not first_task or (num_tasks == 1 and not rest):
        cuts = np.array_split(labels, num_tasks)
    elif 1 <= num_tasks - 1 <= rest:
        cuts = [labels[:first_task], *np.array_split(labels[first_task:], num_tasks - 1)]
    else:
        mend = f"Set data.num_tasks, which counts the first, to 2..{rest + 1}" if rest > 0 else "Lower data.first_task"
        raise UserError(
            f"data.first_task is {first_task}, which leaves {max(rest, 0)} of {len(classes)} classes for "
            f"{num_tasks - 1} later task(s). {mend}."
        )
    return _number_repeats(names[index] for index in classes), [Plan(source, classes[cut], cut) for cut in cuts]


def plan_apart(sources: Sequence[tuple[str, Sequence[str]]], order: ClassOrder) -> tuple[list[str], list[Plan]]:
    """Makes a task of each source, given with its class names. No two share a class."""
    learned, plans = list[str](), []
    for source, names in sources:
        classes = order.choose(source, len(names))
        plans.append(Plan(source, classes, len(learned) + np.arange(len(classes))))
        learned += [names[index] for index in classes]
    return _number_repeats(learned), plans


def plan_domains(sources: Sequence[tuple[str, Sequence[str]]], order: ClassOrder) -> tuple[list[str], list[Plan]]:
    """Makes a task of each source, with equal names as one class. One order runs over the sorted names of all."""
    ids = [{name: index for index, name in enumerate(_number_repeats(names))} for _, names in sources]
    all_names = sorted(set().union(*ids))
    _check_shared(all_names, ids)
    ordered = [all_names[index] for index in order.choose("the union of the sources", len(all_names))]
    labels, plans = dict[str, int](), []
    for (source, _), own in zip(sources, ids, strict=True):
        names = [name for name in ordered if name in own]
        if not names:
            raise UserError(f"{source} has none of the first {order.kept} classes. Raise data.num_classes.")
        numbers = [labels.setdefault(name, len(labels)) for name in names]
        plans.append(Plan(source, np.array([own[name] for name in names]), np.array(numbers)))
    return list(labels), plans


def _check_shared(all_names: Sequence[str], sources: Sequence[dict[str, int]]) -> None:
    """Two near names within one source are meant to differ. Across sources, they may be one class spelled two ways."""
    if pairs := [pair for pair in near_pairs(all_names) if not any(set(pair) <= own.keys() for own in sources)]:
        raise UserError(
            f"Class names of different sources differ only by case, spaces or Unicode form: {format_pairs(pairs)}. "
            "With data.shared_classes, give a class the same name in every source, and others clearly different ones."
        )
    if not any(one.keys() & other.keys() for one, other in itertools.combinations(sources, 2)):
        _log.warning("data.shared_classes is on, but no two sources have a class name in common.")


def _number_repeats(names: Iterable[str]) -> list[str]:
    """Numbers repeated names: two sources may share a name, and so may two classes of a TFDS dataset."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, copies = name, 1
        while candidate in taken:
            copies += 1
            candidate = f"{name} ({copies})"
        taken[candidate] = None
    return list(taken)
