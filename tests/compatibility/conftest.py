import shutil
from pathlib import Path

import pytest

GOLDEN_DIRECTORY = Path(__file__).with_name("format_1")


@pytest.fixture
def golden(tmp_path, monkeypatch):
    """A writable copy of the golden files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(GOLDEN_DIRECTORY, tmp_path / "format_1"))
    return Path.cwd()
