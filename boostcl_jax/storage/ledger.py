"""Gram matrices on disk, one folder a view, so that only the views at work or being written are in memory."""

from etils import epath

from boostcl_jax.runtime.context import Moments
from boostcl_jax.storage import arrays
from boostcl_jax.storage.writer import AT_ONCE, Writer


class DiskLedger:
    """A `Ledger` that reads the last task's folder and writes the next one's, leaving the first as it was."""

    def __init__(self, previous: epath.Path | None, following: epath.Path, writer: Writer = AT_ONCE) -> None:
        self.previous, self.following, self.writer = previous, following, writer
        self.revised = dict[int, Moments]()  # what is read in place of the last task's

    def get(self, view: int, /) -> Moments | None:
        if view in self.revised:
            return self.revised[view]
        return None if self.previous is None else Moments(**arrays.load(self.previous / f"view-{view:02}"))

    def __setitem__(self, view: int, moments: Moments, /) -> None:
        def save() -> None:  # a matrix that lies on a device is fetched only now, by the thread that writes
            arrays.save(self.following / f"view-{view:02}", arrays.flatten(moments))

        self.writer.write(save, size=sum(array.nbytes for array in moments))
