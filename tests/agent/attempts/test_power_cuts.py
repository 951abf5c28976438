"""What is on the disk before a command may run, and what an agent makes of less."""

import os
from pathlib import Path

import pytest

from gogh_agent.store.attempt_folder import AttemptFolder, Claim, Launch
from gogh_agent.system import processes
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import Assignment

LAUNCH = Launch(Assignment("key", 1, ["true"], [], 1), "/", {}, [0])


@pytest.mark.parametrize("is_supervisor", [True, False])
def test_the_claim_flushes_the_launch_first_and_accepting_flushes_nothing(
    tmp_path, monkeypatch, is_supervisor
):
    folder, flushed = AttemptFolder(tmp_path / "key"), []

    def note(descriptor):
        name = Path(f"/proc/self/fd/{descriptor}").readlink().name
        flushed.append((name.partition(".")[0], folder.claim_path.exists()))

    monkeypatch.setattr(os, "fsync", note)
    folder.create(LAUNCH)
    assert flushed == []
    claimant = processes.identify(os.getpid()) if is_supervisor else None
    assert folder.take(Claim(processes.current_boot(), claimant))
    assert flushed == [("launch", False), (tmp_path.name, False), ("claim", False), ("key", True)]
    assert not folder.take(Claim(processes.current_boot(), None))


def test_an_empty_launch_is_dropped_only_if_nothing_has_claimed_it(tmp_path):
    folder = AttemptFolder(tmp_path / "key")
    folder.create(LAUNCH)
    folder.launch_path.write_bytes(b"")
    assert folder.adopt_launch() is None
    folder.take(Claim(processes.current_boot(), None))
    with pytest.raises(AgentError, match="damaged"):
        folder.adopt_launch()
