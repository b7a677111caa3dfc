"""A model of plain sums as a value that can be added, subtracted and relabelled, by class name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from boostcl_jax.errors import UserError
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
from boostcl_jax.workflows.steps.check_images import Checked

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
        sums = self.head.add(self.sums, other.ordered(classes).sums)
        return Contents(self.model, classes, sums, self.seen + other.seen, self.remains + other.remains)

    def minus(self, other: "Contents") -> "Contents":
        """Returns these contents without the other's, which must be among them. A class with no image left goes."""
        sums, seen = self.head.subtract(self.sums, other.ordered(self.classes).sums), self.seen - other.seen
        emptied = set(self.classes) - {name for _, name in seen}
        return Contents(self.model, self.classes, sums, seen, self.remains - other.remains).renamed(
            dict.fromkeys(emptied, None)
        )

    def renamed(self, names: Mapping[str, str | None]) -> "Contents":
        """Returns the contents with classes under other names. Classes of one name join, and one of None goes."""
        if not names:
            return self
        now, staying = [names.get(name, name) for name in self.classes], set(self.classes) - set(names)
        placed = (new for old, new in zip(self.classes, now, strict=True) if old == new or new not in staying)
        classes, seen = [name for name in dict.fromkeys(placed) if name is not None], Seen()
        for (digest, name), count in self.seen.items():
            if (kept := names.get(name, name)) is not None:
                seen[digest, kept] += count
        sums = self.head.relabel(self.sums, _labels(now, classes))
        return Contents(self.model, classes, sums, seen, self.remains + self.seen.total() - seen.total())

    def ordered(self, classes: list[str]) -> "Contents":
        """Returns the same contents with the columns of these classes, which must include all of its own."""
        return replace(self, classes=classes, sums=self.head.relabel(self.sums, _labels(list(self.classes), classes)))


def opened(store: Store, purpose: str, backbone: str | None = None) -> Model:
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


def of_images(model: Model, images: Checked, wanted: Seen, monitor: Monitor) -> Contents:
    """Returns the contents of a model that has learned `wanted`, all of whose images are among `images`."""
    places, entries = {digest: row for row, digest in enumerate(images.digests)}, list(wanted.elements())
    rows, classes = np.array([places[digest] for digest, _ in entries]), sorted({name for _, name in entries})
    main, adapter = model.method.for_learning().main, model.state.stages["main"].adapter
    features = main.encoder(
        adapter, images.images.images, rows, np.zeros(len(rows), np.int32), Context(monitor=monitor)
    )
    sums = cast(AdditiveHead, main.head).summed(features, _labels([name for _, name in entries], classes))
    return Contents(model, classes, sums, wanted)


def commit(store: Store, contents: Contents, command: str, images: int, purge: bool = False) -> Record:
    """Solves the head from the contents, as the next generation of their model. The store must be open for writing."""
    model, classes = contents.model, contents.classes
    head = contents.head.solve(contents.sums, store.ledger(len(model.record.lessons), "main"))
    tasks = dict(zip(model.classes, model.state.owners.tolist(), strict=True))
    brought = [tasks.get(name, max(tasks.values()) + 1) for name in classes]
    owners = np.unique(brought, return_inverse=True)[1].astype(np.int32)
    state = learner.State({"main": model.state.stages["main"]._replace(head=head)}, owners, model.state.threshold)
    record = replace(model.record, remains=contents.remains).after(
        Lesson(command, images, len(set(classes) - set(tasks)), ""), classes
    )
    store.commit(record, arrays.flatten(state), contents.seen, purge)
    return record


def _labels(names: list[str | None], classes: list[str]) -> np.ndarray:
    columns: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return np.array([columns.get(name, -1) for name in names])
