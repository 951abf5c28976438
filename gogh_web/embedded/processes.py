"""The child processes of `up`: started again when they die, and never left behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from gogh_web.infra.console import tell

RESTART_PAUSE_S = 2.0
STOP_PATIENCE_S = 6.0
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class Child:
    """`python -m ARGUMENTS`, in a session of its own, so that only `up` gets a Ctrl-C."""

    def __init__(self, name: str, *arguments: str, inherit: Sequence[int] = ()) -> None:
        self.name = name
        # -P: a user's own `scheduler` or `agents` folder in the working directory is not ours.
        self._command = [sys.executable, "-P", "-m", *arguments]
        self._inherit = inherit
        self._start()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=self._inherit,
            start_new_session=True,
            preexec_fn=_end_with_parent,
        )

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def revive(self) -> None:
        if self.has_exited and time.monotonic() - self._started_at > RESTART_PAUSE_S:
            code = self._process.returncode
            with suppress(OSError):  # Standard error may be a file on a full disk.
                tell(f"The {self.name} ended with code {code}; starting it again.")
            self._start()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def wait_or_kill(self, deadline: float) -> None:
        try:
            self._process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            # Jobs' supervisors have sessions of their own, so this reaches none of them.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def stop(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + STOP_PATIENCE_S
    for child in children:
        child.wait_or_kill(deadline)


def _end_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
