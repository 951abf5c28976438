"""Makes a snapshot's jobs that need GPUs: each as it would wait, and each attempt as it runs."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import F, QuerySet

from gogh_web.allocation import hints
from gogh_web.allocation.gpu_needs import GpuNeed, GpuNeeds
from gogh_web.allocation.holdings import Holding
from gogh_web.allocation.live_jobs import Kind
from gogh_web.allocation.machines import Machines
from gogh_web.allocation.owners import Owners
from gogh_web.allocation.past_runs import History
from gogh_web.allocation.pools import Pools
from gogh_web.allocation.reuse import Reused
from gogh_web.infra.id_lists import among
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Attempt, Workload
from gogh_web.jobs.time_limits import allowed_s
from scheduler import catalog
from scheduler.allocation.model import snapshot as core
from scheduler.hosts.profile import Profile
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share

# By default a job that cannot resume shares only if it has this little to lose.
SHORT_JOB_S = 3600
# What a job holds is rounded up to a power of this, so that shares do not follow every megabyte.
MEMORY_STEP = 1.1
LEAST_HELD_GB = 0.25


class _Traits(NamedTuple):
    """What other tables and the site's settings say of a kind of job."""

    workload: catalog.Workload
    moves_lose_work: bool
    profile: Profile | None
    hint: core.Hint | None
    accounts: tuple[core.AccountKey, core.AccountKey]
    sharing: str
    pools: frozenset[str] | None
    spans: tuple[frozenset[str], ...]
    gpu_types: frozenset[str]
    node_sizes: frozenset[int]


_traits = Reused(_Traits)


def as_waiting(
    rows: Sequence[Any],
    rerun: Collection[Any],
    machines: Machines,
    owners: Owners,
    pools: Pools,
    profiles: Profiles,
    history: History,
) -> list[core.Job]:
    """One for each of the rows. Those in `rerun` have had earlier attempts."""
    kinds = {row.kind for row in rows}
    traits = _traits_of(kinds, machines, owners, pools, profiles)
    need = functools.cache(GpuNeeds(machines.in_service.values(), pools, history, kinds).of)
    ran_s = _ran_s(rerun)
    memory, latest = history.memory.get, history.latest.get
    return _job.each(
        (
            row.id,
            (
                row,
                traits[row.kind],
                need(row.kind, memory(row.command)),
                latest(row.command) if row.time_limit_s else None,
                ran_s.get(row.id, 0.0),
            ),
        )
        for row in rows
    )


def as_running(
    attempts: Sequence[tuple[core.Job, Any, Holding]], machines: Machines
) -> list[core.Job]:
    """Each comes with its job as that would wait, and its job's row."""
    gpus, silent = machines.gpus, machines.silent
    held = {holding.attempt.id: holding for _, _, holding in attempts}
    _run.trim(held)
    _attempt.trim(held)
    runs = _run.each(
        (pk, (own, gpus[own.gpu_ids[0]].takes_limits, not silent.isdisjoint(own.gpu_ids)))
        for pk, own in held.items()
    )
    left = [_remaining(row, h.attempt.work_total, h.attempt.work_done) for _, row, h in attempts]
    running = _attempt.each(
        (pk, (job, work is None, run))
        for pk, (job, _, _), work, run in zip(held, attempts, left, runs, strict=True)
    )
    for job, work in zip(running, left, strict=True):
        if work is not None and work != job.remaining_work:
            job.note_progress(work)
    return running


def forget_others(job_ids: Collection[int], kinds: Collection[Kind]) -> None:
    _job.trim(job_ids)
    _traits.trim(kinds)


@Fixed
def _workloads() -> QuerySet[Any, Any]:
    named: Any = Workload.objects.annotate(scope=F("project__name"))
    return named.values_list("id", "model", "batch_size", "scope", "variant", "moves_lose_work")


def _traits_of(
    kinds: Collection[Kind], machines: Machines, owners: Owners, pools: Pools, profiles: Profiles
) -> dict[Kind, _Traits]:
    if not kinds:
        return {}
    adopted = hints.Hints(hints.in_force(), {gpu.gpu_type for gpu in machines.in_service.values()})
    workloads = {}
    for row in _workloads(among("id", {kind.workload_id for kind in kinds})):
        workload = catalog.Workload(row.model, row.batch_size, row.scope or "", row.variant)
        workloads[row.id] = workload, row.moves_lose_work, profiles.of(workload)
    sharing = settings.SHARING

    def values(kind: Kind) -> tuple[Any, ...]:
        own = workloads[kind.workload_id]
        hint, accounts = adopted.of(own[0], kind.gpus), owners.accounts(kind)
        return *own, hint, accounts, sharing, *pools.allowed(kind)[1:]

    return dict(zip(kinds, _traits.each((kind, values(kind)) for kind in kinds), strict=True))


@Fixed
def _ended_attempts() -> QuerySet[Any, Any]:
    ended = Attempt.objects.filter(started_at__isnull=False, ended_at__isnull=False).order_by()
    return ended.values_list("job_id", "started_at", "ended_at")


def _ran_s(rows: Collection[Any]) -> dict[int, float]:
    """The time of their ended attempts. A service may have had any number, and has no turn."""
    ran_s = {row.id: 0.0 for row in rows if not row.service}
    for job_id, started_at, ended_at in _ended_attempts(among("job_id", ran_s)) if ran_s else ():
        ran_s[job_id] += max(0.0, (ended_at - started_at).total_seconds())
    return ran_s


