"""The state of a training loop after its latest epoch, for a task that is not finished."""

import functools
import logging

from etils import epath

from boostcl_jax.errors import DamagedModel
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.storage import arrays
from boostcl_jax.storage.writer import AT_ONCE, Writer

logger = logging.getLogger(__name__)


class DiskProgress:
    """A `Progress` that keeps each loop's latest epoch on disk, which the leading host writes and reads.

    Args:
        folder: Where the epochs go. Its name must stand for the task's data and config.
        hosts: The hosts that train together. All of them get the restored state.
        writer: Makes the writes. If it is slower than the epochs, it skips some.
    """

    def __init__(self, folder: epath.Path, hosts: Hosts, writer: Writer = AT_ONCE) -> None:
        self.folder, self.hosts, self.writer = folder, hosts, writer

    def save(self, name: str, epochs_done: int, state: PyTree) -> None:
        if self.hosts.leads:
            write = functools.partial(_write, self.folder / name, epochs_done, arrays.flatten(state))
            self.writer.overwrite(name, write)

    def restore(self, name: str, initial: PyTree) -> tuple[int, PyTree]:
        epoch, state = 0, initial
        if self.hosts.leads and (self.folder / name / "latest.json").exists():
            try:
                saved = arrays.read_json(self.folder / name / "latest.json")["epoch"]
                state = arrays.unflatten(initial, arrays.load(self.folder / name / f"epoch-{saved}"))
                epoch = saved
                logger.info("Resuming the %s's training after epoch %d.", name, epoch)
            except (DamagedModel, KeyError):
                logger.warning("The %s's saved epoch is damaged, so its training starts again.", name)
        epoch, state = self.hosts.broadcast((epoch, state))
        return int(epoch), state


def _write(folder: epath.Path, epoch: int, state: arrays.Arrays) -> None:
    arrays.save(folder / f"epoch-{epoch}", state)
    arrays.write_json(folder / "latest.json", {"epoch": epoch})
    for entry in list(folder.iterdir()):
        if entry.name.startswith("epoch-") and entry.name != f"epoch-{epoch}":
            arrays.remove(entry)
