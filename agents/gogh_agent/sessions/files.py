"""Serves the files that the job's account can reach, by SFTP."""

from __future__ import annotations

import os
import posixpath
from typing import Any

import asyncssh

_CHANGES = (
    *("setstat", "lsetstat", "fsetstat", "remove", "mkdir", "rmdir"),
    *("rename", "posix_rename", "symlink", "link"),
)


class Files(asyncssh.SFTPServer):
    """A relative path starts at the job's directory."""

    def __init__(self, directory: str, is_read_only: bool, channel: Any) -> None:
        super().__init__(channel)
        self._directory, self._is_read_only = os.fsencode(directory), is_read_only
        for change in _CHANGES if is_read_only else ():
            setattr(self, change, _refuse)

    def map_path(self, path: bytes) -> bytes:
        return posixpath.join(self._directory, path)

    def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        os.symlink(oldpath, self.map_path(newpath))  # noqa: PTH211

    def open(self, path: bytes, pflags: int, attrs: asyncssh.SFTPAttrs) -> Any:
        if self._is_read_only and pflags != asyncssh.FXF_READ:
            _refuse()
        return super().open(path, pflags, attrs)

    def exit(self) -> None:
        """OpenSSH's scp takes a missing exit status for a failure."""
        self.channel.exit(0)


def _refuse(*arguments: object) -> None:
    raise asyncssh.SFTPPermissionDenied("The job has ended, so its files can only be read")
