"""The terminal or the pipe through which a job's owner gives it input."""

from __future__ import annotations

import contextlib
import os
import re

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.system import terminals
from gogh_agent.system.unix_accounts import Account
from gogh_common.protocol import Stdin
from gogh_common.shells import SIZE_VARIABLE


class StandardInput:
    """The supervisor keeps both ends open, so that a lost session is never the end of input."""

    def __init__(self, launch: Launch, account: Account | None) -> None:
        self.is_terminal = launch.assignment.stdin is Stdin.TERMINAL
        if self.is_terminal:
            self.outer, self.inner = os.openpty()
            size = re.fullmatch(r"(\d{1,4})x(\d{1,4})", launch.environment.get(SIZE_VARIABLE, ""))
            terminals.resize(self.outer, *(map(int, size.groups()) if size else (24, 80)))
        else:
            self.inner, self.outer = os.pipe()
        os.set_blocking(self.outer, False)
        if account is not None:
            os.fchown(self.inner, account.uid, -1)
        self._open = {self.outer, self.inner}

    @property
    def writable_end(self) -> int | None:
        return self.outer if self.outer in self._open else None

    def become_own(self) -> None:
        """For the command's process, which leads a new session."""
        os.dup2(self.inner, 0)
        if self.is_terminal:
            terminals.control(0)

    def end_input(self) -> None:
        if not self.is_terminal:
            self._close(self.outer)

    def release(self) -> None:
        """Call when the command has exited. A terminal then ends with its last process."""
        self._close(self.inner)

    def _close(self, descriptor: int) -> None:
        with contextlib.suppress(KeyError):
            self._open.remove(descriptor)
            os.close(descriptor)
