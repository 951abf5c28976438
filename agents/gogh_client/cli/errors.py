"""The failures that are the command's own, and its exit codes."""

from __future__ import annotations

from gogh_client.api.errors import GoghError

EXIT_INTERRUPTED = 130


class CommandError(GoghError):
    """The command cannot do what was asked."""


class UsageError(CommandError):
    """The command line is wrong."""


class ClosedPipeError(CommandError):
    """What read the output has gone."""


def exit_code(error: GoghError) -> int:
    if isinstance(error, UsageError):
        return 2
    return 141 if isinstance(error, ClosedPipeError) else 1
