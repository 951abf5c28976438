"""The files that a supervisor keeps for its job: the hooks' pipe, warning, script and login.

For a job that runs as the agent, they are in the attempt's folder. Other accounts cannot reach
that, and get a folder in the spool. Root keeps that folder, so the job cannot plant a link in it.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from gogh_agent.store.attempt_folder import FOLDER_VARIABLE, Launch, open_pipe
from gogh_agent.system import atomic_files, procfs
from gogh_agent.system.unix_accounts import Account

_SPOOL = Path("/var/spool/gogh")
_PASSABLE = 0o711
_LONGEST_NAME_BYTES = 255
# The agent's file may hold a private key too.
_CERTIFICATE = rb"(?s)-----BEGIN (?:TRUSTED )?CERTIFICATE-----.*?-----END [A-Z ]+-----"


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
        _create(path, content, 0o700, account)
        if account is not None:
            path.parent.chmod(_PASSABLE)

    def store_login(self, launch: Launch, account: Account | None) -> None:
        """In the form of the client's saved login. It replaces an earlier one."""
        server, credential = launch.server, launch.assignment.credential
        if server is None or not credential:
            return
        login = {"url": server.url, "token": credential}
        if certificates := re.findall(_CERTIFICATE, procfs.read(server.ca_file)):
            login["ca_file"] = str(self._replace("ca.pem", b"\n".join(certificates), account))
        self._replace("login.json", json.dumps(login).encode(), account)

    def _replace(self, name: str, content: bytes, account: Account | None) -> Path:
        draft = self.path / f"{name}.{os.urandom(4).hex()}"
        _create(draft, content + b"\n", 0o600, account)
        return draft.replace(self.path / name)

    def leave_spool(self) -> None:
        if self.path.parent == _SPOOL:
            atomic_files.remove_tree(self.path)


def _create(path: Path, content: bytes, mode: int, account: Account | None) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        if account is not None:
            os.fchown(file.fileno(), account.uid, account.gid)


def _make_passable(path: Path) -> None:
    """Others may pass through it to a file of their own, and not list it, whatever the umask."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_uid != 0:
        raise OSError(f"{path} does not belong to root")
    path.chmod(_PASSABLE)
