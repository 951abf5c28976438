"""The files through which a job and its supervisor talk: the hooks' pipe, the warning, the script.

For a job that runs as the agent, they are in the attempt's folder. Other accounts cannot reach
that, and get a folder in the spool. Root keeps that folder, so the job cannot plant a link in it.
"""

from __future__ import annotations

import os
from pathlib import Path

from gogh_agent.store.attempt_folder import FOLDER_VARIABLE, Launch, open_pipe
from gogh_agent.system import atomic_files
from gogh_agent.system.unix_accounts import Account

_SPOOL = Path("/var/spool/gogh")
_PASSABLE = 0o711
_LONGEST_NAME_BYTES = 255


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.hooks_path = path / "hooks"
        self.warned_path = path / "warned"

    @classmethod
    def in_spool(cls) -> JobFolder:
        return cls(_SPOOL / os.urandom(12).hex())

    @classmethod
    def of(cls, launch: Launch) -> JobFolder:
        return cls(Path(launch.environment[FOLDER_VARIABLE]))

    def script_path(self, original: str) -> Path:
        """The copy keeps its name, which a script may print and an interpreter may go by."""
        name = Path(original).name
        is_usable = name not in ("", "..") and len(os.fsencode(name)) <= _LONGEST_NAME_BYTES
        return self.path / "script" / (name if is_usable else "script")

    def make(self, account: Account | None) -> int:
        """Returns the hooks' pipe, open."""
        if account is not None:
            _make_passable(self.path.parent)
            _make_passable(self.path)
        hooks = open_pipe(self.hooks_path)
        if account is not None:
            os.fchown(hooks, account.uid, account.gid)
        return hooks

    def store_script(self, original: str, content: bytes, account: Account | None) -> None:
        path = self.script_path(original)
        path.parent.mkdir(mode=0o700)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as copy:
            copy.write(content)
            if account is not None:
                os.fchown(copy.fileno(), account.uid, account.gid)
                path.parent.chmod(_PASSABLE)

    def leave_spool(self) -> None:
        if self.path.parent == _SPOOL:
            atomic_files.remove_tree(self.path)


def _make_passable(path: Path) -> None:
    """Others may pass through it to a file of their own, and not list it, whatever the umask."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_uid != 0:
        raise OSError(f"{path} does not belong to root")
    path.chmod(_PASSABLE)
