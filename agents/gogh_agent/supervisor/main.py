"""A supervisor's life: it claims an attempt, runs it, and records its end."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path

from gogh_agent.store.attempt_folder import AttemptFolder, Claim, End, power_limits_path
from gogh_agent.supervisor.running import Supervisor
from gogh_agent.supervisor.signals import Signals
from gogh_agent.system import atomic_files, processes

_PACKAGES = Path(__file__).resolve().parents[2]
_RESTORE_TIMEOUT_S = 60.0
_RESTORE_CODE = (
    "import sys; sys.path.append(sys.argv[1]); from gogh_agent.restoring import main; main()"
)


def supervise(folder: AttemptFolder) -> None:
    os.dup2(open_errors(folder), sys.stderr.fileno())
    launch = folder.read_launch()
    signals = Signals()
    claim = Claim(processes.current_boot(), processes.identify(os.getpid()))
    if launch is not None and folder.take(claim):
        supervisor = Supervisor(folder, launch, signals)
        result = supervisor.run()
        end = End(processes.current_boot(), time.monotonic(), *result, supervisor.save)
        _record(folder, end)


def open_errors(folder: AttemptFolder) -> int:
    return atomic_files.open_private(folder.errors_path, os.O_WRONLY | os.O_APPEND)


def _record(folder: AttemptFolder, end: End) -> None:
    while folder.path.exists():
        try:
            atomic_files.save(folder.end_path, end)
        except OSError:
            time.sleep(1.0)
        else:
            if not folder.wake_agent():
                _restore_power_limits(folder.path.parent.parent)
            return


def _restore_power_limits(state_directory: Path) -> None:
    """In a process of its own, since this one has no site-packages and so no driver library."""
    if any(power_limits_path(state_directory).glob("*.json")):
        import subprocess  # Few supervisors need it, and each would carry it.

        command = [sys.executable, "-c", _RESTORE_CODE, str(_PACKAGES), str(state_directory)]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_RESTORE_TIMEOUT_S)
