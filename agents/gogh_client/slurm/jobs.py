"""A job as Slurm would describe it, from its summary in the REST API."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from gogh_client.cli.errors import UsageError
from gogh_client.slurm import formats
from gogh_client.slurm.command_line import CLUSTER
from gogh_common import hostlist, output_names

# All of Slurm's states, with their codes. A filter may name one that GOGH never gives.
STATES = {
    **{"PENDING": "PD", "RUNNING": "R", "COMPLETING": "CG", "COMPLETED": "CD", "FAILED": "F"},
    **{"CANCELLED": "CA", "TIMEOUT": "TO", "NODE_FAIL": "NF", "OUT_OF_MEMORY": "OOM"},
    **{"SUSPENDED": "S", "PREEMPTED": "PR", "BOOT_FAIL": "BF", "DEADLINE": "DL", "STOPPED": "ST"},
    **{"CONFIGURING": "CF", "RESIZING": "RS", "REQUEUED": "RQ", "REQUEUE_HOLD": "RH"},
    **{"REQUEUE_FED": "RF", "RESV_DEL_HOLD": "RD", "REVOKED": "RV", "SIGNALING": "SI"},
    **{"SPECIAL_EXIT": "SE", "STAGE_OUT": "SO"},
}
LIVE_STATES = ("PENDING", "RUNNING", "COMPLETING")

_BY_STATE = {"queued": "PENDING", "succeeded": "COMPLETED", "cancelled": "CANCELLED"}
_BY_END_REASON = {
    "time_limit": "TIMEOUT",
    "out_of_memory": "OUT_OF_MEMORY",
    **dict.fromkeys(("node_lost", "node_fault", "launch_failed"), "NODE_FAIL"),
}
_ENDED_BECAUSE = {
    "exit_code": "NonZeroExitCode",
    "gpu_out_of_memory": "NonZeroExitCode",
    "could_not_start": "JobLaunchFailure",
    "time_limit": "TimeLimit",
    "out_of_memory": "OutOfMemory",
    "node_lost": "NodeDown",
    "dependency": "DependencyNeverSatisfied",
}
# By words of the server's sentence. The first that matches counts.
_WAITS_FOR = re.compile(
    r"(?P<Dependency>on its dependency)|(?P<JobArrayTaskLimit>its array runs)"
    r"|(?P<None_>the next round)|(?P<AssocGrpGRES>the quota of)|(?P<BeginTime>Backing off)"
    r"|(?P<Priority>ahead in the queue)|(?P<ReqNodeNotAvail>\) are unavailable|at present)"
    r"|(?P<InvalidAccount>account is disabled)"
)
_SIGNALS = {"CANCELLED": 15, "TIMEOUT": 15, "OUT_OF_MEMORY": 125}


class Job:
    """The summary's fields are its attributes. These are the values of those that it leaves out."""

    id: int
    name: str
    user: str
    project: str
    state: str
    priority: int
    gpus: int
    min_nodes: int
    slurm: bool
    whole_nodes: bool
    submitted_at: float
    reason = end_reason = held_by = unix_name = dependency = constraint = nodelist = exclude = ""
    directory = script_path = output = error = ""
    partition = CLUSTER
    starts = 0
    gpu_types: Iterable[str] = ()
    run: Mapping[str, Any] = MappingProxyType({})
    array_id = array_index = array_limit = exit_code = cpus = requeue = None  # type: Any
    memory_gb = time_limit_s = energy_j = begin = expected_start = ended_at = None  # type: Any

    # The waiting tasks that it stands for, where an array's are shown as one.
    folded: list[int] | None = None
    # Whether it stands for the step of the batch script, which sacct lists below the job.
    is_step = False
    is_simulated = False

    def __init__(self, summary: dict[str, Any], now_s: float) -> None:
        self.__dict__ = summary
        self.now_s = now_s
        if self.state == "running":
            self.status = "COMPLETING" if "stop_reason" in self.run else "RUNNING"
        else:
            self.status = _BY_STATE.get(self.state) or _BY_END_REASON.get(self.end_reason, "FAILED")

    @property
    def is_live(self) -> bool:
        return self.status in LIVE_STATES

    @property
    def label(self) -> str:
        if self.array_id is None:
            return str(self.id)
        return f"{self.array_id}_[{self.tasks}]" if self.folded else f"{self.array_id}_{self.tasks}"

    @property
    def tasks(self) -> str:
        if not self.folded:
            return "N/A" if self.array_id is None else str(self.array_index)
        ranges = hostlist.compress(map(str, self.folded)).strip("[]")
        return f"{ranges}%{self.array_limit}" if self.array_limit else ranges

    @property
    def owner(self) -> str:
        return self.unix_name or self.user

    @property
    def outcome(self) -> str:
        """Its state in the accounts, which know nothing of completing."""
        if self.status == "COMPLETING":
            return "CANCELLED" if self.run["stop_reason"] == "cancelled" else "RUNNING"
        return "CANCELLED" if self.is_step and self.status == "TIMEOUT" else self.status

    @property
    def cause(self) -> str:
        if self.status != "PENDING":
            return _ENDED_BECAUSE.get(self.end_reason, "None")
        if self.held_by:
            return "JobHeldAdmin" if self.held_by == "admin" else "JobHeldUser"
        if self.begin and self.begin > self.now_s:
            return "BeginTime"
        return _cause_in(self.reason)

    @property
    def exit(self) -> tuple[int, int]:
        """The code and the signal. As in Slurm, only the step shows the signal that stopped it."""
        if self.status in _SIGNALS:
            return 0, _SIGNALS[self.status] * (self.is_step or self.status == "OUT_OF_MEMORY")
        return (self.exit_code or 1 if self.state == "failed" else 0), 0

    @property
    def nodes(self) -> list[str]:
        return self.run.get("nodes", [])[: 1 if self.is_step else None]

    @property
    def node_count(self) -> int:
        return len(self.nodes) or self.min_nodes

    def held(self, resource: str) -> float:
        """Its `cpus`, `memory_gb` or `gpus` over all nodes, or until it runs what it asks for."""
        if not self.run:
            return self.asked(resource)
        return self.run[resource] * len(self.nodes) / len(self.run["nodes"])

    def asked(self, resource: str) -> float:
        if resource == "gpus":
            return self.gpus
        return (getattr(self, resource) or int(resource == "cpus")) * self.min_nodes

    @property
    def least_memory(self) -> str:
        return formats.size(self.memory_gb or 0)

    @property
    def sharing(self) -> str:
        return "NO" if self.whole_nodes else "OK"

    @property
    def restarts(self) -> int:
        return max(0, self.starts - bool(self.run))

    @property
    def started_at(self) -> float | None:
        return self.run.get("started_at")

    @property
    def eligible_at(self) -> float | None:
        return None if self.held_by and not self.run else max(self.submitted_at, self.begin or 0)

    @property
    def expected_at(self) -> float | None:
        """When it started, or is expected to."""
        if self.status != "PENDING":
            return self.started_at
        return self.expected_start or (self.begin if self.cause == "BeginTime" else None)

    @property
    def elapsed_s(self) -> int:
        if self.started_at is None:
            return 0
        return max(0, int(self.run.get("ended_at", self.now_s)) - int(self.started_at))

    @property
    def left_s(self) -> float | None:
        """With the time that GOGH gives back. None is no limit."""
        limit_s = self.run.get("time_limit_s") if self.run else self.time_limit_s
        return limit_s and max(0, limit_s - self.elapsed_s)

    @property
    def due_at(self) -> float | None:
        """When it ended, or will reach its limit."""
        if not self.is_live or self.left_s is None or self.expected_at is None:
            return self.ended_at
        return self.expected_at + self.elapsed_s + self.left_s

    def path(self, pattern: str) -> str | None:
        values: dict[str, int | str] = {"u": self.owner, "x": self.name, "n": 0}
        if self.nodes:
            values["N"] = self.nodes[0]
        index = None if self.folded else self.array_index
        name = output_names.expand(pattern, self.id, self.array_id, index, values)
        return posixpath.join(self.directory, name) if name else None


