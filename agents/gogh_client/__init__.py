"""The `gogh` command, the API client and the hooks for training code."""

from gogh_client.hooks import step, track

__all__ = ["step", "track"]
