import shlex

import pytest

from boostcl_jax.cli import arguments
from launch import commands, sweep, tpu

pytestmark = pytest.mark.processes

LAUNCHES = {
    "local": "--processes=1 --program=boostcl {} -- train --config digits",
    "slurm": "--program=boostcl {} -- train --config digits",
    "tpu": "run --name=pod --zone=z {} -- train --config digits",
    "sweep": "--configs=digits --program=boostcl {}",
    "sweep through tpu": "--configs=digits {} -- tpu run --name=pod --zone=z",
}


@pytest.fixture
def doctor_ends_with(machine):
    def install(status):
        for name in ("boostcl", machine.worker / tpu.VENV / "bin/boostcl"):
            machine.program(name, f'note boostcl "$@"; echo "said $1"; [ "$1" != doctor ] || exit {status}')

    return install


@pytest.mark.parametrize("name", LAUNCHES)
@pytest.mark.parametrize(
    ("verdict", "flag", "started"), [(0, "", ["doctor", "train"]), (2, "", ["doctor"]), (2, "--skip-doctor", ["train"])]
)
def test_a_job_starts_only_if_the_doctor_passes_or_is_skipped(machine, doctor_ends_with, name, verdict, flag, started):
    doctor_ends_with(verdict)
    result = machine.launch(name.split()[0], *LAUNCHES[name].format(flag).split())
    assert [call[0] for call in machine.calls("boostcl")] == started
    assert (result.returncode, result.stdout) == (
        (0, "said train\n") if "train" in started else (1 if "sweep" in name else 2, "")
    )
    assert ("said doctor" in result.stderr) == ("doctor" in started)


@pytest.mark.parametrize("launcher", ["", "-- slurm"])
def test_a_sweep_examines_each_config_and_method_once(machine, doctor_ends_with, launcher):
    doctor_ends_with(0)
    flags = f"--configs digits --methods ridge ncm --seeds 0 1 {launcher} --program=boostcl"
    assert sweep.main(shlex.split(flags)) == 0
    doctors = [call for call in machine.calls("boostcl") if call[0] == "doctor"]
    examined = [word for call in doctors for word in call if word.startswith("--config=")]
    assert examined == ["--config=digits:ncm", "--config=digits:ridge"]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("train --reuse r --config c:m --config.seed 1 --workdir w --host-timeout=9", ("c:m", {"seed": "1"}, "w", 9)),
        ("train --config=c --reuse=r --config.data.source='a b'", ("c", {"data.source": "a b"}, None, 60)),
        ("learn model photos --config.seed=1 --json", (None, {}, "model", 60)),
        ("learn --method ridge model photos", (None, {}, None, 60)),
        ("bench head --json out.json", (None, {}, None, 60)),
    ],
)
def test_the_real_doctor_takes_the_flags_that_it_is_given(job, expected):
    parsed = arguments.parse(commands.with_flags(commands.doctor_for(shlex.split(job)), "--distributed"))
    assert (parsed.config, parsed.overrides, parsed.workdir, parsed.host_timeout) == expected
