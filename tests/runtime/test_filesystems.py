import subprocess
import sys

import pytest

from boostcl_jax.runtime.filesystems import draft_of

KILLED = """
import os, pathlib, sys
from boostcl_jax.runtime.filesystems import draft_of
with draft_of(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os._exit(1)
"""


@pytest.mark.processes
def test_a_killed_writers_draft_is_cleared_and_a_living_ones_is_not(tmp_path):
    target, mine = tmp_path / "model [1]", tmp_path / ".model [1].backup"
    mine.mkdir()
    subprocess.run([sys.executable, "-c", KILLED, target])
    assert len(list(tmp_path.iterdir())) == 3
    with draft_of(target) as slow:
        slow.write_text("slow")
        with draft_of(target) as quick:
            quick.write_text("quick")
    assert (set(tmp_path.iterdir()), target.read_text()) == ({target, mine}, "slow")
