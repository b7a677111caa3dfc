"""Writes in the background: nothing waits for them, and nothing is claimed before it is true."""

import errno
import logging
import threading
import weakref

import numpy as np
import pytest
from orbax.checkpoint import multihost

from boostcl_jax import learn, train
from boostcl_jax.learning import learner
from boostcl_jax.runtime.hosts import ALONE
from boostcl_jax.storage import array_files, generation, progress
from boostcl_jax.storage.progress import DiskProgress
from boostcl_jax.storage.store import Store
from boostcl_jax.storage.writer import BackgroundWriter
from tests import children, synthetic

slow = pytest.mark.slow
LONG = 60  # seconds; only a test that fails waits for this long


@pytest.fixture
def settings(backbone, dataset):
    return synthetic.settings(backbone, data__source=dataset, data__num_tasks=3)


@pytest.fixture
def held():
    """A writer with room for 10 bytes, whose thread is held up until the event is set."""
    writer, go = BackgroundWriter(ALONE, room=10), threading.Event()
    writer.write(lambda: go.wait(LONG))
    yield writer, go
    go.set()


def before_each_write(monkeypatch, act):
    for name in ("write_archive", "write_checkpoint"):
        write = getattr(array_files, name)
        monkeypatch.setattr(array_files, name, lambda to, arrays, write=write: (act(str(to)), write(to, arrays)))


@pytest.mark.parametrize("method", ["lda", pytest.param("ridge", marks=slow)])
def test_the_next_task_starts_while_the_last_is_written_and_unannounced(
    settings, tmp_path, monkeypatch, caplog, method
):
    caplog.set_level(logging.INFO, "boostcl_jax")
    run, learn_task, second_began, told, found = tmp_path / "run", learner.learn_task, threading.Event(), [], []

    def watched(method, state, *more):
        if len(state.owners) == 2:
            found.append((Store(run).current(), len(told), "task 1/3:" in caplog.text))
            second_began.set()
        return learn_task(method, state, *more)

    def callback(metrics):
        told.append((metrics["task"], Store(run).current(), threading.current_thread()))

    monkeypatch.setattr(learner, "learn_task", watched)
    before_each_write(monkeypatch, lambda folder: second_began.wait(LONG))
    train(f"folder:{method}", run, overrides=settings, callback=callback)
    assert found == [(0, 0, False)]
    assert told == [(task, task, threading.current_thread()) for task in (1, 2, 3)]
    assert all(f"task {task}/3:" in caplog.text for task in (1, 2, 3))
    Store(run).latest().check()
    assert Store(run).latest().seen().total() == (78 if method == "lda" else 0)


@pytest.mark.parametrize(
    "part", ["task-0002/grams", *(pytest.param(f"task-000{task}/state", marks=slow) for task in (2, 3))]
)
def test_a_failed_write_is_raised_and_the_tasks_before_it_stay(settings, tmp_path, monkeypatch, part):
    def fail(folder):
        if part in folder:
            raise OSError(errno.ENOSPC, "No space left on device")

    told, kept = [], int(part[8]) - 1
    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"Cannot write .*{part}.*No space"):
        before_each_write(patch, fail)
        train("folder:ridge", tmp_path, overrides=settings, callback=told.append)
    assert len(told) == Store(tmp_path).current() == len(list(tmp_path.glob("task-*"))) == kept
    assert not (tmp_path / "results.json").exists()
    assert len(train("folder:ridge", tmp_path, overrides=settings)["accuracy"]) == 3


def test_an_interrupted_run_finishes_the_commit_in_hand(settings, tmp_path, monkeypatch):
    learn_task, interrupted, told = learner.learn_task, threading.Event(), []

    def interrupt(method, state, *more):
        if len(state.owners):
            interrupted.set()
            raise KeyboardInterrupt
        return learn_task(method, state, *more)

    monkeypatch.setattr(learner, "learn_task", interrupt)
    before_each_write(monkeypatch, lambda folder: interrupted.wait(LONG))
    with pytest.raises(KeyboardInterrupt):
        train("folder:ridge", tmp_path, overrides=settings, callback=told.append)
    assert len(told) == Store(tmp_path).current() == 1


