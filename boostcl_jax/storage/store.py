"""A model's folder: one generation for each step of its history, and a pointer to the current one.

A new generation is written beside the old ones and counts from the moment the pointer is replaced.
That is the only change a reader can see, so a crash leaves the model as before or as after.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np
from etils import epath

from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.storage import array_files, arrays, buckets, generation, writer
from boostcl_jax.storage.generation import Files, ForgottenClass, Generation, Seen
from boostcl_jax.storage.ledger import DiskLedger
from boostcl_jax.storage.progress import DiskProgress
from boostcl_jax.storage.record import FORMAT_VERSION, Lesson, Record, check_version

POINTER = "model.json"
ANALYSIS = "analysis.npz"  # from `train`; it holds features of single images
NETWORK_DELAY = 65  # seconds; NFS may deny a new file for up to a minute

T = TypeVar("T")


class Store:
    """A model's folder, or its gs:// path. Any number of processes may read it while one writes."""

    def __init__(self, path: str | os.PathLike[str], hosts: Hosts = ALONE) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UserError(f"Name a model by its folder, not by {path!r}.")
        if arrays.is_remote(path) and not os.fspath(path).startswith("gs://"):
            raise UserError(f"A model is kept in a folder or at a gs:// path, not at {path}.")
        self.path = (
            buckets.open_path(path) if arrays.is_remote(path) else epath.Path(Path(path).expanduser().absolute())
        )
        self.hosts, self.writer = hosts, writer.Writer(hosts)
        self._seen: Seen | None = None  # of this writer's last commit, which may not be on disk yet

    def is_export(self) -> bool:
        """Returns whether the folder holds an export instead."""
        return self.path.is_dir() and self._read_pointer().get("kind") == "export"

    def current(self) -> int:
        """Returns the number of the current generation, which is 0 for a folder that is new or empty."""
        if self.is_export():
            raise UserError(f"{self.path} is an export, which can only predict. Use the model it was made from.")
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, but a model is a folder.")
        tasks = self._read_pointer().get("tasks", 0)
        if not isinstance(tasks, int) or tasks < 0:
            raise DamagedModel(self.path / POINTER, "it names no task")
        return tasks

    def agreed(self) -> int:
        """Returns `current`, once every host is seen to find the same."""
        tasks = self.current()
        self._require_agreement(tasks)
        return tasks

    def latest(self) -> Generation:
        """Returns the current generation. Unless this process is the writer, read it inside `consistently`."""
        number = self.current()
        if not number:
            raise UserError(f"There is no model in {self.path}. Make one with `boostcl learn` or `boostcl train`.")
        return Generation(self.generation(number))

    def previous(self) -> Generation | None:
        """Returns the generation that `rollback` would go back to, if there is one."""
        undoable = self.current() > 1 and self._read_pointer().get("undoable")
        if not undoable or self.record().lessons[-1].command == "train":  # a run keeps no earlier Gram matrices
            return None
        return Generation(self.generation(self.current() - 1))

    def record(self) -> Record:
        """Returns the current generation's record."""
        return self.consistently(lambda: self.latest().record)

    def state(self, tasks: int) -> arrays.Arrays:
        """Returns the named arrays of a generation's state."""
        return Generation(self.generation(tasks)).state()

    def seen(self) -> Seen:
        """Returns the images that the model has learned. The store must be open for writing."""
        if self._seen is not None:
            return self._seen.copy()
        return self.latest().seen() if self.current() else Seen()

    def consistently(self, read: Callable[[], T]) -> T:
        """Returns what `read` finds while the pointer stands still. If a writer moves it meanwhile, it reads again.

        A generation is removed only after the pointer has left it, so no reader needs a lock.
        """
        while True:
            before = self._read_pointer()
            try:
                found = read()
            except (DamagedModel, OSError):
                if self._read_pointer() == before:
                    raise
            else:
                if self._read_pointer() == before:
                    return found

    def sizes(self) -> dict[str, int]:
        """Returns the bytes of the current generation's arrays: those that prediction needs, and the rest."""
        folder = self.generation(self.current())
        state = arrays.sizes(folder / "state")
        needed = sum(size for name, size in state.items() if arrays.for_prediction(name))
        grams = sum(sum(arrays.sizes(folder / "grams" / view).values()) for view in Generation(folder).ledgers())
        return {"state": needed, "grams": grams + sum(state.values()) - needed}

    def leftover_bytes(self) -> int:
        """Returns the size of what an interrupted writer left in a local folder, which the next one clears."""
        stale = [Path(self.generation(number)) for number in self._list_generations() if number > self.current()]
        return sum(file.stat().st_size for folder in stale for file in folder.rglob("*"))

    def generation(self, tasks: int) -> epath.Path:
        """Returns the folder of a generation."""
        return self.path / f"task-{tasks:04}"

    def ledger(self, tasks: int, stage: str) -> DiskLedger:
        """Returns the ledger in which a stage goes from the generation `tasks` to the next. Every host must call it."""
        self.writer.settle()
        previous, following = (self.generation(number) / "grams" / stage for number in (tasks, tasks + 1))
        return DiskLedger(previous if tasks else None, following, self.writer)

    def progress(self, token: str) -> DiskProgress:
        """Returns the place for the epochs of an unfinished task, whose data and config `token` stands for."""
        return DiskProgress(self.path / "progress" / token, self.hosts, self.writer)

    def check_vacant(self) -> None:
        """Refuses, as `writing` would, a folder that holds other files or has another writer. It makes no folder."""
        self.current()
        self._check_no_other_files()
        if (self.path / ".lock").exists():
            with self._lock():
                pass

    @contextlib.contextmanager
    def writing(self, background: bool = False) -> Iterator[None]:
        """Makes this process the model's only writer. What an interrupted writer left is cleared, before and after.

        Args:
            background: Whether ledgers, epochs and commits are written while the caller goes on. A commit is then
                complete only after `writer.settle()`, or when the block ends.
        """
        self.current()
        with self._lock():
            self.hosts.wait("folder checked")
            if self.hosts.leads:
                if not (self.path / POINTER).exists():
                    self._point_at(0)
                self._drop_uncommitted()
            self.hosts.wait("folder ready")
            self._require_agreement(self._wait_for_pointer())
            self._seen = None
            try:
                with writer.open_writer(self.hosts, background) as self.writer:
                    yield
            except BaseException:
                # Other hosts may still be writing, and so may this one if a Ctrl-C has cut its wait short.
                if self.hosts.count == 1 and self.writer.is_idle():
                    with contextlib.suppress(OSError, UserError):
                        self._drop_uncommitted()
                raise
            finally:
                self.writer = writer.Writer(self.hosts)

    def commit(
        self,
        record: Record,
        state: arrays.Arrays,
        seen: Seen | None = None,
        purge: bool = False,
        forgotten: Sequence[ForgottenClass] = (),
        files: Files | None = None,
    ) -> None:
        """Makes the record's last lesson the current generation. Its ledgers must have gone to the writer.

        Args:
            record: The model's record after the lesson.
            state: Its named arrays. They are copied, since the next task may change them before they are written.
            seen: All images that it has now learned.
            purge: Whether all earlier generations go in the same step, and with them `forgotten`.
            forgotten: The forgotten classes whose scatter remains.
            files: Where images came from, beyond what the last generation says.
        """
        number, learned = len(record.lessons), Seen(seen)
        state = {name: np.copy(array) for name, array in state.items()}

        def complete() -> None:
            listed = replace(record, ledgers=Generation(self.generation(number)).ledgers())
            earlier = Generation(self.generation(number - 1)).files() if learned and number > 1 else {}
            kept = () if purge else forgotten
            generation.write(self.generation(number), listed, state, learned, kept, earlier | (files or {}))
            self._point_at(number, undoable=not purge, purged=purge)
            self.prune(record)

        self.writer.commit(complete)
        self._seen = learned

    def commit_same_sums(self, record: Record, state: arrays.Arrays, seen: Seen, purge: bool = False) -> None:
        """`commit`, for a lesson that changes no ledger and no forgotten class."""
        before = self.latest()
        before.check()  # or the copy would hide any damage to the files
        array_files.copy(before.path / "grams", self.generation(len(record.lessons)) / "grams")
        self.commit(record, state, seen, purge, before.forgotten())

    def purge(self) -> None:
        """Removes all earlier generations, and the notes on forgotten classes. The store must be open for writing."""
        latest = self.latest()
        if latest.record.remains and latest.forgotten():  # a generation never changes, so this takes a new one
            record = latest.record.after(Lesson("forget", 0, 0, ""), latest.record.classes)
            self.commit_same_sums(record, latest.state(), latest.seen(), purge=True)
        self._point_at(self.current(), undoable=False, purged=True)
        self._drop_purged()

    def prune(self, record: Record) -> None:
        """Removes what is no longer needed, given the current generation's record.

        A run keeps every task's state and the last Gram matrices. Any other command keeps two whole generations.
        """
        self._drop_purged()
        arrays.remove(self.path / "progress")
        kept_whole = 1 if record.lessons[-1].command == "train" else 2
        for number in self._list_generations():
            if 0 < number <= len(record.lessons) - kept_whole:
                if record.lessons[number - 1].command == "train":
                    arrays.remove(self.generation(number) / "grams")
                    arrays.remove(self.generation(number) / "images")
                else:
                    arrays.remove(self.generation(number))

    def rollback(self) -> tuple[Record, Record]:
        """Undoes the last `learn` or correction. Returns the records before and after."""
        self.record()
        with self.writing():
            record = self.record()
            if record.lessons[-1].command == "train":
                raise UserError(f"There is no `learn` to undo: the last task of {self.path} came from `train`.")
            if len(record.lessons) == 1:
                raise UserError(f"{self.path} has learned only once. To start again, delete the folder.")
            if self._read_pointer().get("purged"):
                raise UserError(f"The history of {self.path} was purged, so its last change cannot be undone.")
            previous = self.previous()
            if not previous:
                raise UserError("Only the last change can be undone, and it has been.")
            previous.check()  # never trade a whole generation for a damaged one
            self._point_at(len(record.lessons) - 1, undoable=False)
            self._drop_uncommitted()
        return record, previous.record

    def _require_agreement(self, found: int) -> None:
        if len(np.unique(self.hosts.gather(found))) > 1:
            raise UserError(f"The hosts do not all see the same {self.path}. Name a shared folder or a gs:// path.")

    def _wait_for_pointer(self) -> bool:
        deadline = time.monotonic() + NETWORK_DELAY
        while not (self.path / POINTER).exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        return (self.path / POINTER).exists()

    def _read_pointer(self) -> dict[str, Any]:
        file = self.path / POINTER
        if file.exists():
            content = arrays.read_json(file)
            check_version(content, file)
            if content.get("kind") != "export" and "tasks" not in content:
                raise DamagedModel(file, "it names no task")
            return content
        if self._list_generations():
            raise DamagedModel(file, "the file is missing")
        return {}

    def _point_at(self, tasks: int, undoable: bool = True, purged: bool = False) -> None:
        pointer = {"format_version": FORMAT_VERSION, "kind": "model", "tasks": tasks, "undoable": undoable}
        moves = self._read_pointer().get("moves", 0) + 1  # tells a reader of a rollback that a `learn` has followed
        arrays.write_json(self.path / POINTER, pointer | {"purged": purged, "moves": moves})

    def _list_generations(self) -> list[int]:
        names = [path.name for path in self.path.iterdir()] if self.path.exists() else []
        return [int(match[1]) for name in names if (match := re.fullmatch(r"task-(\d{4,})", name))]

    def _drop_uncommitted(self) -> None:
        current = self.current()
        if current:
            self.record()  # a pointer that leads nowhere is no reason to delete anything
        for number in self._list_generations():
            if number > current:
                arrays.remove(self.generation(number))
        self._drop_purged()

    def _drop_purged(self) -> None:
        if self._read_pointer().get("purged"):
            for number in self._list_generations():
                if number < self.current():
                    arrays.remove(self.generation(number))
            arrays.remove(self.path / "progress")
            (self.path / ANALYSIS).unlink(missing_ok=True)

    def _check_no_other_files(self) -> None:
        present = [path.name for path in self.path.iterdir()] if self.path.exists() else []
        # A bucket lists a folder that was made in the console as an entry of its own, which does not exist.
        if POINTER not in present and any(name[0] != "." and (self.path / name).exists() for name in present):
            raise UserError(f"{self.path} holds other files and no model. Name a new or an empty folder.")

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Holds the writer's lock. In a folder, the operating system frees it when its holder dies."""
        if not self.hosts.leads:
            yield
            return
        self._check_no_other_files()
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                file = self.path / ".lock"
                stack.enter_context(
                    buckets.lock(file) if arrays.is_remote(file) else filelock.FileLock(file, timeout=0)
                )
            except filelock.Timeout:
                raise UserError(f"Another process is writing to {self.path}. Wait for it to finish.") from None
            except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
                raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
            yield
