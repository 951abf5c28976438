"""Works out how an assignment runs on this node."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection

from gogh_agent.attempts import distributed
from gogh_agent.attempts.launcher import inherited_environment
from gogh_agent.store import job_paths, scratch
from gogh_agent.store.attempt_folder import FOLDER_VARIABLE, HOOKS_VARIABLE, AttemptFolder, Launch
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.system import network
from gogh_agent.system.machine import Machine
from gogh_common.protocol import Assignment, Stdin

MOST_CPUS_VARIABLE = "GOGH_MAX_CPUS"

_MOST_GROWTH = 4


def plan_launch(
    assignment: Assignment,
    folder: AttemptFolder,
    gpu_environment: dict[str, str],
    cores: list[int],
    taken_ports: Collection[int | None],
    machine: Machine,
    switches: bool,
) -> Launch:
    job_folder = JobFolder.in_spool() if switches else JobFolder(folder.path)
    gang = assignment.gang
    is_master = gang.rank == 0 if gang else len(assignment.gpu_uuids) > 1
    service_port = network.free_port(taken_ports) if assignment.service else None
    master_port = network.free_port([*taken_ports, service_port]) if is_master else None
    # With one name on all its nodes, a script can pass the path to `srun`.
    temporary = str(scratch.make(machine.scratch_parent, folder.path.name if gang else ""))
    environment = {
        **({} if switches else {"PATH": os.defpath, **inherited_environment()}),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": temporary,
        **({"TERM": "xterm-256color"} if assignment.stdin is Stdin.TERMINAL else {}),
        **distributed.on_one_node(assignment, master_port),
        **distributed.for_misleading_hostname(assignment),
        **assignment.environment,
        **distributed.in_gang(assignment),
        **gpu_environment,
        **_core_counts(assignment, len(cores)),
        MOST_CPUS_VARIABLE: str(min(len(machine.topology().cores), _MOST_GROWTH * len(cores))),
        "GOGH_GPUS": str(len(assignment.gpu_uuids) * (gang.nodes if gang else 1)),
        "GOGH_JOB_ID": str(assignment.job_id),
        "GOGH_ATTEMPT": str(assignment.attempt),
        FOLDER_VARIABLE: str(job_folder.path),
        HOOKS_VARIABLE: str(job_folder.hooks_path),
    }
    if checkpointing := assignment.checkpointing:
        environment["GOGH_CHECKPOINT_SIGNAL"] = checkpointing.signal
    if assignment.slurm:
        environment["SLURM_TMPDIR"] = temporary
    if assignment.service:
        environment.update(GOGH_PORT=str(service_port), GOGH_REPLICA=str(assignment.replica))
    cgroup = machine.cgroup_for(folder.path.name)
    launch = Launch(
        assignment, "", environment, cores, service_port, master_port, cgroup, scratch=temporary
    )
    return on_this_node(launch, folder, switches)


def on_this_node(launch: Launch, folder: AttemptFolder, switches: bool) -> Launch:
    """Adds how the node reaches the server, and the directories unless they depend on the user."""
    launch = dataclasses.replace(launch, network_variables=_network_variables())
    if switches:
        return dataclasses.replace(launch, switches=True)
    return job_paths.located(launch, job_paths.agents_home(), folder.path.parent.parent / "jobs")


def _network_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_")
    }


def _core_counts(assignment: Assignment, cpus: int) -> dict[str, str]:
    threads = str(max(1, cpus // max(1, len(assignment.gpu_uuids))))
    return {
        "GOGH_CPUS": str(cpus),
        "OMP_NUM_THREADS": assignment.environment.get("OMP_NUM_THREADS", threads),
    }


def revised(launch: Launch, desired: Assignment, cores: list[int]) -> Launch:
    """Applies the fields that may change while an attempt runs. `vacate` is never unset."""
    assignment = dataclasses.replace(
        launch.assignment,
        power_limit_w=desired.power_limit_w,
        time_limit_s=desired.time_limit_s,
        cpus=desired.cpus,
        memory_gb=desired.memory_gb,
        storage_mb_s=desired.storage_mb_s,
        vacate=launch.assignment.vacate or desired.vacate,
        signals=desired.signals,
        notice=desired.notice,
        gang=desired.gang if launch.is_held and desired.gang else launch.assignment.gang,
    )
    environment = {**launch.environment, **distributed.in_gang(assignment)}
    # For a command that has yet to start, such as a gang's.
    environment.update(_core_counts(assignment, len(cores)))
    if int(environment[MOST_CPUS_VARIABLE]) < len(cores):
        environment[MOST_CPUS_VARIABLE] = str(len(cores))
    return dataclasses.replace(launch, assignment=assignment, environment=environment, cores=cores)


def without_probe(launch: Launch) -> Launch:
    return dataclasses.replace(launch, probe_cores=[], probe_until_s=0.0)
