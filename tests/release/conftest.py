import tarfile
from pathlib import Path

import pytest

from tests import synthetic

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Unpacks a fixture beside its backbone, which it names by a relative path."""
    monkeypatch.chdir(tmp_path)
    synthetic.write_backbone(tmp_path / "backbone")

    def unpack(name, release="release-0.1"):
        with tarfile.open(FIXTURES / release / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path / name

    return unpack
