import shlex

import pytest

from launch import local, slurm, sweep, tpu
from launch.commands import UsageError


@pytest.mark.parametrize(
    ("launcher", "flags", "message"),
    [
        (local, "--processes 0 -- bench", "positive"),
        (local, "--processes 2 --port 70000 -- bench", "65535"),
        (local, "--processes 2 -- predict model", "train, learn or bench"),
        (local, "--processes 2 -- bench --process-id=1", "Leave out --process-id"),
        (local, "--processes 2 --program '' -- bench", "not a command"),
        (local, "--processes 2 --program ./absent -- bench", "Cannot start ./absent"),
        (tpu, "install --name pod --zone z", "--git --wheel"),
        (tpu, "install --name pod --zone z --wheel absent.whl", "not a wheel"),
        (tpu, "run --name=--help --zone z -- bench", "not the name"),
        (tpu, "run --name pod --zone z --env 'a;b=c' -- bench", "NAME=VALUE"),
        (tpu, "run --name pod --zone z -- train --config c --workdir gs://BUCKET/run", "gs://BUCKET/run names no"),
        (tpu, "run --name pod --zone z --env JAX_COMPILATION_CACHE_DIR=gs://YOUR_BUCKET -- bench", "no real bucket"),
        (local, "--processes 2 -- learn gs://<bucket>/model photos", "no real bucket"),
        (slurm, "--dry-run -- train --workdir=gs:///run", "no real bucket"),
        (sweep, "--configs digits --root gs://your-gcs-bucket/runs", "no real bucket"),
        (slurm, "--sbatch script.sh -- bench", "not a long flag"),
        (slurm, "-- learn model :", "lone :"),
        (sweep, "", "No config"),
        (sweep, "table99", "no sweep"),
        (sweep, "absent.toml", "Cannot read"),
        (sweep, "boostcl-table3 --methods l2p", "no run of l2p"),
        (sweep, "--configs digits --vary head.views", "needs values"),
        (sweep, "--configs digits -- tpu run --name pod --zone z --detach", "Leave out --detach"),
        (sweep, "--configs digits -- pbs", "not 'pbs'"),
        (sweep, "--configs digits -- local", "--processes"),
        (sweep, "--configs digits -- tpu install --name pod --zone z --git url", "Only `run`"),
    ],
)
def test_a_mistake_is_named(machine, launcher, flags, message):
    with pytest.raises(UsageError, match=message):
        launcher.main(shlex.split(flags))
    assert not machine.calls("gcloud") + machine.calls("sbatch")


@pytest.mark.processes
@pytest.mark.parametrize("name", ["local", "slurm", "sweep", "tpu"])
def test_a_bad_flag_gives_one_line_and_status_2(machine, name):
    result = machine.launch(name, "--bad")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
