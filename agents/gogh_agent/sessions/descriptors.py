"""Passes bytes between an SSH channel and a pipe or a terminal, which must not block."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable

import asyncssh

from gogh_agent.system import terminals
from gogh_common.ssh import PIECE_BYTES


async def read(descriptor: int) -> bytes:
    """Empty at the end, which a terminal gives as an error."""
    loop = asyncio.get_running_loop()
    while True:
        try:
            return os.read(descriptor, PIECE_BYTES)
        except BlockingIOError:
            await _until(loop.add_reader, loop.remove_reader, descriptor)
        except OSError:
            return b""


async def write(descriptor: int, data: bytes) -> AsyncIterator[int]:
    """Yields the size of each part that was taken."""
    loop, unwritten = asyncio.get_running_loop(), memoryview(data)
    while unwritten:
        try:
            count = os.write(descriptor, unwritten)
        except BlockingIOError:
            await _until(loop.add_writer, loop.remove_writer, descriptor)
        else:
            unwritten = unwritten[count:]
            yield count


async def typed(
    process: asyncssh.SSHServerProcess,
    terminal: int | None,
    on_signal: Callable[[str], None] = lambda name: None,
) -> AsyncIterator[bytes]:
    """The channel's input. Meanwhile the terminal is kept at the size of the user's window."""
    fit(terminal, process)
    while True:
        try:
            if not (data := await process.stdin.read(PIECE_BYTES)):
                return
            yield data
        except asyncssh.TerminalSizeChanged:
            fit(terminal, process)
        except asyncssh.SignalReceived as received:
            on_signal(received.signal)
        except asyncssh.BreakReceived:
            on_signal("INT")


def fit(terminal: int | None, process: asyncssh.SSHServerProcess) -> None:
    columns, rows, _, _ = process.term_size
    if terminal is not None and rows and columns:
        terminals.resize(terminal, rows, columns)


async def _until(add: Callable[..., None], remove: Callable[[int], bool], descriptor: int) -> None:
    is_ready = asyncio.Event()
    add(descriptor, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        remove(descriptor)
