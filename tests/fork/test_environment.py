"""When the scripts install, with a pip that only records its calls."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.fork.utils import ROOT


@pytest.fixture
def prepare(tmp_path):
    for folder in ("scripts", "patches", "pytensor"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    fakes = tmp_path / "fakes"
    fakes.mkdir()
    (fakes / "pytensor.py").touch()
    (fakes / "pip.py").write_text("import sys; print('pip', *sys.argv[1:])")
    environment = dict(
        PYTHON=sys.executable, VENV=str(tmp_path / "venv"), PYTHONPATH=str(fakes)
    )
    return lambda: subprocess.run(
        ["bash", "-ec", "source scripts/environment.sh; prepare test"],
        env=os.environ | environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )


def test_installs_only_when_needed_and_keeps_other_packages(prepare, tmp_path):
    assert "pip install" in prepare().stderr
    (other := tmp_path / "venv" / "other-package").touch()
    again = prepare()
    assert (again.returncode, again.stderr) == (0, "")
    (tmp_path / "pytensor" / "new.py").touch()
    assert "pip install" in prepare().stderr
    assert other.exists()


def test_leaves_a_folder_that_is_no_environment(prepare, tmp_path):
    (tmp_path / "venv").mkdir()
    (notes := tmp_path / "venv" / "notes").touch()
    done = prepare()
    assert done.returncode == 1
    assert "is not a virtual environment" in done.stderr
    assert notes.exists()
