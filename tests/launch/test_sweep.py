import re
import shlex
import subprocess
import sys
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest

from launch import grids, sweep
from launch.commands import UsageError
from launch.grids import Run

pytestmark = pytest.mark.processes

SEEDS = ["--program=boostcl", "--skip-doctor", "--configs=digits", "--seeds", "0", "1", "2"]
FINISH = 'for last; do :; done; mkdir -p "${last#*=}"; touch "${last#*=}/results.json"'
CELLS = {  # the papers' rows, and ours beside them, times their columns
    "boostcl-figure5": (10 + 10) * 2,
    "boostcl-table1": (14 + 10) * 4,
    "boostcl-table3": (5 + 5) * 2,
    "boostcl-table4": (4 + 3) * 2,
    "boostcl-table5": (8 + 5) * 2,
    "boostcl-table6": (6 + 4) * 2,
    "boostcl-table7": 7 + 5,
    "boostcl-table10": 3 * 4,
    "cpu-ablations": 19 * 2,
    "cpu-comparison": 7 * 8,
    "revisiting-table2": 2,
    "revisiting-table3": (25 + 5) * 2,
    "revisiting-table4": (5 + 1) * 15,
    "revisiting-table6": (4 + 1) * 6,
    "revisiting-table7": (3 + 1) * 10,
}


def test_flags_make_a_grid(dry_run):
    lines = dry_run(
        sweep, "--configs a b --methods ridge ncm --seeds 0 1 --vary head.views 1 5 --config.x=y --skip-doctor"
    )
    assert len({line[-1] for line in lines}) == len(lines) == 16
    assert lines[0][3:-1] == [
        "train",
        "--config=a:ridge",
        "--config.seed=0",
        "--config.head.views=1",
        "--config.x=y",
        "--reuse=runs/reuse",
    ]
    assert re.fullmatch(r"--workdir=runs/a-ridge-head.views=1-x=y-seed=0-[0-9a-f]{10}", lines[0][-1])


def test_reuse_reaches_every_run_and_renames_none(dry_run):
    plain, sharing = (
        dry_run(sweep, f"--skip-doctor --configs a --seeds 0 1 {more}") for more in ("--no-reuse", "--reuse w")
    )
    assert sharing == [[*line[:-1], "--reuse=w", line[-1]] for line in plain]


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ("", True),
        ("-- local --processes 2", True),
        ("--root gs://bucket/runs", False),
        ("-- slurm", False),
        ("-- tpu run --name pod --zone z", False),
    ],
)
def test_runs_share_their_work_by_default_where_train_can(flags, shares):
    assert sweep.parse(shlex.split(f"--configs a {flags}")).reuse == ("runs/reuse" if shares else None)


def test_two_sweeps_at_once_take_each_run_once_and_never_two_of_a_family_together(machine):
    one_of_a_seed_at_a_time = 'mkdir "busy$3" || exit 9; sleep 0.2; rmdir "busy$3"'
    machine.program("boostcl", f'note boostcl "$@"; {one_of_a_seed_at_a_time}; {FINISH}')
    words = machine.script("sweep", *SEEDS, "--methods", "boostcl", "boostcl-m")
    sweeps = [subprocess.Popen(words) for _ in range(2)]
    assert [process.wait(60) for process in sweeps] == [0, 0]
    assert len(machine.calls("boostcl")) == 6


def test_a_failure_is_reported_at_the_end_and_is_all_that_runs_again(machine, capsys):
    machine.program("boostcl", f'note boostcl "$@"; case "$*" in *seed=1*) exit 4;; esac; {FINISH}')
    assert sweep.main(SEEDS) == 1
    assert len(machine.calls("boostcl")) == 3
    assert "Failed with status 4: runs/digits-boostcl-seed=1-" in capsys.readouterr().err

    machine.program("boostcl", f'note boostcl "$@"; {FINISH}')
    assert sweep.main(SEEDS) == 0
    [call] = machine.calls("boostcl")
    assert "--config.seed=1" in call


def test_runs_that_finished_under_other_values_are_not_skipped(machine):
    machine.program("boostcl", f'note boostcl "$@"; {FINISH}')
    for epochs, started in [(1, 3), (2, 3), (1, 0)]:
        assert sweep.main([*SEEDS, f"--config.train.epochs={epochs}"]) == 0
        assert len(machine.calls("boostcl")) == started


