"""Confines jobs to their own GPUs, or says why this agent cannot and what would help."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from gogh_agent.system import cgroup, cgroup_delegation, device_filter, jobs_scope
from gogh_agent.system.cgroup_delegation import AUTO, Delegation, describe
from gogh_agent.system.device_filter import Device

_LEAVE_OUT_OPTION = "Leave out --cgroup."
_MOUNT = "Mount cgroup v2 so that the agent may write to it, or run the agent outside a container."
_ALLOW_BPF = (
    "Use Linux 4.15 or later with CONFIG_CGROUP_BPF. In a container, the agent needs "
    "CAP_SYS_ADMIN and the bpf system call."
)


class Impossible(Exception):
    def __init__(self, problem: str, remedy: str) -> None:
        self.problem = problem
        self.remedy = remedy


class Gap(NamedTuple):
    """Both are empty if all is well."""

    problem: str = ""
    remedy: str = ""


def choose_parent(
    choice: str, given: Delegation, own: Path | None, gpus: Mapping[str, Device]
) -> Path:
    """The cgroup below which jobs can be confined. `own` is the one that the agent is in."""
    if not gpus:
        problem = "no driver names the GPUs' device files"
        raise Impossible(problem, "Use NVIDIA's Linux driver, and not WSL's.")
    if os.geteuid() != 0:
        raise Impossible("the agent is not root", "Run the agent as root.")
    # A filter needs no controller, so a child of any cgroup will do. But systemd tidies its own.
    is_free = choice == AUTO and not jobs_scope.has_systemd()
    parent = given.path or (own if is_free else None)
    if parent is None:
        raise Impossible(given.problem, _MOUNT if choice == AUTO else _LEAVE_OUT_OPTION)
    if not os.access(parent, os.W_OK):
        raise Impossible(f"the agent may not write to {parent}", _MOUNT)
    return parent


def try_out(path: Path, gpus: Mapping[str, Device]) -> None:
    """On a cgroup of its own. A node that cannot confine jobs then still runs them."""
    try:
        confine(path, gpus, ())
    except OSError as error:
        raise Impossible(describe(error), _ALLOW_BPF) from None
    finally:
        cgroup.remove(path)


def confine(path: Path, gpus: Mapping[str, Device], own_uuids: Collection[str]) -> None:
    """Makes the cgroup. Doing so twice is harmless."""
    if not gpus or not gpus.keys() >= set(own_uuids):
        raise OSError("the device files of its GPUs are not known")
    path.mkdir(mode=0o755, exist_ok=True)
    own = [gpus[uuid] for uuid in own_uuids]
    for major in {major for major, _ in gpus.values()}:
        device_filter.attach(path, major, [minor for its, minor in own if its == major])


def check_isolation(choice: str, gpus: Mapping[str, Device]) -> tuple[Gap, Gap]:
    """Whether an agent started here with `--cgroup choice` would get controllers, and confinement.

    It changes nothing.
    """
    own = cgroup_delegation.own_cgroup()
    given = cgroup_delegation.foresee(choice, own)
    controllers = Gap(given.problem, _controllers_remedy(choice)) if given.problem else Gap()
    try:
        if not (choose_parent(choice, given, own, gpus) / "devices.deny").exists():
            os.close(device_filter.load(min(gpus.values())[0], ()))
    except Impossible as error:
        return controllers, Gap(error.problem, error.remedy)
    except OSError as error:
        return controllers, Gap(describe(error), _ALLOW_BPF)
    return controllers, Gap()


def _controllers_remedy(choice: str) -> str:
    if choice != AUTO:
        return _LEAVE_OUT_OPTION
    if not (jobs_scope.CGROUPS_PATH / "cgroup.controllers").exists():
        return "Boot the machine with cgroup v2 only: systemd.unified_cgroup_hierarchy=1."
    if not jobs_scope.has_systemd():
        return "Give the agent --cgroup PATH, or a container with a writable cgroup namespace."
    if os.geteuid() != 0:
        return "Run the agent as root, or install its unit: gogh-agent unit --install."
    return "Enable the controller in the kernel, and take cgroup_disable off its command line."
