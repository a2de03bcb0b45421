import pytest

from tests.rigs.lab import Lab


@pytest.fixture
def lab(dlm, monkeypatch):
    monkeypatch.chdir(dlm.folder)
    return Lab(dlm)
