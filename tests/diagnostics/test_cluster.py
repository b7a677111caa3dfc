"""Two real processes on 127.0.0.1, of which one has a fault."""

import contextlib
import socket

import pytest

from boostcl_jax.diagnostics.findings import Finding, agree
from boostcl_jax.runtime.hosts import Hosts
from tests import children, synthetic


@pytest.fixture
def cluster(settings, tmp_path):
    """Each host's status and output, when the second has further flags or first calls `prepare`."""

    def run(*flags, config="folder:ncm", prepare=children.trust_no_late_file, devices=1):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num-processes=2", "--host-timeout=10"]
        words = ["doctor", f"--config={config}", *synthetic.flags(settings), f"--workdir={tmp_path}/run", *joining]
        with contextlib.ExitStack() as stack:
            hosts = [
                stack.enter_context(children.started([*words, "--process-id=0"], 1, children.trust_no_late_file)),
                stack.enter_context(children.started([*words, "--process-id=1", *flags], devices, prepare)),
            ]
            return [host.finish() for host in hosts], [host.output for host in hosts]

    return run


@pytest.mark.processes
def test_all_hosts_learn_what_fails_on_one(cluster, tmp_path):
    statuses, (first, second) = cluster("--config.data.source=absent", f"--workdir={tmp_path}/own")
    assert statuses == [2, 2], first + second
    assert "On host 1: There is no folder absent" in first
    assert "What host 1 wrote" in first
    assert "2 checks failed: data, workdir." in first
    assert "failed" not in second
    assert list(tmp_path.iterdir()) == []


@pytest.mark.processes
def test_the_devices_are_checked_before_anything_uses_them(cluster):
    statuses, (first, second) = cluster(devices=2)
    assert all(statuses), first + second
    assert "The hosts have 1, 2 devices." in first + second


@pytest.mark.slow
@pytest.mark.processes
def test_two_sound_hosts_train_together(cluster, tmp_path):
    statuses, (first, second) = cluster(config="folder")
    assert statuses == [0, 0], first + second
    assert "2 x cpu on 2 hosts" in first
    assert "The main stage compiles" in first
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.processes
def test_a_host_that_fails_in_a_step_says_so_and_the_other_stops(cluster):
    statuses, (first, second) = cluster(config="folder", prepare=children.fail_in_a_step)
    assert statuses[0] not in (0, None), first
    assert statuses[1] == 1
    assert "Host 1 has lost touch" in second
    assert "RESOURCE_EXHAUSTED" in second


def test_hosts_that_differ_fail_and_a_warning_on_one_is_kept(monkeypatch):
    def among(*findings):
        monkeypatch.setattr("boostcl_jax.diagnostics.findings.exchange", lambda *_: findings)
        return agree(findings[0], Hosts(0, len(findings)))

    old, new = (Finding("Fine.", facts={"jax": version}, alike={"jax": version}) for version in ("0.10", "0.12"))
    assert among(old, old)[:4] == old[:4]
    differing = among(old, old, new)
    assert differing[:2] == ("The hosts differ in jax (0.10 on host 0, 0.12 on host 2).", "failed")
    assert differing.facts["by_host"] == [old.facts, old.facts, new.facts]
    assert among(Finding("Fine."), Finding("Slow.", "warning", "Wait."))[:3] == ("On host 1: Slow.", "warning", "Wait.")
