"""An additive model, whose state is plain sums over its images, as a value that can be added and subtracted.

Classes are matched by name. `forget`, `merge` and `rename --join` read such values, combine them and commit the result.

A class that is forgotten without its images leaves its scatter behind, and lives on without a name until it is purged.
An image that returns is first subtracted from that class, exactly as from any other, and so it never counts twice.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.labelled import label_numbers
from boostcl_jax.heads.discriminant import Discriminant, Sums
from boostcl_jax.heads.protocol import AdditiveHead
from boostcl_jax.learning import learner
from boostcl_jax.model import Model, load, restore
from boostcl_jax.runtime.arrays import PyTree, padded
from boostcl_jax.runtime.context import Context, Ledger, Moments
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage import arrays
from boostcl_jax.storage.generation import Files, ForgottenClass, Generation, Seen
from boostcl_jax.storage.record import Lesson, Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps.check_images import CheckedImages
from boostcl_jax.workflows.steps.commit_task import Revision

logger = logging.getLogger(__name__)

_COUNTS_TWICE = (
    "One model keeps the scatter of a forgotten class, and some of its images would count twice. First take them out "
    "with `boostcl forget MODEL SOURCE`, or instead of merging, `boostcl learn` one model's images into the other."
)


@dataclass(frozen=True)
class Contents:
    """All that some images leave in an additive model.

    Attributes:
        model: The model whose method and settings they go with.
        classes: The class names, in the order of the sums' columns.
        sums: What its head has summed.
        seen: The images behind the sums.
        remains: The number of further images that remain in them from dropped classes.
        forgotten: Those of the dropped classes that have not been purged.
    """

    model: Model
    classes: list[str]
    sums: PyTree
    seen: Seen
    remains: int = 0
    forgotten: list[ForgottenClass] = field(default_factory=list)

    @property
    def head(self) -> AdditiveHead:
        """The head that knows the sums' arithmetic."""
        return cast(AdditiveHead, self.model.method.main.head)

    @property
    def remaining(self) -> set[bytes]:
        """The digests of the forgotten classes' images."""
        return {digest for one in self.forgotten for digest in one.digests}

    def plus(self, other: "Contents") -> "Contents":
        """Returns the contents of both. Classes of one name are one, and the other's new ones come last."""
        classes = list(dict.fromkeys(self.classes + other.classes))
        ours, theirs = self._make_room_for(other), other._make_room_for(self)
        sums, remains = self.head.add(ours.sums, theirs.reorder(classes).sums), ours.remains + theirs.remains
        return Contents(self.model, classes, sums, self.seen + other.seen, remains, ours.forgotten + theirs.forgotten)

    def minus(self, other: "Contents") -> "Contents":
        """Returns these contents without the other's, which must be among them. A class with no image left goes."""
        gone = [one.digests for one in other.forgotten]
        forgotten = [one for one in self.forgotten if one.digests not in gone]
        if len(forgotten) + len(gone) != len(self.forgotten):
            raise UserError(_COUNTS_TWICE)
        sums, seen = self.head.subtract(self.sums, other.reorder(self.classes).sums), self.seen - other.seen
        emptied = set(self.classes) - {name for _, name in seen}
        rest = Contents(self.model, self.classes, sums, seen, self.remains - other.remains, forgotten)
        return rest.rename(dict.fromkeys(emptied, None))

    def rename(self, names: Mapping[str, str | None]) -> "Contents":
        """Returns the contents with classes under other names. Classes of one name join, and one of None goes."""
        if not names:
            return self
        renamed = [names.get(name, name) for name in self.classes]
        untouched = set(self.classes) - set(names)
        # A class that joins an untouched one gives up its own place in the order.
        ordered = (new for old, new in zip(self.classes, renamed, strict=True) if old == new or new not in untouched)
        classes, seen = [name for name in dict.fromkeys(ordered) if name is not None], Seen()
        dropped = defaultdict[str, Counter[bytes]](Counter)
        for (digest, name), count in self.seen.items():
            new = names.get(name, name)
            if new is None:
                dropped[name][digest] = count
            else:
                seen[digest, new] += count
        sums = self.head.relabel(self.sums, label_numbers(renamed, classes))
        scattered = {name: digests for name, digests in dropped.items() if digests.total() > 1}  # one image leaves none
        remains, forgotten = self.remains + sum(map(Counter.total, scattered.values())), self.forgotten
        if isinstance(self.sums, Sums):  # the head of a plugin has sums of its own kind
            totals = self.sums.totals[label_numbers(list(scattered), self.classes)]
            forgotten = forgotten + list(map(ForgottenClass, scattered.values(), totals))
        return Contents(self.model, classes, sums, seen, remains, forgotten)

    def reorder(self, classes: list[str]) -> "Contents":
        """Returns the same contents with the columns of these classes, which must include all of its own."""
        return replace(self, classes=classes, sums=self.head.relabel(self.sums, label_numbers(self.classes, classes)))

    def clear_remains(self, images: CheckedImages, digests: Collection[bytes], monitor: Monitor) -> "Contents":
        """Returns the contents without what remains of these digests' images, which must be among `images`."""
        wanted = self._list_remains(digests)
        return self._subtract_remains(sum_images(self.model, images, wanted, monitor)) if wanted else self

    def _list_remains(self, digests: Collection[bytes]) -> Seen:
        """Those of these images that are in forgotten classes, with each class's number for its name."""
        classes = enumerate(self.forgotten)
        return Seen((digest, str(n)) for n, one in classes for digest in one.digests.elements() if digest in digests)

    def _subtract_remains(self, part: "Contents") -> "Contents":
        """The contents without a part of `_list_remains`."""
        taken = part.reorder([str(number) for number in range(len(self.forgotten))]).sums
        totals = np.array([one.total for one in self.forgotten])
        counts = np.array([one.digests.total() for one in self.forgotten])
        sums = cast(Discriminant, self.head).subtract_dropped(self.sums, totals, counts, taken)
        left = [ForgottenClass(Counter(), total) for total in totals - padded(taken.totals, len(totals))]
        for (digest, number), count in (self._list_remains(self.remaining) - part.seen).items():
            left[int(number)].digests[digest] = count
        left = [one for one in left if one.digests.total() > 1]
        remains = self.remains - int(counts.sum()) + sum(one.digests.total() for one in left)
        return replace(self, sums=sums, remains=remains, forgotten=left)

    def _make_room_for(self, other: "Contents") -> "Contents":
        """The contents without what remains of the other's images. Its sums must be of such images alone."""
        shared = self._list_remains(other.remaining.union(digest for digest, _ in other.seen))
        if not shared:
            return self
        numbers = dict(shared.elements())
        part = other.rename({name: numbers[digest] for digest, name in other.seen if digest in numbers})
        if other.remains or part.seen != shared:
            raise UserError(_COUNTS_TWICE)
        return self._subtract_remains(part)


