"""A job has attempts; an attempt has a part on each of its nodes; a part claims GPUs.

States change in `transitions` only.
"""

from gogh_web.jobs.models.attempt import (
    HELD_SEAT,
    Attempt,
    Endpoint,
    GpuClaim,
    LogChunk,
    Part,
    Payer,
    Series,
    UsageHistory,
    new_key,
)
from gogh_web.jobs.models.directory_snapshot import (
    DirectorySnapshot,
    SnapshotChunk,
    SnapshotListing,
)
from gogh_web.jobs.models.job import Job, JobEvent, JobQuerySet
from gogh_web.jobs.models.submitted import Dependency, JobArray, Mail, Script
from gogh_web.jobs.models.tunnel import Tunnel
from gogh_web.jobs.models.workload import Family, ProgramRun, Workload

__all__ = [
    "HELD_SEAT",
    "Attempt",
    "Dependency",
    "DirectorySnapshot",
    "Endpoint",
    "Family",
    "GpuClaim",
    "Job",
    "JobArray",
    "JobEvent",
    "JobQuerySet",
    "LogChunk",
    "Mail",
    "Part",
    "Payer",
    "ProgramRun",
    "Script",
    "Series",
    "SnapshotChunk",
    "SnapshotListing",
    "Tunnel",
    "UsageHistory",
    "Workload",
    "new_key",
]
