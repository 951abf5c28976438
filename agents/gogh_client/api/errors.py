"""What can go wrong between a client and the server. Each message names the cause in one line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

# Every argument but the message has a default, so that these can be pickled between processes.


class GoghError(Exception):
    """The base of the client's errors."""


class LoginError(GoghError):
    """There is no usable login, or the server does not accept its token."""


class SnapshotError(GoghError):
    """A directory cannot be sent as a snapshot."""


class UnreachableError(GoghError):
    """No answer came from GOGH. `maybe_delivered` is false if the request never left."""

    def __init__(self, message: str, maybe_delivered: bool = True) -> None:
        super().__init__(message)
        self.maybe_delivered = maybe_delivered


class UntrustedError(UnreachableError):
    """The server's certificate was refused, which no waiting mends."""


class RefusedError(GoghError):
    """GOGH answered, and said no. `status` is HTTP's, and `errors` has the causes by field."""

    def __init__(
        self, message: str, status: int = 400, errors: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.errors = errors or {}


class NotFoundError(RefusedError):
    """There is no such job, or it is not this user's to see."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 404)