def load_additive(store: Store, purpose: str, backbone: str | None = None) -> Model:
    """Returns the store's model, or says that its method cannot serve this purpose and names the one that can."""
    model = load(store.path, backbone)
    if not model.method.additive:
        raise UserError(
            f"{store.path} is a model of {model.record.config['method']}, which cannot {purpose}: what it has learned "
            "is not plain sums. The method lda can. Learn a new model with --method lda."
        )
    return model


def read(store: Store, model: Model, generation: Generation | None = None) -> Contents:
    """Returns the contents of a store's current generation, or of another. `model` must have the same settings."""
    generation = generation or store.latest()
    record, head = generation.record, cast(AdditiveHead, model.method.main.head)
    state = restore(store, record, model, generation.state()).state.stages["main"].head
    sums = head.recall(state, store.ledger(len(record.lessons), "main"))
    return Contents(model, record.classes, sums, generation.seen(), record.remains, generation.forgotten())


def check_arithmetic(model: Model, learned: Sequence[str], advice: str) -> None:
    """Refuses to subtract images whose features would not come out here as they did when they were `learned`."""
    here = model.method.for_learning().main.encoder.arithmetic
    if set(learned) != {here}:
        raise UserError(
            f"The images were learned in the arithmetic {' and '.join(learned)}, and here it is {here}. Each rounds "
            f"in its own way, as int8 does on each kind of CPU and version of ONNX Runtime. {advice}"
        )
    if here == "bfloat16":
        logger.warning("This model learned in bfloat16, whose rounding stays behind. Learned anew, it would not.")


