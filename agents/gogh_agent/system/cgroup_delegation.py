"""Finds the cgroup in which the agent may keep jobs, and readies it to hold a child for each."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gogh_agent.system import jobs_scope, processes, procfs
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.cgroup import CPUSET, IO, MEMORY

AUTO, OFF = "auto", "off"
# A cgroup that hands controllers down may have no processes, so the agent's own go in this child.
LEAF = "gogh-agent"

_SUPERVISORS = "supervisors"
_IS_OFF = "the agent was started with --cgroup off"
_ONLY_V1 = "the machine keeps its controllers in cgroup v1"
_DELEGATION_MARKS = ("user.delegate", "trusted.delegate")


class Delegation(NamedTuple):
    """`problem` says why there is no `path`, or why a controller is missing.

    Supervisors run in the cgroups `for_supervisors`, one in each hierarchy, or else in the agent's.
    """

    path: Path | None = None
    controllers: tuple[str, ...] = ()
    problem: str = ""
    for_supervisors: tuple[Path, ...] = ()


class _Unusable(Exception):
    pass


def take(choice: str, own_pids: Collection[int], own: Path | None) -> Delegation:
    """`choice` is AUTO, OFF or a path. `own` is the cgroup that the agent is in.

    Only `own_pids` are ever moved: the agent, and what an earlier one left running.
    """
    if choice == OFF:
        return Delegation(problem=_IS_OFF)
    try:
        if choice != AUTO:
            wrappers = {status.process.pid for status in processes.lineage(os.getpid())}
            return _prepare(_named(Path(choice).resolve()), own, {*own_pids, *wrappers})
        try:
            given = _given(own, own_pids)
        except _Unusable:
            if not _may_have_scope():
                raise
            return _take_scope(own)
        return _prepare(given, own, own_pids)
    except (_Unusable, OSError) as error:
        if choice == AUTO:
            return Delegation(problem=describe(error))
        raise AgentError(f"cannot use --cgroup {choice}: {describe(error)}") from None


def foresee(choice: str, own: Path | None) -> Delegation:
    """What `take` would give, changing nothing. `path` may be a cgroup above the real one."""
    if choice == OFF:
        return Delegation(problem=_IS_OFF)
    try:
        if choice == AUTO:
            path = _given(own, {os.getpid()})
        else:
            path = Path(choice).resolve()
            path = path if path.exists() else path.parent
        _check_access(path, own)
    except _Unusable as error:
        if choice != AUTO or not _may_have_scope():
            return Delegation(problem=str(error))
        path = jobs_scope.CGROUPS_PATH
        if not _is_cgroup(path):
            return Delegation(_filtering([*path.iterdir()]), problem=_ONLY_V1)
    offered = _controllers(path)
    missing = [_not_offered(one, path) for one in (CPUSET, MEMORY, IO) if one not in offered]
    return Delegation(path, tuple(sorted(offered)), "; ".join(missing))


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def own_cgroup() -> Path | None:
    """None where cgroup v2 is not mounted, or the mount does not reach this process."""
    _, _, name = (b"\n" + procfs.read("/proc/self/cgroup")).partition(b"\n0::")
    inside = Path(os.fsdecode(name.partition(b"\n")[0]))
    for mount in mounts():
        if (
            mount.kind == "cgroup2"
            and inside.is_relative_to(mount.root)
            and ".." not in inside.parts
        ):
            return Path(mount.point, inside.relative_to(mount.root))
    return None


class Mount(NamedTuple):
    root: str
    point: str
    kind: str
    source: str


def mounts() -> list[Mount]:
    found = []
    for line in procfs.read("/proc/self/mountinfo").splitlines():
        before, _, after = line.partition(b" - ")
        words = [*before.split(b" ")[3:5], *after.split(b" ")[:2]]
        plain = (
            re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), one) for one in words
        )
        found.append(Mount(*map(os.fsdecode, plain)))
    return found


def _given(own: Path | None, own_pids: Collection[int]) -> Path:
    """Being allowed to write to a cgroup does not make it the agent's: root may write to any."""
    if own is None:
        raise _Unusable("cgroup v2 is not mounted")
    given = own.parent if own.name == LEAF else own
    if not _controllers(given):
        raise _Unusable("cgroup v2 offers the agent none of the cpuset, memory and io controllers")
    if given.suffix == ".service":
        raise _Unusable(f"{given.name} could not restart with jobs' cgroups inside its own")
    if given != own:
        return given
    is_containers = not _is_cgroup(own.parent) and not _is_machines(own)
    if not (is_containers or _is_marked_delegated(own)):
        raise _Unusable(f"the agent's cgroup {own} is not delegated to it")
    children = [path for path in own.iterdir() if path.is_dir()]
    if any(not path.name.startswith("gogh-") for path in children) or _pids(own) - {*own_pids}:
        raise _Unusable(f"the agent's cgroup {own} is shared with other processes")
    return own


