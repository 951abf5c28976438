"""What is done to a pseudo-terminal beyond reading and writing."""

from __future__ import annotations

import fcntl
import signal
import struct
import termios


def resize(terminal: int, rows: int, columns: int) -> None:
    size = struct.pack("4H", min(rows, 0xFFFF), min(columns, 0xFFFF), 0, 0)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)


def control(terminal: int) -> None:
    """Makes it the controlling terminal of this process, which must lead a session."""
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)  # The agent's shell may have had them ignored.
