"""Starts a job's session host when its owner calls, and gives it the job's terminal or input."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import socket
import time
from collections.abc import Callable

from gogh_agent.sessions.spawning import END_OF_INPUT, READY, HostStart, spawn
from gogh_agent.store.attempt_folder import AttemptFolder, Launch, open_pipe
from gogh_agent.supervisor.streams.buffered_pipe import BufferedPipe
from gogh_agent.supervisor.streams.relay import Relay
from gogh_agent.supervisor.streams.standard_input import StandardInput
from gogh_agent.system import atomic_files, processes

# What the command leaves in the background may hold its terminal until it is killed.
_LAST_OUTPUT_S = 0.5
_BUFFER_BYTES = 64 * 1024
_GAP_NOTE = b"\r\n[gogh] Some output is missing here. The job's log has it.\r\n"


class SessionHost:
    """The host is the supervisor's child, so it has the job's cgroup and ends with the job.

    The job does not depend on it: one that dies is started again for the next ticket.
    """

    def __init__(
        self,
        folder: AttemptFolder,
        relay: Relay,
        stdin: StandardInput | None,
        settled: Callable[[Launch], Launch],
    ) -> None:
        self._folder, self._relay, self._stdin, self._settled = folder, relay, stdin, settled
        self._tickets = open_pipe(folder.tickets_path)
        self._link: tuple[socket.socket, socket.socket] | None = None
        self._host: processes.Process | None = None
        self._was_ready = False
        self._output_s = 0.0
        self._terminal = stdin.outer if stdin and stdin.is_terminal else None
        if stdin and not stdin.is_terminal:
            with contextlib.suppress(OSError):
                folder.awaits_input_path.touch(0o600)

    @functools.cached_property
    def _activity(self) -> int:
        return atomic_files.open_private(self._folder.activity_path, os.O_RDWR)

    def update(self, launch: Launch, enter_share: Callable[[], None]) -> None:
        """Call while the command runs. A terminal's host starts unasked, to be ready sooner."""
        may_go_idle = launch.assignment.interactive or self._stdin is not None
        if may_go_idle and self._relay.last_output_s > self._output_s + 0.1:
            self._output_s = self._relay.last_output_s
            with contextlib.suppress(OSError):
                os.utime(self._activity)
        is_called = bool(select.select([self._tickets], [], [], 0)[0])
        if not (is_called or (self._terminal is not None and self._link is None)):
            return
        if self._host is not None and processes.is_alive(self._host):
            return
        try:
            if self._host is not None and not self._was_ready:
                raise OSError(self._last_error())
            self._start(self._settled(launch), enter_share)
        except OSError as error:
            self._relay.note(f"The node cannot let you into this job: {error}")
            self._host = None
            with contextlib.suppress(BlockingIOError):
                os.read(self._tickets, _BUFFER_BYTES)

    def wind_up(self, exited_s: float) -> None:
        """Call once the command has exited. The host ends when it has had all the output."""
        if self._stdin is not None:
            self._stdin.release()
        screen = self._relay.screen
        is_quiet = time.monotonic() > max(exited_s, self._relay.last_output_s) + _LAST_OUTPUT_S
        may_print = self._relay.reads(self._terminal) and not is_quiet
        if self._link and not (may_print or (screen and screen.has_pending)):
            self._link[0].shutdown(socket.SHUT_WR)

    def _start(self, launch: Launch, enter_share: Callable[[], None]) -> None:
        self._link, self._was_ready = self._link or self._open_link(), False
        stdin = self._stdin.writable_end if self._stdin else None
        start = HostStart(launch, self._tickets, self._link[1].fileno(), stdin, self._activity)
        errors = atomic_files.open_private(self._folder.errors_path, os.O_WRONLY | os.O_APPEND)
        try:
            self._host = processes.identify(spawn(start, errors, enter_share).pid)
        finally:
            os.close(errors)

    def _open_link(self) -> tuple[socket.socket, socket.socket]:
        """Both ends stay open here, so that output waits for the next host."""
        near, far = socket.socketpair()
        self._relay.listen(near.fileno(), self._hear)
        if self._terminal is not None:
            self._relay.screen = BufferedPipe(near.fileno(), _BUFFER_BYTES, _GAP_NOTE)
        return near, far

    def _last_error(self) -> str:
        lines = self._folder.errors_path.read_text(errors="replace").splitlines()
        return lines[-1][:300] if lines else "its session host was killed"

    def _hear(self, data: bytes) -> None:
        self._was_ready = self._was_ready or READY in data
        if END_OF_INPUT in data and self._stdin is not None:
            self._stdin.end_input()
            self._folder.awaits_input_path.unlink(missing_ok=True)
