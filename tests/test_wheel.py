import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import synthetic

ROOT = Path(__file__).parents[1]
PROGRAM = """
import json, sys
from boostcl_jax import config, learn, load, suggest, train
from boostcl_jax.testing import synthetic

overrides = json.loads(sys.argv[1])
results = train("digits:my-method", overrides=overrides | {"data.max_per_class": 10, "data.num_tasks": 2})
learn("model", [synthetic.image(label, 0) for label in (0, 1)], ["a", "b"], overrides=overrides)
suggest("model", "images", out="review.html")
print(config.shipped()["digits"], results["faa"], *load("model").predict([synthetic.image(1, 1)]), sep="\\n")
"""


@pytest.mark.processes
def test_installed_wheels_train_a_plugins_method_on_a_shipped_config_and_learn_from_python(backbone, tmp_path):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs", "build", "tests", "docs")
    source, installed = shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted), tmp_path / "installed"
    install = ["install", "--no-deps", "--no-build-isolation", "--no-compile", "--no-index", "--target", installed]
    subprocess.run([sys.executable, "-m", "pip", *install, source, source / "examples" / "own_method"], check=True)
    environment = os.environ | {"PYTHONPATH": str(installed)}
    synthetic.write_classes(tmp_path / "images", [2], 1)
    words = [sys.executable, "-c", PROGRAM, json.dumps(synthetic.settings(backbone))]
    config, faa, answer = subprocess.check_output(words, cwd=tmp_path, env=environment, text=True).splitlines()
    assert config == str(installed / "boostcl_jax" / "configs" / "digits.py")
    assert (float(faa) > 25, answer) == (True, "b")  # chance is 10
    assert "buildPage()" in (tmp_path / "review.html").read_text(encoding="utf-8")
