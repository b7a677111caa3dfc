"""An additive model, whose state is plain sums over its images, as a value that can be added and subtracted.

Classes are matched by name. `forget`, `merge` and `rename --join` read such values, combine them and commit the result.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.labelled import label_numbers
from boostcl_jax.heads.protocol import AdditiveHead
from boostcl_jax.learning import learner
from boostcl_jax.model import Model, load, restore
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.storage import arrays
from boostcl_jax.storage.generation import Generation, Seen
from boostcl_jax.storage.record import Lesson, Record
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps.check_images import CheckedImages

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contents:
    """All that some images leave in an additive model.

    Attributes:
        model: The model whose method and settings they go with.
        classes: The class names, in the order of the sums' columns.
        sums: What its head has summed.
        seen: The images behind the sums.
        remains: The number of further images that remain in them from dropped classes.
    """

    model: Model
    classes: list[str]
    sums: PyTree
    seen: Seen
    remains: int = 0

    @property
    def head(self) -> AdditiveHead:
        """The head that knows the sums' arithmetic."""
        return cast(AdditiveHead, self.model.method.main.head)

    def plus(self, other: "Contents") -> "Contents":
        """Returns the contents of both. Classes of one name are one, and the other's new ones come last."""
        classes = list(dict.fromkeys(self.classes + other.classes))
        sums = self.head.add(self.sums, other.reorder(classes).sums)
        return Contents(self.model, classes, sums, self.seen + other.seen, self.remains + other.remains)

    def minus(self, other: "Contents") -> "Contents":
        """Returns these contents without the other's, which must be among them. A class with no image left goes."""
        sums, seen = self.head.subtract(self.sums, other.reorder(self.classes).sums), self.seen - other.seen
        emptied = set(self.classes) - {name for _, name in seen}
        rest = Contents(self.model, self.classes, sums, seen, self.remains - other.remains)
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
        for (digest, name), count in self.seen.items():
            new = names.get(name, name)
            if new is not None:
                seen[digest, new] += count
        sums = self.head.relabel(self.sums, label_numbers(renamed, classes))
        return Contents(self.model, classes, sums, seen, self.remains + self.seen.total() - seen.total())

    def reorder(self, classes: list[str]) -> "Contents":
        """Returns the same contents with the columns of these classes, which must include all of its own."""
        return replace(self, classes=classes, sums=self.head.relabel(self.sums, label_numbers(self.classes, classes)))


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
    return Contents(model, record.classes, sums, generation.seen(), record.remains)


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


def commit(store: Store, contents: Contents, command: str, images: int, purge: bool = False) -> Record:
    """Solves the head from the contents, as the next generation of their model. The store must be open for writing."""
    model, classes = contents.model, contents.classes
    head = contents.head.solve(contents.sums, store.ledger(len(model.record.lessons), "main"))
    tasks = dict(zip(model.classes, model.state.owners.tolist(), strict=True))
    class_tasks = [tasks.get(name, max(tasks.values()) + 1) for name in classes]  # new classes make a new task
    owners = np.unique(class_tasks, return_inverse=True)[1].astype(np.int32)  # without gaps where a task has gone
    state = learner.State({"main": model.state.stages["main"]._replace(head=head)}, owners, model.state.threshold)
    lesson = Lesson(command, images, len(set(classes) - set(tasks)), "")
    record = replace(model.record, remains=contents.remains).after(lesson, classes)
    store.commit(record, arrays.flatten(state), contents.seen, purge)
    return record
