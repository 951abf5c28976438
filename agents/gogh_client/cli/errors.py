"""The failures that the command explains in one line, and its own exit codes."""

from __future__ import annotations

EXIT_INTERRUPTED = 130


class CommandError(Exception):
    exit_code = 1


class UsageError(CommandError):
    exit_code = 2


class ClosedPipeError(CommandError):
    exit_code = 141


class OutageError(CommandError):
    """No answer came from GOGH. `maybe_delivered` is false if the request never left."""

    def __init__(self, message: str, *, maybe_delivered: bool) -> None:
        super().__init__(message)
        self.maybe_delivered = maybe_delivered


class RefusalError(CommandError):
    """GOGH answered, and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
