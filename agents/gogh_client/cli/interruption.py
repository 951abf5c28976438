"""What signals do to `gogh run`. INT and TERM cancel the job; HUP leaves it running.

A first signal only asks, so that a submission on its way is cancelled, or at least named.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterator

from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.server import Server

_WAKE_S = 0.05
_PAUSE_WHILE_STOPPING_S = 0.1


class Leaving(KeyboardInterrupt):
    """The user will not wait for the job's end."""


class Interruption:
    def __init__(self, server: Server, is_for_shell: bool = False, may_cancel: bool = True) -> None:
        self._server, self.is_for_shell, self.may_cancel = server, is_for_shell, may_cancel
        self._signal: int | None = None
        self.job: Document | None = None
        self.cancelled = False
        self._is_deferring = self._must_leave = False
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._on_signal)

    @property
    def has_come(self) -> bool:
        return self._signal is not None

    def act(self) -> None:
        """Do what a signal has asked for."""
        if self._signal == signal.SIGHUP or self._must_leave:
            raise Leaving
        if self._signal is None or self.cancelled or self.job is None:
            return
        if self.job["array_id"] is None:
            self._server.post(f"jobs/{self.job['id']}/cancel/", {})
        else:
            self._server.post("jobs/cancel/", {"array": self.job["array_id"]})
        self.cancelled = True

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        """Meanwhile only `act` raises. An exception at any other point could hang asyncio."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False

    def note_ctrl_c(self) -> None:
        """The key went to the job. The script that runs this command should have had it too."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.killpg(0, signal.SIGINT)
        self._signal, self.cancelled = signal.SIGINT, True

    def fail(self, cause: str) -> None:
        """For another thread: the job cannot go on, so it is cancelled or left."""
        terminal.note(cause)
        signal.raise_signal(signal.SIGTERM)

    def pause(self, pause_s: float) -> None:
        """Sleep, but not through a signal."""
        if self.cancelled:
            time.sleep(min(pause_s, _PAUSE_WHILE_STOPPING_S))
        until_s = time.monotonic() + pause_s
        while self._signal is None and (left_s := until_s - time.monotonic()) > 0:
            time.sleep(min(left_s, _WAKE_S))

    def aftermath(self) -> str:
        if self.job is None:
            return "The job may have been queued: see `gogh ls`."
        job_id = self.job["id"]
        if self.cancelled:
            return f"Job {job_id} was cancelled, and is still stopping."
        way_back = "attach" if self.job["stdin"] else "logs -f"
        return (
            f"Job {job_id} was not cancelled: `gogh {way_back} {job_id}`, `gogh cancel {job_id}`."
        )

    def leave(self) -> int:
        """The exit code of a command that the signal had ended."""
        if self._signal is None:  # the user has detached
            return 0
        # Python drops its handlers as it exits, and a repeated signal would then end it.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if self._signal == signal.SIGINT and _is_under_a_shell():
            # A shell goes on with a loop or a script unless its child really dies of Ctrl-C.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        return 128 + self._signal

    def _on_signal(self, number: int, frame: object) -> None:
        if self._signal is None:
            self._signal = number
            if not self.may_cancel:
                self._leave_soon()
            elif number == signal.SIGINT:
                terminal.note("Cancelling the job. Press Ctrl-C again to leave without waiting.")
            elif number == signal.SIGTERM:
                terminal.note("Cancelling the job.")
            elif self.job is not None:
                self._leave_soon()
        elif number == signal.SIGINT:  # TERM often comes twice: `timeout` sends it to the group too
            self._leave_soon()

    def _leave_soon(self) -> None:
        self._must_leave = True
        if not self._is_deferring:
            raise Leaving


def _is_under_a_shell() -> bool:
    """Whether this writes to a terminal whose session some other process leads."""
    is_seen = os.isatty(terminal.STDOUT) or os.isatty(terminal.STDERR)
    return is_seen and os.getsid(0) != os.getpid()