@functools.cache
def _cause_in(reason: str) -> str:
    found = _WAITS_FOR.search(reason)
    return str(found.lastgroup).rstrip("_") if found else "Resources"


def states_named(words: Iterable[str]) -> set[str]:
    names = {**{code: name for name, code in STATES.items()}, **{name: name for name in STATES}}
    found: set[str] = set()
    for word in words:
        if word.upper() not in (*names, "ALL"):
            valid = ",".join(list(STATES)[:9])
            raise UsageError(f"Invalid job state specified: {word}. GOGH's jobs can be {valid}.")
        found.update(STATES if word.upper() == "ALL" else [names[word.upper()]])
    return found


def live_states_in_gogh(states: Iterable[str]) -> list[str]:
    return sorted({"queued" if state == "PENDING" else "running" for state in states})


def fold(jobs: Iterable[Job]) -> list[Job]:
    """An array's tasks that wait on the same terms become one job, as in `12_[3-9]`."""
    rows: dict[object, Job] = {}
    for job in jobs:
        if job.array_id is None or job.status != "PENDING" or job.starts:
            rows[job.id] = job
            continue
        terms = (job.array_id, job.held_by, job.priority, job.time_limit_s, job.partition, job.name)
        first = rows.setdefault(terms, job)
        first.folded = first.folded or []
        first.folded.append(job.array_index)
    return list(rows.values())
