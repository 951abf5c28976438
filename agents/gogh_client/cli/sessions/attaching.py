"""Shows a job's terminal in this one, across broken connections and the job's attempts."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable

import asyncssh

from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.interruption import Interruption, Leaving
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import keyboard
from gogh_client.cli.sessions.connection import BROKEN, connect, first_of, read_input, write_output
from gogh_client.cli.sessions.tunnels import Opened, Reconnector
from gogh_common import ssh

# Small, so that Ctrl-C stops a flood of output at once on a slow link.
_WINDOW_BYTES = 256 * 1024
_SIGNALS_S = 0.1
_CTRL_C = b"\x03"
# A command that ends this soon after Ctrl-C has ended because of it.
_DYING_S = 30.0


class Attachment:
    """`attempt` is the last one that was shown.

    It `was_interrupted` if Ctrl-C was the last key before it ended. Once a shell has been shown, a
    signal only detaches from it.
    """

    def __init__(self, server: Server, job_id: int, interruption: Interruption) -> None:
        self._server, self._job_id, self._interruption = server, job_id, interruption
        self.attempt = self._offset = 0
        self.was_interrupted = False
        self._ctrl_c_at_s = -math.inf

    def follow(self, on_wait: Callable[[Document], None]) -> Document:
        """Returns the job once it has ended. Raises DetachedError."""
        tunnels = Reconnector(self._server, self._job_id, on_wait=on_wait)
        for opened in tunnels:
            with self._interruption.deferring():
                has_ended = asyncio.run(first_of(self._show(opened), self._heed_signals()))
            if has_ended:
                tunnels.finished_attempt = opened.attempt
                self.was_interrupted = time.monotonic() < self._ctrl_c_at_s + _DYING_S
            elif self.attempt == opened.attempt:
                terminal.note(f"The connection to job {self._job_id} broke. Trying again.")
        if self.attempt and tunnels.finished_attempt != self.attempt:
            terminal.note(f"The job ended meanwhile. `gogh logs {self._job_id}` has its output.")
        return tunnels.job

    async def _show(self, opened: Opened) -> bool:
        """Whether the terminal came to its end."""
        offset = self._offset if opened.attempt == self.attempt else 0
        is_local_terminal = terminal.is_interactive()
        with contextlib.suppress(*BROKEN), contextlib.ExitStack() as local:
            async with connect(opened.link) as connection:
                process = await connection.create_process(
                    subsystem=f"{ssh.TERMINAL} {offset}",
                    window=_WINDOW_BYTES,
                    **(keyboard.request() if is_local_terminal else {}),
                )
                self._begin(opened.attempt, offset, int(await process.stdout.readuntil(b"\n")))
                if is_local_terminal:
                    local.enter_context(keyboard.raw(process))
                    sending = keyboard.send_keys(process, self._hear)
                else:
                    sending = _send_as_typed(process)
                await first_of(self._print(process), sending)
                return process.exit_status == 0
        return False

    def _hear(self, keys: bytes) -> None:
        self._ctrl_c_at_s = time.monotonic() if keys.endswith(_CTRL_C) else -math.inf

    def _begin(self, attempt: int, asked_offset: int, offset: int) -> None:
        if self.attempt not in (0, attempt):
            terminal.note(f"Attempt {attempt} starts here.")
        if offset > asked_offset:
            terminal.note(f"Some output is missing here. `gogh logs {self._job_id}` has it.")
        self.attempt, self._offset = attempt, offset
        self._interruption.may_cancel &= not self._interruption.is_for_shell

    async def _print(self, process: asyncssh.SSHClientProcess) -> None:
        while data := await process.stdout.read(ssh.PIECE_BYTES):
            self._offset += len(data)
            await write_output(data)
        await process.wait_closed()

    async def _heed_signals(self) -> None:
        try:
            while True:
                self._interruption.act()
                await asyncio.sleep(_SIGNALS_S)
        except Leaving:
            raise keyboard.DetachedError from None


async def _send_as_typed(process: asyncssh.SSHClientProcess) -> None:
    """For input that is no terminal. Its end is Ctrl-D, as it would be on one."""
    last = b"\n"
    with contextlib.suppress(OSError):  # the job has ended, and its last output is still to come
        while not os.isatty(0) and (data := await read_input()):
            process.stdin.write(last := data)
            await process.stdin.drain()
        if not os.isatty(0):
            process.stdin.write(b"\x04" if last.endswith(b"\n") else b"\x04\x04")
    await asyncio.Event().wait()
