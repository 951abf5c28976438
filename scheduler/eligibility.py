"""Whether a job may use a GPU. Submission, estimates, retries and the allocator all ask here.

`validate` has its own copy of the rule, so that it checks the allocator independently.
"""

from collections.abc import Collection, Iterable
from enum import IntEnum, auto
from typing import NamedTuple, Protocol

from scheduler.hosts.shares import Share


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
        was_outgrown = (
            job.outgrew_gpu_memory_gb is not None and memory_gb <= job.outgrew_gpu_memory_gb
        )
        if was_outgrown or memory_gb < (job.gpu_memory_gb or 0):
            return Exclusion.GPU_MEMORY
    if job.cpus or job.memory_gb:
        fixed = Share(job.cpus or 0, job.memory_gb or 0.0)
        if not any(fixed.fits(node) for node in nodes):
            return Exclusion.HOST
    return None
