"""An attempt's temporary folder. The agent makes it, and the supervisor hands it to the job."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Mapping
from pathlib import Path

from gogh_agent.system.unix_accounts import Account

# From sbatch's --tmp.
_LEAST_VARIABLE = "GOGH_MIN_SCRATCH_MB"
_MIB = 1024 * 1024
_NAME_LENGTH = 12
# Neither program follows a link. Unlike `shutil.rmtree`, they manage a tree of any depth.
_REMOVE = 'rm -rf --one-file-system -- "$1"'
_UNLOCK = 'find "$1" -xdev -type d ! -perm -700 -exec chmod u+rwx {} ";"'


def make(parent: Path, wanted_name: str = "") -> Path:
    """It gets a random name if none is wanted, or if that one is taken."""
    path = parent / f"gogh-{(wanted_name or os.urandom(_NAME_LENGTH).hex())[:_NAME_LENGTH]}"
    try:
        path.mkdir(mode=0o700)
    except FileExistsError:
        return make(parent)
    return path


def hand_over(path: Path, account: Account | None) -> None:
    """This process keeps a lock on it, which stops systemd-tmpfiles from deleting old files."""
    path.mkdir(mode=0o700, exist_ok=True)  # A reboot may have come between.
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if os.fstat(descriptor).st_uid != os.geteuid():
        raise OSError(f"the scratch folder {path} belongs to another account")
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    if account is not None:
        os.fchown(descriptor, account.uid, account.gid)


def shortage(path: str, environment: Mapping[str, str]) -> str:
    """Why the folder has too little room for the job, if it has said how much it needs."""
    wanted, disk = environment.get(_LEAST_VARIABLE, ""), os.statvfs(path)
    free_mb = disk.f_bavail * disk.f_frsize // _MIB
    if not wanted.isdecimal() or float(wanted) <= free_mb:
        return ""
    return f"it needs {wanted} MiB of scratch space, and {Path(path).parent} has {free_mb} MiB free"


def remove(path: str, patience_s: float = 0.0) -> None:
    """What takes longer than `patience_s` goes on in the background."""
    with contextlib.suppress(OSError):
        os.rmdir(path)  # noqa: PTH106
    if not os.path.lexists(path):
        return
    # Few supervisors need these, and each would carry them.
    import subprocess
    import threading

    script = _REMOVE if os.geteuid() == 0 else f"{_UNLOCK}; {_REMOVE}"
    with contextlib.suppress(OSError, RuntimeError):
        remover = subprocess.Popen(
            ["/bin/sh", "-c", script, "gogh-scratch", path],
            cwd="/",
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        waiting = threading.Thread(target=remover.wait, daemon=True)
        waiting.start()
        waiting.join(patience_s)
