"""Detects a job's saves, from its checkpoint directory and from `gogh_client.checkpoint`."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
import select
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store import job_paths
from gogh_agent.store.attempt_folder import CHECKPOINTS_VARIABLE, Launch
from gogh_agent.supervisor.diagnosis import Result
from gogh_agent.supervisor.run_as_user import UserProcess
from gogh_agent.system import unix_accounts
from gogh_common.protocol import Outcome

_DRAFT = r"\.draft-[0-9a-f]{8}-"
_MOST_FILES = 20_000
_MOST_DRAFTS = 256
_TIMEOUT_S = 5.0
# In a directory that other jobs may use, a draft is abandoned once it is this old.
_ABANDONED_S = 3600.0


class DirectoryScan(NamedTuple):
    """When the directory's latest file and its latest draft were written, in Unix time."""

    files: int
    written_at: float
    drafted_at: float


class Checkpoints:
    """`noted_by` are the processes whose only handler was the client's, which just sets a flag.

    `was_told` is true once `should_stop` has returned true. `drafts` has the Unix time at which
    each unfinished save began.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._began_at = time.time()
        self.noted_by: set[int] = set()
        self.was_told = False
        self.saved_at = 0.0
        self.drafts: dict[str, float] = {}

    def hear(self, data: bytes) -> None:
        """Picks the checkpoint messages out of the data from the hooks' pipe."""
        for line in data.splitlines() if b'"checkpoint"' in data else ():
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                message = json.loads(line)
                self._take(message["checkpoint"], int(message["pid"]), str(message["draft"]))

    def _take(self, event: str, pid: int, draft: str) -> None:
        if event == "noted":
            self.noted_by.add(pid)
        elif event == "told":
            self.was_told = True
        elif event == "saving" and len(self.drafts) < _MOST_DRAFTS:
            self.drafts[draft] = time.time()
        elif event == "saved":
            self.drafts.pop(draft, None)
            self.saved_at = time.time()

    def scan(self) -> DirectoryScan | None:
        """None if the directory does not answer."""

        def look(directory: Path) -> DirectoryScan:
            files, drafts = [0.0], [0.0]
            for path, written_at in _files(directory):
                (drafts if re.match(_DRAFT, path.name) else files).append(written_at)
            return DirectoryScan(len(files) - 1, max(files), max(drafts))

        answer = self._as_the_job(look)
        return DirectoryScan(*json.loads(answer)) if answer.startswith("[") else None

    def has_saved(self) -> bool:
        """Whether it has written a checkpoint since this attempt began."""
        scan = self.scan()
        return max(self.saved_at, scan.written_at if scan else 0.0) > self._began_at

    def remove_drafts(self, was_warned: bool) -> None:
        """Call once the job has ended. Spares drafts that another node or job may be writing."""
        assignment = self._launch.assignment

        def sweep(directory: Path) -> None:
            is_own = directory.parts[-2:] == ("gogh-checkpoints", str(assignment.job_id))
            before = self._began_at if is_own else min(self._began_at, time.time() - _ABANDONED_S)
            if is_own and was_warned and not assignment.gang:
                before = math.inf
            files = _files(directory) if assignment.checkpointing else ()
            old = [path for path, written_at in files if written_at < before]
            for path in [*map(Path, self.drafts), *old]:
                if re.match(_DRAFT, path.name):
                    with contextlib.suppress(OSError):
                        path.unlink()

        if self.drafts or assignment.checkpointing:
            self._as_the_job(sweep)

    def _as_the_job(self, work: Callable[[Path], object]) -> str:
        """Runs `work` as the job's user. Returns its result as JSON, or other text on failure."""
        launch, account = self._launch, None
        with contextlib.suppress(OSError, unix_accounts.AccountError):
            if launch.switches:
                account = unix_accounts.look_up(launch.assignment.user)
                home = account.home
                launch = job_paths.located(launch, home, home / job_paths.JOBS_FOLDER)
            directory = Path(launch.environment.get(CHECKPOINTS_VARIABLE, ""))
            child = UserProcess(
                account, lambda: Result(Outcome.EXITED, 0, json.dumps(work(directory)))
            )
            while select.select([child.descriptor], [], [], _TIMEOUT_S)[0]:
                if child.hear():
                    os.waitpid(child.process.pid, 0)
                    return result.detail if (result := child.result()) else ""
            child.abandon()
            os.close(child.descriptor)
        return ""


def _files(directory: Path) -> Iterator[tuple[Path, float]]:
    paths = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    for path in itertools.islice(paths, _MOST_FILES):
        with contextlib.suppress(OSError):
            yield path, path.lstat().st_mtime
