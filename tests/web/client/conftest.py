import pytest

from tests.support.in_process_client import Shell


@pytest.fixture
def sh(people, monkeypatch, capfd, tmp_path):
    """The owner's shell, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Shell(monkeypatch, capfd, people.owner)
