"""Which Unix account a job runs as, and how a process becomes it."""

from __future__ import annotations

import os
import pwd
from pathlib import Path
from typing import NamedTuple

from gogh_common.protocol import Identity

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_UMASK = 0o022


class AccountError(Exception):
    """No job may run as this account. One line, with the cause."""


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: Path
    shell: str

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """The account's identity overrides `given`, which may come from another machine."""
        identity = {"HOME": str(self.home), "USER": self.name, "LOGNAME": self.name}
        return {"PATH": _PATH, "SHELL": self.shell, **given, **identity}

    def become(self) -> None:
        """Drops root for good, including the saved ids."""
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)
        os.umask(_UMASK)


def own_identity() -> Identity:
    uid = os.geteuid()
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:  # A container may run under a number that has no account.
        name = str(uid)
    return Identity(name, switches=uid == 0)


def look_up(name: str) -> Account:
    """This may block on a directory service, so the supervisor calls it and the agent does not."""
    if not name:
        raise AccountError(
            "its user is mapped to no Unix account, and this node runs no job as root: "
            "an admin maps one with `gogh-server user map`"
        )
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise AccountError(f"there is no Unix account {name!r} on this node") from None
    if entry.pw_uid == 0:
        raise AccountError(f"the Unix account {name!r} has uid 0, and no job runs as root")
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    home, shell = Path("/", entry.pw_dir), entry.pw_shell or "/bin/sh"
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, home, shell)
