import shutil

import pytest

from boostcl_jax import UserError, learn
from scripts.finished_runs import open_run
from tests import synthetic


@pytest.mark.parametrize("method", ["ncm", "joint"])
def test_a_finished_run_opens_with_all_of_its_tasks(run, method):
    with open_run(run(method)[0], None) as finished:
        assert len(finished.tasks) == 3


@pytest.mark.parametrize("part", ["train", "test"])
def test_a_run_whose_images_have_changed_is_refused(run, tmp_path, part):
    workdir, _ = run("ncm")
    one, *_, another = sorted((tmp_path / "data" / part).glob("*/*"))
    shutil.copyfile(another, one)
    with pytest.raises(UserError, match=r"have changed since .* Restore them"), open_run(workdir, None):
        pass


def test_a_run_that_has_learned_more_is_refused(run, tmp_path):
    workdir, _ = run("ncm")
    synthetic.write_classes(tmp_path / "more", {"another": 20}, 3)
    learn(workdir, tmp_path / "more")
    with pytest.raises(UserError, match="changed outside `train`"), open_run(workdir, None):
        pass
