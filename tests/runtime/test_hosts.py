"""Real processes on 127.0.0.1 give the results of one device."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from boostcl_jax import load
from boostcl_jax.storage.store import Store
from tests import children, speed, synthetic

pytestmark = pytest.mark.processes
LOCAL = Path(__file__).parents[2] / "launch" / "local.py"


@contextlib.contextmanager
def started(words, processes, devices, prepare=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [
            f"--coordinator=127.0.0.1:{probe.getsockname()[1]}",
            f"--num-processes={processes}",
            "--host-timeout=10",
        ]
    places = [[*cluster, f"--process-id={index}"] for index in range(processes)] if processes > 1 else [[]]
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(children.started([*words, *place], devices, prepare)) for place in places]


def finish(words, processes, devices, prepare=None):
    with started(words, processes, devices, prepare) as hosts:
        statuses, outputs = [host.finish() for host in hosts], [host.output for host in hosts]
    assert statuses == [0] * processes, "\n".join(outputs)
    return outputs


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """Of one block: every process traces and compiles it anew, and what hosts exchange is the same at any depth."""
    return synthetic.write_backbone(tmp_path_factory.mktemp("shallow"), synthetic.backbone_tensors(depth=1), depth=1)


@pytest.fixture(scope="module")
def train(backbone, tmp_path_factory):
    """Seven classes of 13 images in batches of 11, and five views: nothing divides."""
    data = synthetic.write_benchmark(tmp_path_factory.mktemp("data"), classes=7, noise=120)
    more = {"data__source": data, "data__num_tasks": 3, "train__batch_size": 11, "train__epochs": 5, "head__views": 5}
    return ["train", "--config=folder", *synthetic.flags(synthetic.settings(backbone, **more))]


@pytest.fixture(scope="module")
def reference(train, tmp_path_factory):
    """On one device, and compiled with XLA's defaults, so that the others' quick flags are held to those too."""
    workdir = tmp_path_factory.mktemp("one-device")
    with speed.default_flags():
        finish([*train, "--workdir", workdir], processes=1, devices=1)
    return workdir


def assert_same_model(ours, theirs):
    tasks = Store(theirs).current()
    state, expected = Store(ours).state(tasks), Store(theirs).state(tasks)
    for name in expected:
        if name.endswith(("prompts", "weights", "alphas", "ridges")):
            np.testing.assert_allclose(
                state[name], expected[name], atol=1e-3 * np.abs(expected[name]).max(), err_msg=name
            )
    images = [synthetic.image(number % 7, 5000 + number, noise=120) for number in range(300)]
    assert np.mean(np.equal(load(ours).predict(images), load(theirs).predict(images))) >= 0.99


def scores_of(workdir):
    return [lesson.scores for lesson in Store(workdir).record().lessons]


def test_two_processes_of_two_devices_match_one_device_although_one_rounds_otherwise(train, reference, tmp_path):
    words = [*train, "--workdir", tmp_path, "--config.head.schedule=batched", "--config.train.micro_batch=2"]
    words.append("--config.data.pipeline=device")  # as on accelerators, and unlike the reference
    leader, follower = finish(words, processes=2, devices=2, prepare=children.round_otherwise_and_print_what_compiles)
    assert_same_model(tmp_path, reference)
    assert scores_of(tmp_path) == scores_of(reference)
    assert json.loads((tmp_path / "results.json").read_text())["devices"] == {"kind": "cpu", "count": 4, "hosts": 2}
    assert "FAA" in leader
    assert "task" not in follower
    assert leader.count("Compiled []") == follower.count("Compiled []") == 2, leader + follower


@pytest.mark.slow
def test_two_hosts_reuse_the_training_of_an_earlier_run(train, reference, tmp_path):
    words = [*train, "--reuse", tmp_path / "reuse"]
    finish([*words, "--workdir", tmp_path / "first"], processes=2, devices=1)
    finish([*words, "--workdir", tmp_path / "second"], processes=2, devices=1, prepare=children.refuse_to_train)
    np.testing.assert_equal(Store(tmp_path / "second").state(3), Store(tmp_path / "first").state(3))
    assert_same_model(tmp_path / "second", reference)


def test_arrays_of_any_shape_arrive_whole_through_four_programs():
    def arrays(host):
        rng = np.random.default_rng(host)
        floats = [rng.standard_normal(shape, np.float32).T for shape in [(0, 3), (5,), (7, 3), (70, 300), (600, 501)]]
        return [*floats, rng.random(13) < 0.5, rng.integers(0, 256, (3, 5), np.uint8), host - 7, np.float32(np.nan)]

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        places = [(arrays(host), f"127.0.0.1:{probe.getsockname()[1]}", host) for host in (0, 1)]
    with children.FORKS.Pool(2) as pool:
        found = pool.starmap_async(children.exchange, places, chunksize=1).get(timeout=120)
    for broadcast, gathered, adopted, programs in found:
        assert adopted.tolist() == [0, 1]
        np.testing.assert_equal(broadcast, arrays(1))
        np.testing.assert_equal(gathered, list(map(np.stack, zip(arrays(0), arrays(1), strict=True))))
        assert len(programs) == 4, programs


@pytest.mark.slow
@pytest.mark.parametrize("method", ["layup", "anacp"])
def test_what_the_leader_alone_decides_reaches_the_other_host(train, tmp_path, method):
    words = [*train, f"--config=folder:{method}", "--config.train.epochs=0"]
    for processes in (1, 2):
        finish([*words, "--workdir", tmp_path / str(processes)], processes, devices=1)
    assert_same_model(tmp_path / "2", tmp_path / "1")


@pytest.mark.slow
@pytest.mark.parametrize(("method", "sieve"), [("hide", "test"), ("cpp", "off")])
def test_a_host_that_rounds_otherwise_changes_no_filter_candidate_or_cluster(train, tmp_path, method, sieve):
    words = [*train, f"--config=folder:{method}", f"--config.routing.filter={sieve}", "--config.replay.epochs=2"]
    finish([*words, "--workdir", tmp_path / "alike"], 2, devices=1)
    finish([*words, "--workdir", tmp_path / "unlike"], 2, 1, prepare=children.round_otherwise_on_the_second_host)
    np.testing.assert_equal(Store(tmp_path / "unlike").state(3), Store(tmp_path / "alike").state(3))
    assert scores_of(tmp_path / "unlike") == scores_of(tmp_path / "alike")


@pytest.mark.parametrize(("victim", "processes", "devices"), [(1, 1, 3), pytest.param(0, 3, 1, marks=pytest.mark.slow)])
def test_a_killed_run_resumes_on_another_topology(train, reference, tmp_path, victim, processes, devices):
    words = [*train, "--workdir", tmp_path]
    with started(words, processes=2, devices=2) as hosts:
        deadline = time.monotonic() + 300
        while not (
            Store(tmp_path).current()
            and (saved := list(tmp_path.glob("progress/*/*/latest.json")))
            and is_early(saved[0])
        ):
            assert time.monotonic() < deadline and all(host.is_alive() for host in hosts)
            time.sleep(0.005 if (tmp_path / "task-0001").exists() else 0.05)
        hosts[victim].kill()
        assert hosts[1 - victim].finish(timeout=90) not in (0, None)
    assert Store(tmp_path).current() < 3
    assert "after epoch" in finish(words, processes, devices)[0]
    assert_same_model(tmp_path, reference)


def test_a_write_that_fails_on_one_host_stops_all_and_is_never_committed(train, tmp_path):
    words = [*train, "--config=folder:ridge+boost", "--workdir", tmp_path]
    with started(words, 2, devices=1, prepare=children.lose_the_second_hosts_disk_in_task_2) as (leader, follower):
        assert follower.finish() == 1 and "No space left" in follower.output
        assert leader.finish(timeout=90) not in (0, None)
        assert "task 1/3:" in leader.output and "task 2/3:" not in leader.output
    assert Store(tmp_path).current() == 1
    Store(tmp_path).latest().check()


def is_early(latest):
    """Whether a task is in its first epochs. The file may vanish with the task that it belongs to."""
    with contextlib.suppress(FileNotFoundError):
        return json.loads(latest.read_text())["epoch"] < 3
    return False


def test_learn_and_bench_through_the_local_launcher(boostcl, backbone, dataset, tmp_path):
    launch = [sys.executable, LOCAL, "--processes=2", "--skip-doctor", "--"]
    learn = [dataset / "train", "--method=ridge+boost", *synthetic.flags(synthetic.settings(backbone, head__views=3))]
    subprocess.run([*launch, "learn", tmp_path / "two", *learn], check=True, timeout=300)
    boostcl("learn", tmp_path / "one", *learn)
    assert_same_model(tmp_path / "two", tmp_path / "one")
    assert Store(tmp_path / "two").latest().seen() == Store(tmp_path / "one").latest().seen()

    bench = ["bench", "schedule", "--n=50", "--width=64", "--views=3", "--classes=6", "--repeats=1"]
    subprocess.run([*launch, *bench, "--json", tmp_path / "bench.json"], check=True, timeout=300)
    assert json.loads((tmp_path / "bench.json").read_text())["devices"]["hosts"] == 2


@pytest.mark.slow
def test_the_real_doctor_goes_before_a_launch_into_a_bucket(train, bucket):
    words = [sys.executable, LOCAL, "--processes=2", "--", *train, "--config=folder:ridge", f"--workdir={bucket.url}/a"]
    launched = subprocess.run(words, capture_output=True, text=True, timeout=500)
    assert launched.returncode == 0, launched.stderr
    assert "The run is ready." in launched.stderr and "FAA" in launched.stdout
    assert bucket.names("a/results.json") and not bucket.names("a/.")


def test_a_single_host_opens_no_connection_even_inside_a_cluster_job(train, tmp_path):
    watched = (
        "import os, sys, jax\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(9))\n"
        "jax.distributed.initialize = lambda *_, **__: os._exit(8)\n"
        "import boostcl_jax.__main__"
    )
    job = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_PROCID": "0",
        "SLURM_LOCALID": "0",
    }
    words = [*train, "--config=folder:ncm", "--workdir", tmp_path]
    assert subprocess.run([sys.executable, "-c", watched, *words], env=os.environ | job, timeout=300).returncode == 0