@pytest.mark.processes
def test_ctrl_c_again_and_again_does_not_clear_away_the_commit_in_hand(backbone, dataset, tmp_path):
    learn(tmp_path, dataset / "train", overrides=synthetic.settings(backbone))
    words = ["learn", tmp_path, dataset / "test"]
    with children.started(words, prepare=children.press_ctrl_c_again_and_again_in_a_commit) as child:
        assert child.finish() not in (0, None), child.output
    Store(tmp_path).latest().check()
    assert Store(tmp_path).current() == 2
    assert Store(tmp_path).record().ledgers == ["main/view-00"]


def test_nor_does_a_ctrl_c_that_lands_before_the_wait_for_it(backbone, dataset, tmp_path, monkeypatch):
    learn(tmp_path, dataset / "train", overrides=synthetic.settings(backbone))
    write, close, writers = generation.write, BackgroundWriter.close, []
    began, go = threading.Event(), threading.Event()

    def interrupted(writer):
        writers.append(writer)
        began.wait(LONG)
        raise KeyboardInterrupt

    monkeypatch.setattr(generation, "write", lambda *given: (began.set(), go.wait(LONG), write(*given)))
    monkeypatch.setattr(BackgroundWriter, "close", interrupted)
    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path, dataset / "test")
    go.set()
    close(writers[0])
    assert Store(tmp_path).current() == 2
    Store(tmp_path).latest().check()


def test_a_state_may_change_in_place_once_it_is_handed_over(backbone, dataset, tmp_path):
    learn(tmp_path, dataset / "train", overrides=synthetic.settings(backbone))
    store, go, prompts = Store(tmp_path), threading.Event(), np.zeros(3)
    record = store.record()
    with store.writing(background=True):
        store.writer.write(lambda: go.wait(LONG))
        store.commit(record.after(record.lessons[0], record.classes), {"prompts": prompts})
        prompts += 1  # as a plugin's `propose` might, for the next task
        go.set()
    np.testing.assert_array_equal(store.state(2)["prompts"], 0)


def test_a_process_that_learns_by_itself_waits_for_no_other(monkeypatch):
    monkeypatch.setattr(multihost, "get_barrier_sync_fn", lambda: pytest.fail("It would wait for the whole cluster."))
    writer, done = BackgroundWriter(ALONE, room=10), []
    writer.commit(lambda: done.append("commit"))
    writer.close()
    assert done == ["commit"]


def test_learn_tells_its_callback_nothing_of_a_commit_that_fails(backbone, dataset, tmp_path, monkeypatch):
    told = []
    before_each_write(monkeypatch, lambda folder: "state" in folder and open(tmp_path / "no" / "folder"))  # noqa: SIM115
    with pytest.raises(OSError, match="Cannot write"):
        learn(tmp_path / "model", dataset / "train", overrides=synthetic.settings(backbone), callback=told.append)
    assert (told, Store(tmp_path / "model").current()) == ([], 0)


def test_a_slow_disk_gets_only_the_latest_epoch_and_holds_no_other(held, tmp_path, monkeypatch):
    (writer, go), write, written, alive = held, progress._write, [], []
    monkeypatch.setattr(progress, "_write", lambda *given: (written.append(given[1]), write(*given)))
    folder = Store(tmp_path).path
    DiskProgress(folder, ALONE).save("main", 1, {"x": np.ones(3)})
    for epoch in (2, 3, 4):
        DiskProgress(folder, ALONE, writer).save("main", epoch, {"x": (state := np.full(3, epoch))})
        alive.append(weakref.ref(state))
    assert [state() is not None for state in alive] == [False, False, True]
    go.set()
    writer.close()
    assert written == [1, 4]
    assert sorted(path.name for path in tmp_path.glob("main/*")) == ["epoch-4", "latest.json"]
    np.testing.assert_equal(DiskProgress(folder, ALONE).restore("main", {"x": 0}), (4, {"x": [4, 4, 4]}))


def test_a_write_waits_only_when_there_is_no_room(held):
    (writer, go), done = held, []
    for number in (0, 1):
        writer.write(lambda number=number: done.append(number), size=5)
    assert done == []
    threading.Timer(0.05, go.set).start()
    writer.write(lambda: done.append(2), size=50)  # larger than the room, so it is held alone
    assert done[:2] == [0, 1]
    writer.close()
    assert done == [0, 1, 2]


def test_nothing_is_written_after_a_failure(held):
    (writer, go), done = held, []
    writer.overwrite("epoch", lambda: 1 / 0)
    writer.commit(lambda: done.append("commit"))
    writer.once_committed(lambda: done.append("announcement"))
    go.set()
    with pytest.raises(ZeroDivisionError):
        writer.close()
    assert done == []