def test_finished_runs_in_a_bucket_are_skipped(dry_run, monkeypatch):
    done = f"gs://bucket/{Run('digits', 'boostcl', {'seed': '0'}).name}/results.json"

    class Blob(PurePosixPath):
        def exists(self):
            return self == Blob(done)

    monkeypatch.setitem(sys.modules, "etils", SimpleNamespace(epath=SimpleNamespace(Path=Blob)))
    [line] = dry_run(sweep, "--configs digits --seeds 0 1 --root gs://bucket/ -- tpu run --name pod --zone z")
    assert line[-1].startswith("--workdir=gs://bucket/digits-boostcl-seed=1-")


def test_names_are_short_plain_and_distinct_even_without_case():
    values = ["a/b", "a_b", "a b", "A_b", "1-seed=0", "../..", "x" * 300, "y" + "x" * 300]
    runs = [Run(config, "ridge", {"key": value}) for config in ("a/c.py", "b/c.py") for value in values]
    assert len({run.name.lower() for run in runs}) == len(runs)
    assert all(re.fullmatch(r"[\w.+=-]{1,200}", run.name) for run in runs)


def test_a_file_and_flags_name_a_run_alike(machine, capsys):
    Path("mine.toml").write_text('configs = "a"\nhead.balance = true\n[[grid]]\nhead.shrinkage = [0.1, 0]')
    sweep.main(["mine.toml", "--list"])
    from_file = capsys.readouterr().out
    sweep.main(shlex.split("--list --configs a --vary head.shrinkage 0.1 0 --config.head.balance=true"))
    assert capsys.readouterr().out == from_file
    assert len(from_file.split()) == 2


def test_flags_narrow_a_named_sweep(dry_run):
    flags = "boostcl-table3 --configs digits --seeds 7 --methods boostcl --config.routing.steps=9 --no-reuse"
    _papers_head, line = dry_run(sweep, f"{flags} --skip-doctor")
    assert line[4:-1] == ["--config=digits:boostcl", "--config.seed=7", "--config.routing.steps=9"]


def test_a_config_of_the_sweep_keeps_to_its_own_settings():
    whole = list(grids.runs("revisiting-table4"))
    narrowed = sweep.planned(sweep.parse(["revisiting-table4", "--configs", "cifar100"]))
    assert narrowed == [run for run in whole if run.config == "cifar100"]
    assert len(narrowed) == len(whole) / 3


def test_another_config_gets_no_grid_that_is_meant_for_one_dataset(capsys):
    runs = sweep.planned(sweep.parse(["revisiting-table4", "--configs", "vtab", "--seeds", "0"]))
    assert len(runs) == 3 * 5 + 3
    assert {key for run in runs for key in run.overrides} == {"seed", "backbone.name", "routing.filter"}
    assert "go to vtab" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Choose from a, b"):
        grids.on([{"config": ["a"]}, {"config": ["b"]}], ["c"])


def test_class_orders_multiply_the_seeds(machine):
    Path("mine.toml").write_text('configs = "a"\nseeds = [0, 1]\nclass_orders = [-1, 7]')
    runs = sweep.planned(sweep.parse(shlex.split("--configs a --seeds 0 1 --class-orders -1 7")))
    assert {run.name for run in runs} == {run.name for run in grids.runs("mine.toml")}
    assert sorted(run.overrides["data.class_order_seed"] for run in runs) == ["-1", "-1", "7", "7"]


def test_each_seed_gets_a_class_order_unless_orders_are_named():
    def pairs(*flags):
        runs = sweep.planned(sweep.parse(["boostcl-table7", *flags]))
        return sorted({(run.overrides["seed"], run.overrides[grids.ORDER]) for run in runs})

    assert pairs() == [("0", "1993"), ("1", "1994"), ("2", "1995")]
    assert pairs("--seeds", "5") == [("5", "1998")]
    assert pairs("--class-orders", "7") == [("0", "7"), ("1", "7"), ("2", "7")]


@pytest.mark.parametrize("text", ["configs = [", "seeds = []", "seeds = [[1]]", "[grid]\nseeds = 1"])
def test_a_faulty_file_is_refused(machine, text):
    Path("mine.toml").write_text(text)
    with pytest.raises(UsageError):
        grids.load("mine.toml")


def test_shipped_sweeps_have_three_seeds_for_each_cell_of_their_table():
    one_seed = {"cpu-tuning", "cpu-cifar100", "cpu-cifar100-tuning", "cpu-boostcl", "cpu-cars"}
    sweeps = grids.shipped().keys() - one_seed - {"cpu-224"}
    assert {name: len(list(grids.runs(name))) / 3 for name in sweeps} == CELLS
