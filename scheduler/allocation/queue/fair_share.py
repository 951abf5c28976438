"""The order `fair`: projects, and the users within each, take turns by use for their shares."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from scheduler.allocation.model.plan import Policy
from scheduler.allocation.model.snapshot import AccountKey, CpuJob, FairShareState, Job, Snapshot
from scheduler.allocation.model.usage import gpus_in_use

# A GPU that an account holds, or that an earlier job of its own is to get, counts as used for this
# long. So GPUs that come free together do not all go to whoever is a little behind.
_LOOK_AHEAD_S = 3600.0
_MOST_HALF_LIVES_AHEAD = 0.1
_NEWCOMER = FairShareState()

Queued = TypeVar("Queued", Job, CpuJob)


def oldest_jobs(waiting: Iterable[Job], could_run: Callable[[Job], bool]) -> dict[AccountKey, Job]:
    """Each user's, of jobs that stand as they came. A service never leaves the queue."""
    oldest: dict[AccountKey, Job] = {}
    for job in waiting:
        if job.accounts[0] not in oldest and not job.service and could_run(job):
            oldest[job.accounts[0]] = job
    return oldest


def in_fair_order(
    queue: Sequence[Job], oldest: Mapping[AccountKey, Job], snapshot: Snapshot, policy: Policy
) -> list[Job]:
    """`queue` is by priority, then by arrival. The result keeps the priorities' order."""
    if all(job.accounts == queue[0].accounts for job in queue):
        return sorted(queue, key=lambda job: (-job.priority, not job.has_reservation))
    queue = by_use(queue, snapshot, policy)
    overdue_s = _overdue(oldest, snapshot, policy.patience_s)
    now_s = snapshot.now_s
    return sorted(
        queue, key=lambda job: (-job.priority, not job.has_reservation, overdue_s.get(job, now_s))
    )


def by_use(queue: Sequence[Queued], snapshot: Snapshot, policy: Policy) -> Sequence[Queued]:
    """Within each priority, by what each job's project, and then its user, has had."""
    ahead_s = min(_LOOK_AHEAD_S, _MOST_HALF_LIVES_AHEAD * policy.half_life_s)
    held = defaultdict(float, gpus_in_use(snapshot.running))
    for job in snapshot.cpu_jobs:
        for account in job.accounts if job.nodes else ():
            held[account] += job.gpus
    for level in range(len(queue[0].accounts) if queue else 0):
        queue = _by_turns(queue, level, snapshot.fair_shares, held, ahead_s)
    return queue


def _by_turns(
    queue: Sequence[Queued],
    level: int,
    fair_shares: Mapping[AccountKey, FairShareState],
    held: Mapping[AccountKey, float],
    ahead_s: float,
) -> list[Queued]:
    """Each account's jobs keep their order, and stand by what it will have had when they start."""
    gpus, had = dict(held), {}
    for job in queue:
        account = job.accounts[level]
        standing, before = fair_shares.get(account, _NEWCOMER), gpus.get(account, 0.0)
        had[job] = -job.priority, (standing.used_gpu_s + before * ahead_s) / standing.shares
        gpus[account] = before + job.gpus
    return sorted(queue, key=had.__getitem__)


def _overdue(
    oldest: Mapping[AccountKey, Job], snapshot: Snapshot, patience_s: float
) -> dict[Job, float]:
    """The jobs that have been their user's oldest for too long, and since when."""
    since_s = {
        job: max(job.submitted_s, snapshot.fair_shares.get(user, _NEWCOMER).turn_s)
        for user, job in oldest.items()
    }
    return {job: at_s for job, at_s in since_s.items() if snapshot.now_s - at_s > patience_s}
