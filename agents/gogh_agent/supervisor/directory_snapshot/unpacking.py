"""Unpacks a snapshot beside the job's directory, and renames it to that once it is whole.

So a directory that has the job's mark is complete, and a later attempt, or another node with the
same home, uses it as it is.
"""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.supervisor.diagnosis import NOT_FOUND, Result
from gogh_agent.supervisor.directory_snapshot.download import Download, DownloadError, ExpiredError
from gogh_agent.supervisor.run_as_user import UserProcess
from gogh_agent.system import processes
from gogh_agent.system.unix_accounts import Account
from gogh_common import directory_snapshots as snapshots
from gogh_common.directory_snapshots import Entry, native
from gogh_common.protocol import Outcome

TIMEOUT_S = 3600.0

_DRAFTS_FOLDER = ".unpacking"
_PRIVATE = 0o700
_SYNCING_THREADS = 16


class Unpacking(UserProcess):
    """The child that does it. One that is abandoned removes its draft."""

    def __init__(self, launch: Launch, account: Account | None) -> None:
        self._launch = launch
        self._directory = Path(launch.directory)
        super().__init__(account, self._work, first=self._load)

    def abandon(self) -> None:
        processes.send(self.process, signal.SIGTERM)

    def _load(self) -> None:
        import shutil
        from concurrent.futures import ThreadPoolExecutor

        self._remove_tree, self._pool = shutil.rmtree, ThreadPoolExecutor(_SYNCING_THREADS)
        self._download = Download(self._launch)

    def _work(self) -> Result | None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            if not self._is_unpacked():
                self._set_aside_what_is_there()
                self._unpack()
        except KeyboardInterrupt:
            return Result(
                Outcome.LAUNCH_FAILED, None, "it was stopped while its snapshot was unpacked"
            )
        except ExpiredError:
            return Result(Outcome.COULD_NOT_START, NOT_FOUND, "its snapshot has expired")
        except (DownloadError, ValueError) as error:
            detail = f"its snapshot could not be fetched: {error}"
            return Result(Outcome.LAUNCH_FAILED, None, detail)
        except OSError as error:
            # Another node may have the room, or the user's home.
            detail = f"its snapshot could not be unpacked in {self._directory}: {error.strerror}"
            return Result(Outcome.LAUNCH_FAILED, None, detail)
        return None

    def _is_unpacked(self) -> bool:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return (self._directory / snapshots.MARK_NAME).read_bytes() == self._mark()
        return False

    def _mark(self) -> bytes:
        return f"{self._launch.assignment.snapshot}\n".encode()

    def _set_aside_what_is_there(self) -> None:
        """It is another site's job's, or the job has removed its mark. Nothing of it is lost."""
        directory, key = self._directory, self._launch.assignment.key
        with contextlib.suppress(OSError):
            if any(directory.iterdir()) and not self._is_unpacked():
                # With one name for all the attempt's nodes, only the first of them can move it.
                directory.rename(directory.with_name(f"{directory.name}.before-{key[:8]}"))

    def _unpack(self) -> None:
        drafts = self._directory.with_name(_DRAFTS_FOLDER)
        for folder in (drafts.parent, drafts):
            folder.mkdir(mode=_PRIVATE, exist_ok=True)
        for earlier in drafts.iterdir():
            with contextlib.suppress(OSError):
                if earlier.stat().st_mtime < time.time() - 24 * TIMEOUT_S:  # left by a power cut
                    self._remove_tree(earlier)
        draft = drafts / f"{self._directory.name}-{os.urandom(8).hex()}"
        try:
            draft.mkdir(mode=_PRIVATE)
            os.chdir(draft)
            files = _write(*self._download.begin(), self._mark())
            # Or a power cut could leave the mark beside empty files.
            shares = [files[first::_SYNCING_THREADS] for first in range(_SYNCING_THREADS)]
            list(self._pool.map(_sync, shares))
            draft.rename(self._directory)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) or not self._is_unpacked():
                raise
        finally:
            os.chdir("/")
            self._remove_tree(draft, ignore_errors=True)


def _write(
    entries: Sequence[Entry], chunks: Iterable[tuple[str, bytes]], mark: bytes
) -> list[bytes]:
    """Into the current directory, which is empty. Returns the files.

    Links are made last, so nothing is written through one. Every name is new, so two names that
    the file system takes for one are an error.
    """
    for path in sorted(native(entry.path) for entry in entries if entry.kind == snapshots.FOLDER):
        os.mkdir(path)  # noqa: PTH102
    files = [entry for entry in entries if entry.kind in (snapshots.FILE, snapshots.EXECUTABLE)]
    places = defaultdict(list)
    for entry in files:
        mode = 0o777 if entry.kind == snapshots.EXECUTABLE else 0o666
        os.close(os.open(native(entry.path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        for digest, offset, _ in entry.pieces():
            places[digest].append((native(entry.path), offset))
    for digest, content in chunks:
        for path, offset in places[digest]:
            with open(path, "r+b") as file:  # noqa: PTH123
                file.seek(offset)
                file.write(content)
    Path(snapshots.MARK_NAME).write_bytes(mark)
    for entry in entries:
        if entry.kind == snapshots.LINK:
            os.symlink(native(entry.target), native(entry.path))  # noqa: PTH211
    return [native(snapshots.MARK_NAME), *(native(entry.path) for entry in files)]


def _sync(paths: Iterable[bytes]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