def _may_have_scope() -> bool:
    """Root can start it. For another account, the agent's unit has."""
    return jobs_scope.has_systemd() and (os.geteuid() == 0 or bool(jobs_scope.cgroups()))


def _take_scope(own: Path | None) -> Delegation:
    jobs_scope.start()
    places = jobs_scope.cgroups()
    if not _is_cgroup(jobs_scope.CGROUPS_PATH):
        return Delegation(_filtering(places), problem=_ONLY_V1, for_supervisors=tuple(places))
    (scope,) = places
    taken = _prepare(scope, own, _pids(scope), _SUPERVISORS)
    return taken._replace(for_supervisors=(scope / _SUPERVISORS,))


def _filtering(places: list[Path]) -> Path | None:
    """Of cgroups in several hierarchies, one that can filter devices."""
    able = [one for one in places if _is_cgroup(one) or (one / "devices.deny").exists()]
    return max(able, key=_is_cgroup, default=None)


def _named(path: Path) -> Path:
    if not path.exists() and _is_cgroup(path.parent):
        path.mkdir()
    if not _is_cgroup(path):
        raise _Unusable("it is not a cgroup v2 directory")
    if _is_machines(path):
        raise _Unusable("it is the whole machine's; name a cgroup below it")
    return path


def _check_access(path: Path, own: Path | None) -> None:
    if not _controllers(path):
        raise _Unusable(f"{path} has none of the cpuset, memory and io controllers")
    # The kernel moves a process only for one who may write to the cgroup above both places.
    common = Path(os.path.commonpath([path, own])) if own else path
    for needed in (path, path / "cgroup.subtree_control", common / "cgroup.procs"):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise _Unusable(f"the agent may not write to {needed}")


def _prepare(
    path: Path, own: Path | None, own_pids: Collection[int], leaf: str = LEAF
) -> Delegation:
    _check_access(path, own)
    inside = _pids(path)
    if strangers := sorted(inside - {*own_pids}):
        raise _Unusable(f"process {strangers[0]} is in {path}, and is not the agent's")
    for pid in inside:
        (path / leaf).mkdir(exist_ok=True)
        with contextlib.suppress(ProcessLookupError):
            (path / leaf / "cgroup.procs").write_text(str(pid))
    enabled, problems = [], []
    for controller in (CPUSET, MEMORY, IO):
        try:
            if controller not in _controllers(path):
                problems.append(_not_offered(controller, path))
                continue
            (path / "cgroup.subtree_control").write_text(f"+{controller}")
            enabled.append(controller)
        except OSError as error:
            problems.append(f"the {controller} controller cannot be enabled: {error.strerror}")
    return Delegation(path if enabled else None, tuple(enabled), "; ".join(problems))


def _not_offered(controller: str, path: Path) -> str:
    return f"the {controller} controller is not delegated to {path}"


def _is_cgroup(path: Path) -> bool:
    return (path / "cgroup.controllers").exists()


def _is_machines(path: Path) -> bool:
    """Whether this is the root cgroup. It lacks this file, which a container's top one has."""
    return not (path / "cgroup.type").exists()


def _is_marked_delegated(path: Path) -> bool:
    for name in _DELEGATION_MARKS:
        with contextlib.suppress(OSError):
            if os.getxattr(path, name) == b"1":
                return True
    return False


def _controllers(path: Path) -> set[str]:
    return {CPUSET, MEMORY, IO} & set(procfs.read(path / "cgroup.controllers").decode().split())


def _pids(path: Path) -> set[int]:
    return set(map(int, procfs.read(path / "cgroup.procs").split()))
