"""The systemd scope that holds jobs and their supervisors, apart from the agent's own unit.

systemd starts a service in the service's own cgroup, which the kernel refuses once that cgroup
hands controllers down. So an agent that kept jobs there could not restart beside them.
"""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path

# It exists only while systemd is the machine's init.
BOOTED_PATH = Path("/run/systemd/system")
CGROUPS_PATH = Path("/sys/fs/cgroup")
# An agent that is not root shares this slice with its scope, and nothing else is in it.
ACCOUNTS_SLICE = "system-gogh.slice"

_TIMEOUT_S = 60
# systemd removes an empty scope, so one process stays in it between jobs.
_KEEPER = ["/bin/sh", "-c", "sleep infinity </dev/null >/dev/null 2>&1 &"]
_PROPERTIES = [
    "Delegate=yes",
    "TasksMax=infinity",
    # At shutdown, jobs end before these go.
    "After=network-online.target remote-fs.target",
]


def has_systemd() -> bool:
    return BOOTED_PATH.is_dir()


def cgroups() -> list[Path]:
    """This account's scope in each hierarchy that has it. There is only one under cgroup v2."""
    inside = _inside(os.geteuid())
    return [*CGROUPS_PATH.glob(str(inside)), *CGROUPS_PATH.glob(f"*/{inside}")]


def start() -> None:
    """Needs root. Does nothing if the scope is there."""
    if cgroups():
        return
    try:
        result = subprocess.run(
            _command(0),
            cwd="/",
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            start_new_session=True,
        )
        cause = " ".join(result.stderr.split()).rstrip(".")
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    # Another agent may have started it meanwhile.
    if not cgroups():
        raise OSError(f"systemd gave {_inside(0).name} no cgroup in {CGROUPS_PATH}: {cause}")


def script_for(uid: int) -> str:
    """What root runs to give an account its scope. It runs no code that the account could edit."""
    scope = CGROUPS_PATH / _inside(uid)
    given = [scope, scope / "cgroup.procs", scope / "cgroup.subtree_control"]
    # The kernel moves a process only for one who may write to the cgroup above both places.
    given.append(scope.parent / "cgroup.procs")
    start = f"systemctl --quiet is-active {scope.name} || {shlex.join(_command(uid))}"
    return f"{start}; chown --quiet {uid} {' '.join(map(str, given))}"


def _inside(uid: int) -> Path:
    name = f"{ACCOUNTS_SLICE}/gogh-jobs-{uid}.scope" if uid else "gogh-jobs.scope"
    return Path("system.slice", name)


def _command(uid: int) -> list[str]:
    scope = _inside(uid)
    return [
        *("systemd-run", "--quiet", "--scope", "--collect", "--description=GOGH jobs"),
        *(f"--unit={scope.name}", f"--slice={scope.parent.name}"),
        # The kernel lets an account enable cpuset only above processes that are its own.
        *([f"--uid={uid}"] if uid else []),
        *(f"--property={one}" for one in _PROPERTIES),
        *_KEEPER,
    ]
