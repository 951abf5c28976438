"""Which GPUs a job may use, and how many. Submission, retries and the allocator all ask here.

`validate` has its own copy of the rules, so that it checks the allocator independently.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple, Protocol

from scheduler.hosts.shares import Share

# Drivers take a few MB more or less off the same card. ECC and a desktop take more than this.
SAME_SIZE_GB = 0.2
# Of a GPU node's memory, and of the cores that its GPU jobs have, other jobs may use this much.
PART_WITHOUT_GPUS = 0.25


class Exclusion(IntEnum):
    """Why a job may not use a GPU, in the order in which that is checked."""

    GPU_TYPE = auto()
    ACCESS = auto()
    GPU_MEMORY = auto()
    HOST = auto()


class Requirements(Protocol):
    """What a job asks of a GPU and its node. Empty or None is no requirement."""

    @property
    def gpu_types(self) -> Collection[str]: ...
    @property
    def gpu_memory_gb(self) -> float | None: ...
    @property
    def outgrew_gpu_memory_gb(self) -> float | None: ...
    @property
    def cpus(self) -> int | None: ...
    @property
    def memory_gb(self) -> float | None: ...


class NodeAccess(NamedTuple):
    """Whose jobs a node may run.

    An agent that is root runs a job as the account that an admin has mapped its user to. Any other
    runs jobs as itself, so it takes only the users whom an admin has allowed there. On the node of
    `up`, the first admin's jobs run as the agent in either case.
    """

    observes: bool
    switches_users: bool
    allows_everyone: bool
    first_admin_id: int | None
    allowed_user_ids: frozenset[int]

    def admits(self, user_id: int, unix_name: str) -> bool:
        if self.observes:
            return False
        if self.first_admin_id == user_id:
            return True
        if self.switches_users:
            return bool(unix_name)
        return self.allows_everyone or user_id in self.allowed_user_ids


def exclusion(
    job: Requirements, gpu_type: str, memory_gb: float | None, is_open: bool, nodes: Iterable[Share]
) -> Exclusion | None:
    """For a kind of GPU that these `nodes` have. It `is_open` if they admit the job's user.

    A GPU whose memory is unknown counts as large enough.
    """
    if job.gpu_types and gpu_type not in job.gpu_types:
        return Exclusion.GPU_TYPE
    if not is_open:
        return Exclusion.ACCESS
    if memory_gb is not None:
        outgrown_gb = job.outgrew_gpu_memory_gb
        was_outgrown = outgrown_gb is not None and memory_gb <= outgrown_gb + SAME_SIZE_GB
        if was_outgrown or memory_gb < (job.gpu_memory_gb or 0):
            return Exclusion.GPU_MEMORY
    if (job.cpus or job.memory_gb) and not any(map(fixed_share(job).fits, nodes)):
        return Exclusion.HOST
    return None


def fixed_share(job: Requirements) -> Share:
    """What each of its nodes must have."""
    return Share(job.cpus or 0, job.memory_gb or 0.0)


def room_without_gpus(node: Share, has_gpus: bool) -> Share:
    """The most that jobs with no GPU can have of a node. Memory, unlike cores, cannot be lent."""
    return Share(node.cpus, node.memory_gb * (PART_WITHOUT_GPUS if has_gpus else 1.0))


def layouts(
    sizes: Sequence[int], gpus: int, max_gpus: int | None, min_nodes: int, max_nodes: int
) -> dict[int, range]:
    """For each number of nodes that will do, the GPU counts that a job can have in equal parts.

    `sizes` has how many GPUs of one type it may use on each node, largest first.
    """
    found = {}
    for nodes in range(max(1, min_nodes), min(max_nodes, len(sizes)) + 1):
        most = min(max(gpus, max_gpus or 0), nodes * sizes[nodes - 1])
        if counts := range(nodes * math.ceil(gpus / nodes), most + 1, nodes):
            found[nodes] = counts
    return found
