"""Reads and writes the agent's state files: versioned, private, and whole or not there at all."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from gogh_common import wire

FORMAT = 1

Record = TypeVar("Record")

_RESERVED_BYTES = 8192


class AgentError(Exception):
    """Something that the person running the agent has to put right. One line, with the cause."""


@dataclass(frozen=True)
class _Header:
    """What every record has, in whatever format."""

    format: int


def nameless() -> IO[bytes]:
    """A file that is gone once it is closed. Each write reaches it at once."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("gogh"), "r+b", buffering=0)  # noqa: PTH123
    # Conda's Pythons lack it, being built for a C library older than the call.
    # A process that has the job's rights may be unable to import `tempfile`.
    path = Path(f"/tmp/gogh-{os.urandom(12).hex()}")
    file = os.fdopen(open_private(path, os.O_RDWR | os.O_EXCL), "r+b", buffering=0)
    path.unlink()
    return file


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def load(kind: type[Record], path: Path) -> Record | None:
    """The record in a file, or None if there is no such file."""
    try:
        text = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        data = wire.parse(text)
        if (found := wire.read(_Header, data).format) != FORMAT:
            raise AgentError(
                f"{path} has format {found}, and this agent reads {FORMAT}: upgrade it"
            )
        return wire.read(kind, data)
    except wire.WireError as error:
        raise AgentError(f"{path} is damaged: {error}") from None


def reserve(path: Path) -> None:
    """Set disk space aside, so that `save` can write this file even once the disk is full."""
    _overwrite(_spare(path), b" " * _RESERVED_BYTES, durable=False)


def save(path: Path, record: Any, durable: bool = True) -> None:
    _overwrite(_spare(path), _encode(record), durable)
    _spare(path).replace(path)
    if durable:
        sync(path.parent)


def save_if_changed(path: Path, record: Any) -> None:
    """For a file that is saved at every start, which must work on a full disk."""
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes().rstrip() == _encode(record):
            return
    save(path, record, durable=False)


def save_again(path: Path, record: Any) -> None:
    """Like `save`, but the old version's disk space is kept for the next one."""
    previous = path.with_name(path.name + ".previous")
    previous.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        os.link(path, previous)
    text = _encode(record)
    _overwrite(_spare(path), text.ljust((len(text) // _RESERVED_BYTES + 2) * _RESERVED_BYTES), True)
    _spare(path).replace(path)
    sync(path.parent)
    with contextlib.suppress(FileNotFoundError):
        previous.replace(_spare(path))


def save_if_first(path: Path, record: Any, uses_reserve: bool = False) -> bool:
    """Create the file unless it exists. Of any number of rival processes, one gets True.

    Only one of the rivals may use the space that was reserved.
    """
    if path.exists():
        return False
    draft = _spare(path) if uses_reserve else path.with_name(f"{path.name}.{os.getpid()}")
    try:
        _overwrite(draft, _encode(record), durable=True)
        os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)
    return True


def remove_tree(path: Path) -> None:
    import shutil  # It loads three compression libraries, which every supervisor would carry.

    shutil.rmtree(path, ignore_errors=True)


def _encode(record: Any) -> bytes:
    return wire.encode({"format": FORMAT, **wire.fields_of(record)})


def _spare(path: Path) -> Path:
    return path.with_name(path.name + ".spare")


def _overwrite(path: Path, text: bytes, durable: bool) -> None:
    # Padding with spaces, in place of truncating, keeps the blocks that the file already has.
    descriptor = open_private(path, os.O_WRONLY)
    try:
        text = text.ljust(os.fstat(descriptor).st_size)
        while text:
            text = text[os.write(descriptor, text) :]
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Flush a file, or a directory's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
