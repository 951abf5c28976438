"""Reads the database into the core's snapshot, in a few queries whatever its size.

Rows that have not changed since this process last read them are not read again, and neither are
the snapshot's objects made again.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.utils import timezone

from gogh_web.allocation import cpu_jobs, gpu_jobs, holdings, live_jobs, past_runs, policy
from gogh_web.allocation.holdings import Holding
from gogh_web.allocation.machines import Machines
from gogh_web.allocation.owners import Owners
from gogh_web.allocation.pools import Pools
from gogh_web.fairness.models import Account
from gogh_web.jobs import readiness
from gogh_web.jobs.models import Job
from scheduler.allocation.model.snapshot import Snapshot
from scheduler.hosts.profiles import Profiles
from scheduler.lifecycle import EndReason


@dataclass(frozen=True)
class Reading:
    """A snapshot, and what it was made from. `jobs` has the rows of all live jobs, by id.

    The jobs that are `kept_back`, each with its reason, do not wait in the snapshot.
    """

    snapshot: Snapshot
    jobs: Mapping[int, Any]
    kept_back: Mapping[int, str]
    held: list[Holding]
    machines: Machines
    profiles: Profiles
    history: past_runs.History


def take(
    now: datetime, profiles: Callable[[], Profiles] = Profiles, supposed: Job | None = None
) -> Reading:
    """The queries may see different moments. What does not agree is left out, its GPUs held.

    `profiles` is asked after the attempts are read, so that it knows every speed that they show.
    A `supposed` job is not stored, and waits with the others.
    """
    return _take(now, profiles, [live_jobs.row_of(supposed)] if supposed else [])


def take_again(earlier: Reading, starting: Collection[int]) -> Reading:
    """To validate a plan. Only the jobs that it starts wait, and the past is taken as known."""
    return _take(timezone.now(), lambda: earlier.profiles, [], earlier, starting)


def _take(
    now: datetime,
    read_profiles: Callable[[], Profiles],
    extra: list[Any],
    earlier: Reading | None = None,
    needed: Collection[int] | None = None,
) -> Reading:
    live = live_jobs.read()
    rows = [*live.values(), *extra]
    kinds = {row.kind for row in rows}
    owners = Owners(kinds)
    gpu_jobs.forget_others(live, kinds)
    cpu_jobs.forget_others(live)
    kept_back = readiness.kept_back(live, owners.disabled, needed)
    # With the same jobs left out as earlier, the pools are the same, and so are the jobs' objects.
    if left_out := {*kept_back, *(earlier.kept_back if earlier else ())}:
        rows = [row for row in rows if not (row.id in left_out and row.is_queued)]
        kinds = {row.kind for row in rows}
    (held, emptying), machines = holdings.read(live), Machines(now)
    pools = Pools(machines, owners, kinds)
    if needed is not None:
        rows = [row for row in rows if not row.is_queued or row.id in needed]
    gpu_rows = [row for row in rows if row.gpus]
    cpu_rows = [row for row in rows if not row.gpus] if len(gpu_rows) < len(rows) else []
    again = {each.attempt.job_id for each in held if each.attempt.number > 1}
    rerun = [row for row in live.values() if row.started_at and (row.is_queued or row.id in again)]
    profiles = read_profiles()
    history = earlier.history if earlier else past_runs.History(gpu_rows, [r.id for r in rerun])
    jobs = gpu_jobs.as_waiting(gpu_rows, rerun, machines, owners, pools, profiles, history)

    started = {
        row.id: (job, row) for row, job in zip(gpu_rows, jobs, strict=True) if not row.is_queued
    }
    attempts = [(*started[each.attempt.job_id], each) for each in held if each.gpu_ids]
    running = gpu_jobs.as_running(attempts, machines)
    in_use = {gpu_id for each in held for gpu_id in each.gpu_ids}
    stopping = (each.attempt for each in held if each.is_stopping)
    cancelled = {each.job_id for each in stopping if each.stop_reason == EndReason.CANCELLED}
    waiting = [
        job
        for row, job in zip(gpu_rows, jobs, strict=True)
        if row.is_queued or (row.service and row.id not in cancelled)
    ]

    chosen, now_s = policy.current(), now.timestamp()
    nodes, gpus, sleepers = machines.as_core(pools.of_place, in_use, emptying, chosen)
    snapshot = Snapshot(
        now_s=now_s,
        nodes=nodes,
        gpus=gpus,
        waiting=tuple(waiting),
        running=tuple(sorted(running, key=attrgetter("id", "replica"))),
        power_cap_w=chosen.power_cap_w,
        fair_shares={
            key: account.fair_share(now_s, chosen.half_life_s)
            for key, account in Account.by_key().items()
        },
        cpu_jobs=cpu_jobs.read(cpu_rows, held, machines.nodes, owners, pools),
        sleepers=sleepers,
    )
    return Reading(snapshot, live, kept_back, held, machines, profiles, history)
