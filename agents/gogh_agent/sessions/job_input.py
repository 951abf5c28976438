"""Joins the job's own terminal, or the pipe that it reads, to whoever attaches."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal

import asyncssh

from gogh_agent.sessions import descriptors
from gogh_agent.sessions.spawning import END_OF_INPUT, HostStart
from gogh_common.protocol import Stdin
from gogh_common.ssh import PIECE_BYTES

_KEPT_BYTES = 1024 * 1024
# Less than the supervisor's own patience, so that a dead connection costs no output.
_PATIENCE_S = 5.0
_COUNT_BYTES = 8


class JobInput:
    """Both directions are counted in bytes, so a user whose connection broke goes on exactly.

    The count of the input is kept in the activity file, where it outlives this process.
    """

    def __init__(self, start: HostStart) -> None:
        self.kind = start.launch.assignment.stdin
        self._stdin, self._activity = start.stdin, start.activity
        stored = b"" if start.activity is None else os.pread(start.activity, _COUNT_BYTES, 0)
        self._received = int.from_bytes(stored, "big")
        self._recent, self._printed = bytearray(), 0
        self._viewers: set[asyncssh.SSHServerProcess] = set()
        self._feeder: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    def note_activity(self) -> None:
        if self._activity is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._activity, self._received.to_bytes(_COUNT_BYTES, "big"), 0)

    async def follow(self, output: asyncio.StreamReader, supervisor: asyncio.StreamWriter) -> None:
        """Passes the terminal's output on, and returns when the job has ended."""
        self._supervisor = supervisor
        while data := await output.read(PIECE_BYTES):
            self._printed += len(data)
            self._recent += data
            del self._recent[:-_KEPT_BYTES]
            viewers = [viewer for viewer in self._viewers if not viewer.is_closing()]
            for viewer in viewers:
                viewer.stdout.write(data)
            await asyncio.gather(*map(self._wait_for, viewers))
        # A viewer closes its connection once it has shown everything. If this end closed it first,
        # the viewer's asyncssh would drop what it had received and not yet handed on.
        connections = [viewer.get_extra_info("connection") for viewer in self._viewers]
        for viewer in self._viewers:
            viewer.exit(0)
        closing = asyncio.gather(*(each.wait_closed() for each in connections if each))
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(closing, _PATIENCE_S)

    async def attach(self, viewer: asyncssh.SSHServerProcess, offset: int) -> None:
        """Its first line is the offset at which the output really begins."""
        assert self.kind is Stdin.TERMINAL and self._stdin is not None
        oldest = self._printed - len(self._recent)
        offset = offset if oldest <= offset <= self._printed else oldest
        viewer.stdout.write(b"%d\n" % offset + self._recent[offset - oldest :])
        self._viewers.add(viewer)
        self.note_activity()
        with contextlib.suppress(OSError):  # So that a full-screen program draws itself again.
            if (group := os.tcgetpgrp(self._stdin)) > 0:
                os.killpg(group, signal.SIGWINCH)
        try:
            async for data in descriptors.typed(viewer, self._stdin):
                await self._write(data)
            await viewer.wait_closed()
        finally:
            self._viewers.discard(viewer)

    async def feed(self, feeder: asyncssh.SSHServerProcess) -> None:
        """Its first line says how much the job has had. A broken connection ends no input."""
        if self._feeder is not None:
            self._feeder.cancel()
        self._feeder = asyncio.current_task()
        feeder.stdout.write(b"%d\n" % self._received)
        async for data in descriptors.typed(feeder, None):
            await self._write(data)
        if self._stdin is not None and not feeder.is_closing():
            self._supervisor.write(END_OF_INPUT)
            os.close(self._stdin)
            self._stdin = None
        feeder.exit(0)

    async def _write(self, data: bytes) -> None:
        async with self._writing:
            if self._stdin is not None:
                async for count in descriptors.write(self._stdin, data):
                    self._received += count
                    self.note_activity()

    async def _wait_for(self, viewer: asyncssh.SSHServerProcess) -> None:
        """One that has stalled is let go. If it is still there, it attaches again."""
        try:
            await asyncio.wait_for(viewer.stdout.drain(), _PATIENCE_S)
        except (asyncio.TimeoutError, OSError, asyncssh.Error):
            self._viewers.discard(viewer)
            viewer.close()