def sum_images(model: Model, images: CheckedImages, wanted: Seen, monitor: Monitor) -> Contents:
    """Returns the contents of a model that has learned `wanted`, all of whose images are among `images`."""
    places, entries = {digest: row for row, digest in enumerate(images.digests)}, list(wanted.elements())
    rows, classes = np.array([places[digest] for digest, _ in entries]), sorted({name for _, name in entries})
    main, adapter = model.method.for_learning().main, model.state.stages["main"].adapter
    features = main.encoder(
        adapter, images.images.images, rows, np.zeros(len(rows), np.int32), Context(monitor=monitor)
    )
    sums = cast(AdditiveHead, main.head).summed(features, label_numbers([name for _, name in entries], classes))
    return Contents(model, classes, sums, wanted)


def admit(
    store: Store, model: Model, images: CheckedImages, relabelled: Seen, monitor: Monitor
) -> tuple[Model, Revision]:
    """Returns the model that is to learn these images: without their remains, and without the `relabelled` ones."""
    generation, returning = store.latest(), set(images.digests)
    forgotten = generation.forgotten()
    if not relabelled and all(returning.isdisjoint(one.digests) for one in forgotten):
        return model, Revision({}, forgotten)
    contents = read(store, model, generation)
    advice = "Some must first be taken out of another or a forgotten class. Learn them where they were learned."
    check_arithmetic(model, model.record.arithmetic, advice)
    contents, moments = contents.clear_remains(images, returning, monitor), dict[int, Moments]()
    if relabelled:
        contents = contents.minus(sum_images(model, images, relabelled, monitor))
    if contents.classes:
        state = _solve_state(contents, moments)
    else:  # every image moves, so the model begins again
        state, contents = learner.init(model.method), replace(contents, remains=0, forgotten=[])
    introduced = [model.record.introduced[label] for label in label_numbers(contents.classes, model.classes)]
    record = replace(model.record, classes=contents.classes, introduced=introduced, remains=contents.remains)
    return replace(model, state=state, record=record), Revision(moments, contents.forgotten, relabelled)


def commit(
    store: Store, contents: Contents, command: str, images: int, purge: bool = False, files: Files | None = None
) -> Record:
    """Solves the head from the contents, as the next generation of their model. The store must be open for writing."""
    model, classes = contents.model, contents.classes
    state = _solve_state(contents, store.ledger(len(model.record.lessons), "main"))
    lesson = Lesson(command, images, len(set(classes) - set(model.classes)), "")
    record = replace(model.record, remains=contents.remains).after(lesson, classes)
    store.commit(record, arrays.flatten(state), contents.seen, purge, contents.forgotten, files)
    return record


def _solve_state(contents: Contents, ledger: Ledger) -> learner.State:
    model, head = contents.model, contents.head.solve(contents.sums, ledger)
    tasks = dict(zip(model.classes, model.state.owners.tolist(), strict=True))
    class_tasks = [tasks.get(name, max(tasks.values()) + 1) for name in contents.classes]  # new classes make a new task
    owners = np.unique(class_tasks, return_inverse=True)[1].astype(np.int32)  # without gaps where a task has gone
    return learner.State({"main": model.state.stages["main"]._replace(head=head)}, owners, model.state.threshold)
