"""The `gogh` command, the API client and the hooks for training code."""

from gogh_client.hooks import step, track

__all__ = [
    "Client",
    "GoghError",
    "Job",
    "LoginError",
    "NotFoundError",
    "RefusedError",
    "SnapshotError",
    "UnreachableError",
    "step",
    "track",
]

# The client is loaded on first use, so that training code pays only for the hooks.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gogh_client.api.client import Client, Job
    from gogh_client.api.errors import (
        GoghError,
        LoginError,
        NotFoundError,
        RefusedError,
        SnapshotError,
        UnreachableError,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gogh_client.api import client, errors

        return getattr(errors if name.endswith("Error") else client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
