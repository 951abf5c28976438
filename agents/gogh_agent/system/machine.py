"""The cores and disks that this node shares out, and how it keeps each job to its own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gogh_agent.system import cgroup, cgroup_delegation, confinement, topology
from gogh_agent.system.cgroup import CPUSET, IO, MEMORY, CgroupPlan
from gogh_agent.system.core_placement import Topology
from gogh_agent.system.device_filter import Device
from gogh_common.protocol import Enforcement, EnforcementMethod


class HostOptions(NamedTuple):
    scratch_parent: Path
    cgroup: str = cgroup_delegation.AUTO
    storage_mb_s: float | None = None
    data_directories: Sequence[Path] = ()
    apptainer: Path | None = None


class Machine:
    """`gpus` has the device file of each GPU, by UUID."""

    def __init__(
        self,
        options: HostOptions,
        state_id: str,
        own_pids: Collection[int],
        gpus: Mapping[str, Device],
    ) -> None:
        self.storage_mb_s = options.storage_mb_s
        self.scratch_parent = options.scratch_parent
        own = cgroup_delegation.own_cgroup()
        self._given = cgroup_delegation.take(options.cgroup, own_pids, own)
        self._prefix = f"gogh-job-{state_id[:8]}-"
        self._topology = Topology(())
        self._gpus = gpus
        controllers = self._given.controllers
        devices_problem = ""
        parent: Path | None
        try:
            parent = confinement.choose_parent(options.cgroup, self._given, own, gpus)
            confinement.try_out(parent / f"{self._prefix}.trial", gpus)
        except confinement.Impossible as error:
            devices_problem = error.problem
            parent = self._given.path if controllers else None
        self._parent = parent
        self.confines = not devices_problem
        self._devices, storage_problem = _disks(options) if IO in controllers else ([], "")
        self.enforcement = Enforcement(
            cpus=EnforcementMethod.CGROUP if CPUSET in controllers else EnforcementMethod.AFFINITY,
            memory=EnforcementMethod.CGROUP if MEMORY in controllers else EnforcementMethod.WATCHED,
            storage=EnforcementMethod.CGROUP if self._devices else EnforcementMethod.NONE,
            problem="; ".join(filter(None, [self._given.problem, storage_problem])),
            devices=EnforcementMethod.NONE if devices_problem else EnforcementMethod.CGROUP,
            devices_problem=devices_problem,
        )

    def topology(self) -> Topology:
        """The same object until the cores that the agent may use change."""
        cores = os.sched_getaffinity(0)
        if self._given.path is not None and CPUSET in self._given.controllers:
            given = topology.core_list(self._given.path / "cpuset.cpus.effective")
            cores = cores & given or given or cores
        if cores != self._topology.physical.keys():
            self._topology = Topology(cores, topology.physical_cores(cores))
        return self._topology

    def cgroup_for(self, folder_name: str) -> CgroupPlan | None:
        if self._parent is None:
            return None
        path = self._parent / f"{self._prefix}{folder_name}"
        return CgroupPlan(str(path), list(self._given.controllers), self._devices, self.confines)

    def make_ready(self, plan: CgroupPlan | None, gpu_uuids: Collection[str]) -> None:
        """Call before a job's supervisor starts. After an OSError, it must not."""
        if not all(place.exists() for place in self._given.for_supervisors):
            # An admin has stopped the scope. It comes back at the same path.
            cgroup_delegation.take(cgroup_delegation.AUTO, (), cgroup_delegation.own_cgroup())
        if plan is not None and plan.confines:
            confinement.confine(Path(plan.path), self._gpus, gpu_uuids)

    def house_supervisors(self, pid: int) -> None:
        """Moves the process that forks them."""
        for place in self._given.for_supervisors:
            with contextlib.suppress(OSError):
                (place / "cgroup.procs").write_text(str(pid))

    def remove_cgroups_but(self, folder_names: Collection[str]) -> None:
        for path in self._parent.glob(self._prefix + "*") if self._parent else ():
            if path.name.removeprefix(self._prefix) not in folder_names:
                cgroup.remove(path)


def _disks(options: HostOptions) -> tuple[list[str], str]:
    """The disks on which to cap reading, or why there are none."""
    if options.storage_mb_s is None:
        return [], "storage is not shared out, since the agent has no --storage-mb-s"
    if not options.data_directories:
        return [], "reading is not capped, since the agent has no --data-dir"
    disks = {directory: topology.disk_of(directory) for directory in options.data_directories}
    elsewhere = ", ".join(str(directory) for directory, disk in disks.items() if disk is None)
    if elsewhere:
        return [], f"reading cannot be capped in {elsewhere}, which is not on a local disk"
    return sorted(set(filter(None, disks.values()))), ""
