"""Commands in processes of their own, forked from one that has done the imports and has not started JAX."""

import contextlib
import errno
import functools
import io
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from boostcl_jax.cli import main
from boostcl_jax.errors import NumericalError
from boostcl_jax.heads import clusters
from boostcl_jax.learning import learner, prediction
from boostcl_jax.optimisation import loop
from boostcl_jax.runtime import process
from boostcl_jax.runtime.hosts import Hosts
from boostcl_jax.storage import array_files, arrays, generation, store
from boostcl_jax.workflows import train as benchmark

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["boostcl_jax.cli.train", "boostcl_jax.cli.learn", "orbax.checkpoint", "sklearn.cluster"])


class Child(FORKS.Process):
    """`boostcl WORDS` on this many CPU devices. It first calls `prepare`, a function of this module or none."""

    def __init__(self, words, log, devices, prepare):
        super().__init__()
        self.words, self.log, self.devices, self.prepare = list(map(str, words)), log, devices, prepare
        self.environment = dict(os.environ)

    def run(self):
        for stream in (1, 2):
            os.dup2(os.open(self.log, os.O_WRONLY | os.O_APPEND), stream)
        os.environ.update(self.environment)
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", self.devices)
        sys.argv[1:] = self.words
        if self.prepare:
            self.prepare()
        try:
            main.run()
        finally:
            jax.distributed.shutdown()  # as at the exit of a process that is no fork

    def finish(self, timeout=300):
        """Returns its exit status, or None if it is still running."""
        self.join(timeout)
        return self.exitcode

    @property
    def output(self):
        return Path(self.log).read_text()


@contextlib.contextmanager
def started(words, devices=2, prepare=None):
    with tempfile.NamedTemporaryFile() as log:
        child = Child(words, log.name, devices, prepare)
        child.start()
        try:
            yield child
        finally:
            child.kill()
            child.join()


def die_in_mid_write():
    def watch(event, arguments):
        if event == "os.rename" and "task-" in os.fspath(arguments[0]):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def press_ctrl_c_again_and_again_in_a_commit():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    write = generation.write

    def impatiently(*given):
        for _ in range(3):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
        write(*given)

    generation.write = impatiently


def refuse_to_train():
    loop.fit = lambda *_: sys.exit("It trained again.")


def fill_the_disk():
    sys.dont_write_bytecode = True  # neither cache may be left with cut entries
    jax.config.update("jax_enable_compilation_cache", False)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))


def save_to_a_full_disk(folder):
    """Returns the error of writing a checkpoint, and what was logged meanwhile."""
    logging.basicConfig(stream=(log := io.StringIO()), force=True)
    fill_the_disk()
    try:
        arrays.save(folder, {"weights": np.ones(10_000)}, checkpoint=True)
    except OSError as error:
        return str(error), log.getvalue()


def lose_the_second_hosts_disk_in_task_2():
    write = array_files.write_archive

    def failing(folder, arrays):
        if jax.process_index() == 1 and "task-0002" in os.fspath(folder):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, arrays)

    array_files.write_archive = failing


def count_cache_hits(folder, coordinator, processes, index):
    """Joins a cluster with this compilation cache or none, and compiles one program of all hosts twice."""
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    settings = {"platforms": "cpu", "compilation_cache_dir": folder, "persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
    process.configure(cached=folder is not None)
    process.join(coordinator, processes, index, timeout=30)
    events = []
    jax.clear_caches()  # joining has compiled the same program, with the cache off
    Hosts.of_run().gather(np.zeros(3))
    jax.clear_caches()
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    Hosts.of_run().gather(np.zeros(3))
    jax.distributed.shutdown()
    return events.count("/jax/compilation_cache/cache_hits")


def _compilations():
    """A list that gains the name of each program that goes to XLA from now on."""
    names = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    return names


def print_what_each_task_compiles():
    names, commit_task = _compilations(), benchmark.commit_task

    def counted(*arguments, **more):
        names.clear()
        result = commit_task(*arguments, **more)
        print(f"Compiled {names}", flush=True)
        return result

    benchmark.commit_task = counted


def round_otherwise_on_the_second_host():
    """There, every near tie falls the other way: some images' scores, the filter's confidence, and k-means."""
    score, confidence, assign = prediction.Predictor.__init__, learner.confidence, clusters._assign

    def flip(scorer, features):
        scores = np.array(scorer(features))
        scores[::5] = scores[::5, ::-1]
        return scores

    def with_flips(predictor, *given):
        score(predictor, *given)
        if jax.process_index():
            predictor.scorers = {name: functools.partial(flip, one) for name, one in predictor.scorers.items()}

    prediction.Predictor.__init__ = with_flips
    learner.confidence = lambda *given: confidence(*given) * (1 - 0.5 * jax.process_index())
    clusters._assign = lambda features, count, spectral: assign(features, count - jax.process_index(), spectral)


def round_otherwise_and_print_what_compiles():
    round_otherwise_on_the_second_host()
    print_what_each_task_compiles()


def exchange(arrays, coordinator, index):
    """Joins a cluster of two. Returns the arrays as the second host broadcasts them, as gathered, and the programs."""
    jax.config.update("jax_platforms", "cpu")
    process.configure(cached=False)
    process.join(coordinator, 2, index, timeout=30)
    jax.clear_caches()
    hosts, names = Hosts.of_run(), _compilations()
    found = hosts.broadcast(arrays, source=1), list(map(hosts.gather, arrays)), hosts.adopt(np.arange(2 + index)), names
    hosts.require_same("nothing", np.arange(3))
    with pytest.raises(NumericalError, match="disagree on the rows"):
        hosts.require_same("the rows", np.arange(3) + index)
    jax.distributed.shutdown()
    return found


def trust_no_late_file():
    store.NETWORK_DELAY = 0


def fail_in_a_step():
    def exhausted(*_):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    loop.fit = exhausted
