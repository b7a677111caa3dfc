"""When a model's files are written: at once, or by a thread of their own while the devices go on working."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from boostcl_jax.runtime import devices
from boostcl_jax.runtime.hosts import ALONE, Hosts

Job = Callable[[], object]

BARRIER_TIMEOUT = 3600  # seconds that a host waits for the others' writes; a dead one is noticed long before
_BARRIER_NUMBERS = itertools.count()  # a barrier's name serves only once, and all hosts count alike


class Writer:
    """Makes every write at once. Arrays that a job reads must never change, as a `BackgroundWriter` reads later."""

    def __init__(self, hosts: Hosts = ALONE) -> None:
        self.hosts = hosts

    def write(self, job: Job, size: int = 0) -> None:
        """Makes a write that holds `size` bytes of memory until it is done."""
        job()

    def overwrite(self, name: str, job: Job) -> None:
        """Makes a write that outdates the earlier ones of this name."""
        job()

    def commit(self, job: Job) -> None:
        """Has the leading host run `job` once all hosts have made their earlier writes. Every host must call it."""
        self._wait_for_hosts("ledgers written")
        if self.hosts.leads:
            job()
        self._wait_for_hosts("task committed")

    def once_committed(self, action: Job) -> None:
        """Runs `action` on the caller's thread, and not before the last commit is complete."""
        action()

    def settle(self) -> None:
        """Returns when the last commit is complete. Every host must call it."""

    def is_idle(self) -> bool:
        """Returns whether it is certain that no write is under way, and that none will begin."""
        return True

    def _wait_for_hosts(self, name: str) -> None:
        self.hosts.wait(name)


AT_ONCE = Writer()


class BackgroundWriter(Writer):
    """Makes the same writes in the same order on another thread, so a kill leaves what it could have left anyway.

    After a failure nothing more is written, and the next call of any method raises the error.

    Args:
        hosts: The hosts that write together. Their threads meet through JAX's coordination service, as Orbax's own do.
            A collective on the devices would race with those of the main thread.
        room: The bytes that unfinished writes may hold. A `write` beyond that waits for earlier ones.
    """

    def __init__(self, hosts: Hosts, room: int) -> None:
        from orbax.checkpoint import multihost  # slow to import, and two threads must not import at once

        super().__init__(hosts)
        # Orbax's barrier is of all processes, and one of them may be learning a model by itself.
        self._barrier = multihost.get_barrier_sync_fn() if hosts.count > 1 else None
        self.room = room
        self._thread = ThreadPoolExecutor(1, "boostcl-writer")
        self._thread.submit(lambda: None).result()  # a Ctrl-C while a later `submit` starts it would make a second
        self._finished = threading.Event()
        self._backlog = deque[tuple[Future[None], int]]()  # unfinished writes, with the bytes that they hold
        self._latest = dict[str, list[Job]]()  # by name, the write that has not begun
        self._actions = deque[Job]()
        self._commit: Future[None] | None = None
        self._failure: BaseException | None = None

    def write(self, job: Job, size: int = 0) -> None:
        while size and self._backlog and size + sum(held for _, held in self._backlog) > self.room:
            self._backlog.popleft()[0].result()
        future = self._submit(job)
        if size:
            self._backlog.append((future, size))

    def overwrite(self, name: str, job: Job) -> None:
        """Never waits. A write of this name that has not begun is dropped, and its memory freed."""
        self._latest.get(name, []).clear()  # a cancelled future would keep its job until the thread got to it
        self._latest[name] = slot = [job]
        self._submit(lambda: _take_and_run(slot))

    def commit(self, job: Job) -> None:
        self.settle()
        self._commit = self._submit(lambda: Writer.commit(self, job))

    def once_committed(self, action: Job) -> None:
        """Never waits. Actions are held, in order, until a later call finds the commit complete."""
        self._actions.append(action)
        if self._commit is None or self._commit.done():
            self.settle()
        self._raise_failure()

    def settle(self) -> None:
        if self._commit:
            self._commit.result()
        actions, self._actions = self._actions, deque()  # so that none follows one that raises
        for action in actions:
            action()
        self._raise_failure()

    def close(self) -> None:
        """Returns when all is written. If that wait is interrupted, even often, only the write in hand is finished."""
        last = self._thread.submit(self._finished.set)
        try:
            last.result()
        except BaseException as interruption:
            self._failure = self._failure or interruption  # so that no other write begins
            # A lone host keeps the model's lock until then, and can go on to clear what is not committed.
            while self.hosts.count == 1 and not last.done():
                with contextlib.suppress(KeyboardInterrupt):
                    last.result()
            raise
        finally:
            self._thread.shutdown(cancel_futures=True)
        self.settle()

    def is_idle(self) -> bool:
        return self._finished.is_set()

    def _submit(self, job: Job) -> Future[None]:
        def run() -> None:
            self._raise_failure()
            try:
                job()
            except BaseException as error:
                self._failure = error
                raise

        self._raise_failure()
        return self._thread.submit(run)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _wait_for_hosts(self, name: str) -> None:
        if self._barrier:
            self._barrier(key=f"boostcl {name} {next(_BARRIER_NUMBERS)}", timeout_ms=1000 * BARRIER_TIMEOUT)


def room() -> int:
    """Returns the bytes that a host sets aside for what is waiting to be written."""
    return devices.host_memory() // 16


@contextlib.contextmanager
def open_writer(hosts: Hosts, background: bool) -> Iterator[Writer]:
    """Yields a writer. However the block ends, its writes are finished, or their failure is raised."""
    # A TPU pod can run without `jax.distributed`, and its hosts then have only their devices to meet by.
    if background and (hosts.count == 1 or jax.distributed.is_initialized()):
        with contextlib.closing(BackgroundWriter(hosts, room())) as writer:
            yield writer
    else:
        yield Writer(hosts)


def _take_and_run(slot: list[Job]) -> None:
    try:
        job = slot.pop()
    except IndexError:  # a later write has outdated it
        return
    job()
