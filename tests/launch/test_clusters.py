import re
import shlex
from pathlib import Path

import pytest

from launch import slurm, tpu

pytestmark = pytest.mark.processes

POD = "--name pod --zone z"


def test_tpu_run_addresses_every_worker(dry_run):
    [(*words, script)] = dry_run(tpu, f"run {POD} --project p --internal-ip --skip-doctor -- train --config c")
    assert shlex.join(words) == "gcloud compute tpus tpu-vm ssh --worker=all --zone=z --project=p --internal-ip pod"
    assert ".boostcl/venv/bin/boostcl train --distributed --config c;" in script


@pytest.mark.parametrize("pause", [0, 0.6], ids=["while it runs", "after its end"])
def test_a_job_starts_once_although_gcloud_connects_again(machine, pause):
    machine.program(machine.worker / tpu.VENV / "bin/boostcl", 'note boostcl "$@"; sleep 0.5; echo done; exit 3')
    dropping = f"""for word; do script=${{word#*=}}; done; cd "$WORKER"
        timeout -s KILL 0.3 sh -c "$script" >/dev/null; sleep {pause}; exec sh -c "$script" """
    machine.program("gcloud", dropping)
    result = machine.launch("tpu", "run", *POD.split(), "--skip-doctor", "--", "train")
    assert (result.returncode, result.stdout, len(machine.calls("boostcl"))) == (3, "done\n", 1)
    assert "ended with status 3" in machine.launch("tpu", "status", *POD.split()).stdout


def test_a_detached_job_is_seen_and_stopped_and_keeps_others_out(machine):
    def ask(action, *more):
        return machine.launch("tpu", action, *POD.split(), *more)

    machine.program(machine.worker / tpu.VENV / "bin/boostcl", "echo result; echo progress >&2; sleep 20")
    assert "no job" in ask("stop").stdout
    assert ask("run", "--skip-doctor", "--detach", "--", "train").returncode == 0
    try:
        second = ask("run", "--skip-doctor", "--", "bench")
        assert second.returncode == 2 and "another job is running" in second.stderr
        assert re.search("-train-.* is running", ask("status").stdout)
        logs = ask("logs", "--worker=0")
        assert (logs.stdout, logs.stderr) == ("result\n", "progress\n")
    finally:
        assert "was stopped" in ask("stop").stdout
    assert sum("--worker=0" in call for call in machine.calls("gcloud")) == 1


def test_a_wheel_is_copied_before_it_is_installed(dry_run):
    wheel = Path("boostcl_jax-1-py3-none-any.whl").absolute()
    wheel.touch()
    copy, install = dry_run(tpu, f"install {POD} --wheel {wheel.name} --extras tpu,tfds")
    assert copy[4:] == ["scp", "--worker=all", "--zone=z", str(wheel), "pod:"]
    assert shlex.split(install[-1])[-1] == f"./{wheel.name}[tpu,tfds]"


def test_a_failed_copy_ends_the_install(machine):
    machine.program("gcloud", 'note gcloud "$@"; exit 5')
    Path("a.whl").touch()
    assert tpu.main(["install", *POD.split(), "--wheel=a.whl"]) == 5
    assert len(machine.calls("gcloud")) == 1


def test_workers_install_from_git(machine):
    machine.program("python3", 'note pip "$@"')
    machine.program(machine.worker / tpu.TOOLS / "bin/uv", 'note uv "$@"')
    url = "https://example.invalid/a b;$(c).git@v1"
    assert tpu.main(["install", *POD.split(), f"--git={url}", "--python=3.12"]) == 0
    assert machine.calls("uv") == [
        ["pip", "install", "--python=.boostcl/venv/bin/python", f"boostcl_jax[tpu] @ git+{url}"],
        ["venv", "--clear", "--python=3.12", ".boostcl/venv"],
    ]


def test_slurm_asks_for_a_task_per_gpu_and_requeues(dry_run):
    flags = "--nodes 2 --gpus-per-node 4 --time 30 --logs 5% --wait --sbatch=--qos=high --program boostcl --skip-doctor"
    assert dry_run(slurm, f"{flags} -- train --workdir a") == [
        shlex.split(
            "sbatch --nodes=2 --gres=gpu:4 --ntasks-per-node=4 --cpus-per-task=8 --requeue "
            "--open-mode=append --output=5%%/%j.out --job-name=a --dependency=singleton "
            "--time=30 --wait --qos=high "
            "--wrap='srun --kill-on-bad-exit=1 --cpus-per-task=8 boostcl train --distributed --workdir a'"
        )
    ]


def test_jobs_without_a_workdir_do_not_wait_for_each_other(dry_run):
    [line] = dry_run(slurm, "-- bench")
    assert "--dependency=singleton" not in line


def test_slurm_makes_the_log_folder_and_returns_the_status_of_sbatch(machine):
    machine.program("sbatch", "test -d runs/logs && exit 7")
    assert slurm.main(["--", "bench"]) == 7
