"""What both ends of a tunnel agree on about the SSH connection in it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import asyncssh

# Subsystems beside SFTP. The first takes the offset in the output at which to go on.
TERMINAL, INPUT, PORTS = "gogh-terminal", "gogh-input", "gogh-ports"
PIECE_BYTES = 128 * 1024
OPTIONS: dict[str, Any] = {
    "config": None,
    "gss_host": None,
    "x509_trusted_certs": None,
    "encryption_algs": ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com"],
    "compression_algs": None,
    # Proxies close a connection that has been quiet for 30 to 60 s.
    "keepalive_interval": 10,
    "keepalive_count_max": 3,
}

# A reader and a writer, of asyncio or of asyncssh.
Stream = tuple[Any, Any]


def not_listening(port: int, own: list[int]) -> str:
    others = f"It listens on {', '.join(map(str, sorted(own)))}." if own else ""
    return f"The job does not listen on port {port}. {others}".rstrip()


async def join(
    first: Stream, second: Stream, hear: Callable[[bytes], None] = lambda data: None
) -> None:
    """Copies both ways until both have ended, or one fails. `hear` gets what the first sends."""
    copies = [
        asyncio.ensure_future(_copy(first[0], second[1], hear)),
        asyncio.ensure_future(_copy(second[0], first[1], lambda data: None)),
    ]
    try:
        with contextlib.suppress(OSError, asyncssh.Error):
            await asyncio.gather(*copies)
    finally:
        for copy, (_, writer) in zip(copies, (first, second)):
            copy.cancel()
            writer.close()


async def _copy(reader: Any, writer: Any, hear: Callable[[bytes], None]) -> None:
    while data := await reader.read(PIECE_BYTES):
        hear(data)
        writer.write(data)
        await writer.drain()
    writer.write_eof()
