"""Hands this terminal over to a remote one: every key, and the window's size."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from typing import Any

import asyncssh

from gogh_client.cli import terminal
from gogh_client.cli.sessions.connection import read_input

_LINE_ENDS = (b"\r", b"\n")
# What a full-screen program may have left on: the other screen, the mouse, and a hidden cursor.
_RESET = b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[m"


class DetachedError(Exception):
    """The user has typed Enter, ~ and a full stop, as in ssh."""


def request() -> dict[str, Any]:
    """The options of a channel that has a terminal like this one."""
    return {"term_type": os.environ.get("TERM") or "xterm", "term_size": tuple(terminal.size())}


@contextlib.contextmanager
def raw(process: asyncssh.SSHClientProcess) -> Iterator[None]:
    loop, before = asyncio.get_running_loop(), termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # which keeps what was typed ahead
    loop.add_signal_handler(signal.SIGWINCH, _resize, process)
    terminal.is_raw = True
    try:
        yield
    finally:
        terminal.is_raw = False
        loop.remove_signal_handler(signal.SIGWINCH)
        with contextlib.suppress(OSError, termios.error):  # the terminal may have closed
            if process.exit_status is None:
                os.write(terminal.STDOUT, _RESET)
            termios.tcsetattr(0, termios.TCSADRAIN, before)


async def send_keys(
    process: asyncssh.SSHClientProcess, hear: Callable[[bytes], None] = lambda keys: None
) -> None:
    """Raises DetachedError, also if this terminal closes."""
    escape = Escape()
    while keys := await read_input():
        hear(keys)
        with contextlib.suppress(OSError):  # it has ended, and its last output is still to come
            process.stdin.write(escape.filter(keys))
    raise DetachedError


class Escape:
    """A ~ that begins a line is held back until the next key. Two of them send one."""

    def __init__(self) -> None:
        self._begins_line, self._is_held = True, False

    def filter(self, keys: bytes) -> bytes:
        if len(keys) > len(b"\r~.") and not self._is_held:  # pasted text stays as it is
            self._begins_line = keys.endswith(_LINE_ENDS)
            return keys
        return b"".join(self._take(bytes([key])) for key in keys)

    def _take(self, key: bytes) -> bytes:
        was_held, self._is_held = self._is_held, self._begins_line and key == b"~"
        self._begins_line = key in _LINE_ENDS
        if was_held and key == b".":
            raise DetachedError
        if was_held:
            return key if key == b"~" else b"~" + key
        return b"" if self._is_held else key


def _resize(process: asyncssh.SSHClientProcess) -> None:
    with contextlib.suppress(OSError):
        process.change_terminal_size(*terminal.size())