@Reused
def _job(
    row: Any, traits: _Traits, need: GpuNeed, past_run: core.PastRun | None, ran_s: float
) -> core.Job:
    gpus, max_gpus = row.gpus, row.max_gpus
    if row.whole_nodes and traits.node_sizes:
        gpus = max(gpus, min(traits.node_sizes) * row.min_nodes)
        max_gpus = max(gpus, max(traits.node_sizes) * row.max_nodes)
    return core.Job(
        id=row.id,
        workload=traits.workload,
        submitted_s=row.submitted_at.timestamp(),
        gpus=gpus,
        max_gpus=max_gpus,
        min_nodes=row.min_nodes,
        max_nodes=row.max_nodes,
        gpu_types=need.gpu_types & traits.gpu_types or need.gpu_types or traits.gpu_types,
        pools=traits.pools,
        spans=traits.spans,
        whole_nodes=row.whole_nodes,
        remaining_work=_remaining(row, row.shown_total_work, row.saved_work),
        min_throughput=row.min_throughput,
        min_speed_share=row.min_speed_share,
        deadline_s=_seconds(row.deadline),
        gpu_memory_gb=need.least_gb,
        outgrew_gpu_memory_gb=need.too_small_gb,
        seen_peak=need.seen_peak,
        sharing_group=_sharing_group(row, traits.accounts[1].name, traits.sharing),
        workload_named=row.workload_named,
        checkpointable=row.checkpointable,
        service=core.Service(row.required_rate, row.max_replicas) if row.service else None,
        not_before_s=_seconds(row.not_before) or 0.0,
        destination=tuple(row.destination),
        cpus=None if row.whole_nodes else row.cpus,
        memory_gb=row.memory_gb,
        profile=traits.profile if row.profile and not row.service else None,
        held_memory_gb=_in_steps(row.held_memory_gb),
        ran_s=ran_s,
        accounts=traits.accounts,
        priority=row.priority,
        time_limit_s=allowed_s(row.time_limit_s, row.spent_s),
        stop_s=row.stop_grace_s + row.checkpoint_grace_s * row.checkpointable,
        past_run=past_run,
        has_reservation=row.has_reservation,
        is_interactive=row.interactive,
        # A move does not wait for jobs with no GPU to leave its whole nodes.
        moves_lose_work=row.moves_lose_work or traits.moves_lose_work or row.whole_nodes,
        hint=traits.hint,
    )


class _Run(NamedTuple):
    """What a round knows of an attempt, but for its progress."""

    gpu_ids: tuple[str, ...]
    replica: int
    shares: tuple[Share, ...]
    power_limit_w: float | None
    too_low_limit_w: float
    started_at: datetime | None
    throughput: float | None
    unit: str
    clock_share: float | None
    profiling: bool
    stopping: bool
    has_a_free_seat: bool
    held_memory_gb: float
    time_limit_s: float | None
    is_serving: bool
    is_unreachable: bool


@Reused
def _run(holding: Holding, takes_limits: bool, is_unreachable: bool) -> _Run:
    attempt = holding.attempt
    # An agent that has lost the right to set limits leaves the GPU at its default.
    power_limit_w = attempt.power_limit_w if takes_limits else None
    return _Run(
        holding.gpu_ids,
        attempt.replica,
        holding.shares,
        power_limit_w,
        attempt.too_low_limit_w,
        attempt.started_at,
        holding.throughput(power_limit_w),
        attempt.unit,
        attempt.clock_share,
        attempt.profiling,
        holding.is_stopping,
        holding.has_a_free_seat,
        _in_steps(holding.peak_memory_gb),
        attempt.time_limit_s,
        attempt.serving_since is not None,
        is_unreachable,
    )


@Reused
def _attempt(job: core.Job, is_endless: bool, run: _Run) -> core.Job:
    return replace(
        job,
        remaining_work=None if is_endless else 0.0,
        sharing_group=job.sharing_group if run.has_a_free_seat and not run.stopping else None,
        gpu_ids=run.gpu_ids,
        replica=run.replica,
        power_limit_w=run.power_limit_w,
        started_s=_seconds(run.started_at),
        throughput=run.throughput,
        from_counters=run.unit == catalog.TRAFFIC_UNIT,
        clock_share=run.clock_share if run.throughput else None,
        too_low_limit_w=run.too_low_limit_w,
        stopping=run.stopping,
        held_memory_gb=max(job.held_memory_gb, run.held_memory_gb),
        shares=run.shares,
        profiling=run.profiling,
        is_unreachable=run.is_unreachable,
        given_back_s=(run.time_limit_s or 0.0) - (job.time_limit_s or 0.0),
        is_serving=run.is_serving,
    )


def _in_steps(held_gb: float) -> float:
    if not held_gb:
        return 0.0
    return MEMORY_STEP ** math.ceil(math.log(max(held_gb, LEAST_HELD_GB), MEMORY_STEP))


def _remaining(row: Any, shown_total: float | None, done: float | None) -> float | None:
    total = row.total_work or shown_total
    return max(0.0, total - (done or 0.0)) if total and not row.service else None


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _sharing_group(row: Any, project: str, sharing: str) -> str | None:
    runs_alone = row.may_share is False or row.must_run_alone or row.gpus > 1 or row.service
    if sharing == "off" or runs_alone or row.whole_nodes or row.interactive:
        return None
    if sharing == "site":
        return "*"  # no project has this name
    is_short = row.time_limit_s is not None and row.time_limit_s <= SHORT_JOB_S
    if row.may_share or row.checkpointable or is_short or sharing == "project":
        return project
    return None
