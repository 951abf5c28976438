"""Reads the database into the core's snapshot, in a few queries whatever its size."""

import functools
import math
from collections import Counter, namedtuple
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.db.models import Exists, F, OuterRef, QuerySet, Subquery, Sum
from django.utils import timezone

from gogh_common.protocol import VERSION_MISMATCH
from gogh_web.allocation import cpu_jobs, gpu_needs, holdings, past_runs, policy, sleepers
from gogh_web.allocation.gpu_needs import GpuNeed
from gogh_web.allocation.hints import Hints, in_force
from gogh_web.allocation.holdings import Holding
from gogh_web.allocation.models import Adoption
from gogh_web.allocation.past_runs import command_of
from gogh_web.allocation.pools import Allowed, Pools
from gogh_web.cluster import idle_power
from gogh_web.cluster.features import place_of
from gogh_web.cluster.models import Gpu, Node
from gogh_web.fairness.models import Account
from gogh_web.infra.rows import Fixed, places, select
from gogh_web.jobs.models import Attempt, Job, Workload
from gogh_web.jobs.time_limits import allowed_s
from scheduler.allocation.model import snapshot as core
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.hosts.profiles import Profiles
from scheduler.lifecycle import EndReason, JobState

# By default a job that cannot resume shares only if it has this little to lose.
SHORT_JOB_S = 3600
# What a job holds is rounded up to a power of this, so that shares do not follow every megabyte.
MEMORY_STEP = 1.1
LEAST_HELD_GB = 0.25
MOST_NAMED = 500

_JOB_COLUMNS = (
    *("id", "state", "array_index", "project_name", "command_digest", "submitted_at"),
    *("workload_id", "workload_named", "gpus", "max_gpus", "max_nodes", "gpu_types"),
    *("total_work", "shown_total_work", "saved_work", "time_limit_s", "not_before"),
    *("min_throughput", "min_speed_share", "deadline", "checkpointable", "destination"),
    *("gpu_memory_gb", "outgrew_gpu_memory_gb", "may_share", "must_run_alone", "requeue"),
    *("interactive", "image"),
    *("service", "required_rate", "max_replicas"),
    *("cpus", "memory_gb", "profile", "held_memory_gb", "ran_for"),
    *("user_id", "user_name", "priority", "min_nodes", "has_reservation"),
    *("stop_grace_s", "checkpoint_grace_s", "has_hints", "moves_lose_work", "spent_s"),
    *("partition", "constraint", "nodelist", "exclude", "whole_nodes"),
)


def take(
    now: datetime,
    profiles: Callable[[], Profiles] = Profiles,
    kept_back: Collection[int] = (),
    needed: Collection[int] | None = None,
    supposed: Job | None = None,
) -> core.Snapshot:
    """The queries may see different moments. What does not agree is left out, its GPUs held.

    `profiles` is asked after the attempts are read, so that it knows every speed that they show.
    The jobs that are `kept_back` do not wait in it, and nor need any but the `needed`. A
    `supposed` job is not stored, and waits with the others.
    """
    if needed is None or len(needed) > MOST_NAMED:
        live = _live_jobs()
    else:
        named = f" OR id IN ({places(needed)})" if needed else ""
        live = _live_jobs(f"state = %s{named}", [JobState.RUNNING.value, *needed])
    rows = {
        row.id: row
        for row in sorted(live, key=attrgetter("id"))
        if row.state == JobState.RUNNING or row.id not in kept_back
    }
    if supposed:
        rows[supposed.pk] = _row_of(supposed)
    held = holdings.read()
    all_nodes = Node.objects.in_bulk()
    all_gpus = _all_gpus(all_nodes)
    pools = Pools(all_nodes.values(), all_gpus.values(), rows.values())
    cpu_rows = [row for row in rows.values() if not row.gpus]
    rows = {job_id: row for job_id, row in rows.items() if row.gpus}
    adoption = in_force() if any(row.has_hints for row in rows.values()) else None
    in_service = [gpu for gpu in all_gpus.values() if _is_in_service(gpu)]
    hints = Hints(adoption, {gpu.gpu_type for gpu in in_service})
    jobs = _jobs(rows, profiles(), pools, hints, gpu_needs.of(rows.values(), in_service, pools))

    silent = {key for key, gpu in all_gpus.items() if not _is_listening(gpu, now)}
    running = []
    in_use: set[str] = set()
    emptying: set[str] = set()
    cancelled: set[int] = set()
    for holding in held:
        row = rows.get(holding.attempt.job_id)
        if holding.attempt.ended_at or not row or row.state != JobState.RUNNING:
            emptying.update(holding.gpu_ids)
            continue
        in_use.update(holding.gpu_ids)
        running.append(_attempt(jobs[row.id], row, holding, all_gpus[holding.gpu_ids[0]], silent))
        if holding.attempt.stop_reason == EndReason.CANCELLED:
            cancelled.add(row.id)

    shown = {key: gpu for key, gpu in all_gpus.items() if key in in_use or _is_in_service(gpu)}
    nodes = [gpu.node for gpu in shown.values()]
    nodes += [node for node in all_nodes.values() if node.is_in_service]
    chosen = policy.current()
    may_sleep = sleepers.read(dict.fromkeys(nodes), shown.values(), chosen, now)
    return core.Snapshot(
        now_s=now.timestamp(),
        nodes=tuple(map(_node, dict.fromkeys(nodes))),
        gpus=_gpus(shown, pools, in_use, emptying, may_sleep),
        waiting=tuple(
            job
            for job in jobs.values()
            if rows[job.id].state == JobState.QUEUED or (job.service and job.id not in cancelled)
        ),
        running=tuple(sorted(running, key=lambda job: (job.id, job.replica))),
        power_cap_w=chosen.power_cap_w,
        fair_shares={
            key: account.fair_share(now.timestamp(), chosen.half_life_s)
            for key, account in Account.by_key().items()
        },
        cpu_jobs=cpu_jobs.read(cpu_rows, pools),
        sleepers=may_sleep,
    )


@Fixed
def _live_jobs() -> QuerySet[Any, Any]:
    live: Any = Job.objects.live().annotate(
        project_name=F("project__name"),
        user_name=F("user__username"),
        ran_for=_ran_for(),
        has_hints=Exists(Adoption.objects.all()),  # which spares most sites a query
    )
    return live.values_list(*_JOB_COLUMNS)


def _row_of(job: Job) -> Any:
    annotated = {"project_name": job.project.name, "user_name": job.user.username}
    values = vars(job) | annotated | {"ran_for": None, "has_hints": True}
    row: Any = namedtuple("row", _JOB_COLUMNS)  # type: ignore[misc]
    return row._make(values[name] for name in _JOB_COLUMNS)


def _ran_for() -> Subquery:
    """The time of a job's ended attempts. A service may have had any number, and has no turn."""
    ended = Attempt.objects.filter(job=OuterRef("pk"), ended_at__isnull=False, job__service=False)
    total = ended.order_by().values("job").annotate(total=Sum(F("ended_at") - F("started_at")))
    return Subquery(total.values("total"))


def _all_gpus(nodes: dict[int, Node]) -> dict[str, Gpu]:
    gpus = sorted(select(Gpu, nodes, "node_id"), key=attrgetter("node_id", "index"))
    for gpu in gpus:
        gpu.node = nodes[gpu.node_id]
    return {str(gpu.pk): gpu for gpu in gpus}


def _jobs(
    rows: dict[int, Any], profiles: Profiles, pools: Pools, hints: Hints, gpus: dict[int, GpuNeed]
) -> dict[int, core.Job]:
    """Each job as it would wait."""
    wanted = {row.workload_id for row in rows.values()}
    stored = Workload.objects.select_related("project").defer("arguments").in_bulk(wanted)
    workloads = {pk: workload.as_core() for pk, workload in stored.items()}
    profile_of = {pk: profiles.of(workload) for pk, workload in workloads.items()}
    last_runs = (
        past_runs.latest(rows.values()) if any(row.time_limit_s for row in rows.values()) else {}
    )
    sharing, accounts = settings.SHARING, functools.cache(core.AccountKey.of)
    return {
        row.id: core.Job(
            id=row.id,
            workload=workloads[row.workload_id],
            submitted_s=row.submitted_at.timestamp(),
            **_where(row, pools.allowed(row), gpus[row.id].gpu_types),
            remaining_work=_remaining(row, row.shown_total_work, row.saved_work),
            min_throughput=row.min_throughput,
            min_speed_share=row.min_speed_share,
            deadline_s=_seconds(row.deadline),
            gpu_memory_gb=gpus[row.id].least_gb,
            outgrew_gpu_memory_gb=gpus[row.id].too_small_gb,
            seen_peak=gpus[row.id].seen_peak,
            sharing_group=_sharing_group(row, sharing),
            workload_named=row.workload_named,
            checkpointable=row.checkpointable,
            service=core.Service(row.required_rate, row.max_replicas) if row.service else None,
            not_before_s=_seconds(row.not_before) or 0.0,
            destination=tuple(row.destination),
            cpus=None if row.whole_nodes else row.cpus,
            memory_gb=row.memory_gb,
            profile=profile_of[row.workload_id] if row.profile and not row.service else None,
            held_memory_gb=_in_steps(row.held_memory_gb),
            ran_s=_ran_s(row),
            accounts=accounts(row.user_name, row.project_name),
            priority=row.priority,
            time_limit_s=allowed_s(row.time_limit_s, row.spent_s),
            stop_s=row.stop_grace_s + row.checkpoint_grace_s * row.checkpointable,
            past_run=last_runs.get(command_of(row)) if row.time_limit_s else None,
            has_reservation=row.has_reservation,
            is_interactive=row.interactive,
            moves_lose_work=row.moves_lose_work
            or stored[row.workload_id].moves_lose_work
            or row.whole_nodes,  # a move does not wait for jobs with no GPU to leave its nodes
            hint=hints.of(workloads[row.workload_id], row.gpus),
        )
        for row in rows.values()
    }


def _where(row: Any, allowed: Allowed, gpu_types: frozenset[str]) -> dict[str, Any]:
    gpus, max_gpus = row.gpus, row.max_gpus
    if row.whole_nodes and allowed.node_sizes:
        gpus = max(gpus, min(allowed.node_sizes) * row.min_nodes)
        max_gpus = max(gpus, max(allowed.node_sizes) * row.max_nodes)
    return {
        "gpus": gpus,
        "max_gpus": max_gpus,
        "min_nodes": row.min_nodes,
        "max_nodes": row.max_nodes,
        "gpu_types": gpu_types & allowed.gpu_types or gpu_types or allowed.gpu_types,
        "pools": allowed.pools,
        "spans": allowed.spans,
        "whole_nodes": row.whole_nodes,
    }


def _attempt(job: core.Job, row: Any, holding: Holding, gpu: Gpu, silent: set[str]) -> core.Job:
    attempt = holding.attempt
    # An agent that has lost the right to set limits leaves the GPU at its default.
    power_limit_w = attempt.power_limit_w if gpu.takes_limits else None
    may_share = holding.has_a_free_seat and not holding.is_stopping
    return replace(
        job,
        remaining_work=_remaining(row, attempt.work_total, attempt.work_done),
        sharing_group=job.sharing_group if may_share else None,
        gpu_ids=tuple(holding.gpu_ids),
        replica=attempt.replica,
        power_limit_w=power_limit_w,
        started_s=_seconds(attempt.started_at),
        throughput=holding.throughput(power_limit_w),
        from_counters=attempt.unit == TRAFFIC_UNIT,
        clock_share=attempt.clock_share if holding.throughput(power_limit_w) else None,
        too_low_limit_w=attempt.too_low_limit_w,
        stopping=holding.is_stopping,
        held_memory_gb=max(job.held_memory_gb, _in_steps(holding.peak_memory_gb)),
        shares=tuple(holding.shares.values()),
        profiling=attempt.profiling,
        is_unreachable=not silent.isdisjoint(holding.gpu_ids),
        given_back_s=(attempt.time_limit_s or 0.0) - (job.time_limit_s or 0.0),
        is_serving=attempt.serving_since is not None,
    )


def _is_listening(gpu: Gpu, now: datetime) -> bool:
    """Whether its node would carry out a change."""
    return gpu.node.is_reporting(now) and not gpu.problem.startswith(VERSION_MISMATCH)


def _ran_s(row: Any) -> float:
    return max(0.0, row.ran_for.total_seconds()) if row.ran_for else 0.0


def _in_steps(held_gb: float) -> float:
    if not held_gb:
        return 0.0
    return MEMORY_STEP ** math.ceil(math.log(max(held_gb, LEAST_HELD_GB), MEMORY_STEP))


def _remaining(row: Any, shown_total: float | None, done: float | None) -> float | None:
    total = row.total_work or shown_total
    return max(0.0, total - (done or 0.0)) if total and not row.service else None


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _sharing_group(row: Any, sharing: str) -> str | None:
    runs_alone = row.may_share is False or row.must_run_alone or row.gpus > 1 or row.service
    if sharing == "off" or runs_alone or row.whole_nodes or row.interactive:
        return None
    if sharing == "site":
        return "*"  # no project has this name
    is_short = row.time_limit_s is not None and row.time_limit_s <= SHORT_JOB_S
    if row.may_share or row.checkpointable or is_short or sharing == "project":
        return row.project_name
    return None


def _is_in_service(gpu: Gpu) -> bool:
    return bool(gpu.present and gpu.node.token_digest and not gpu.node.observes)


def _node(node: Node) -> core.Node:
    """Its GPUs carry its troubles for the jobs that use them."""
    is_resting = node.resting_until is not None and timezone.now() < node.resting_until
    resting = "its node is resting, since launches keep failing on it" * is_resting
    out = "" if node.is_in_service else "its node runs no jobs"
    return core.Node(node.name, *node.whole, node.unavailable or node.problem or resting or out)


def _gpus(
    gpus: dict[str, Gpu],
    pools: Pools,
    in_use: Collection[str],
    emptying: Collection[str],
    may_sleep: Mapping[str, core.Sleeper],
) -> tuple[core.Gpu, ...]:
    id_at = {(gpu.node_id, gpu.index): key for key, gpu in gpus.items() if gpu.present}
    learned_w = idle_power.by_type(gpus.values())
    counts = Counter(gpu.node.name for gpu in gpus.values())
    host_w = {name: each.saves_w / counts[name] for name, each in may_sleep.items() if counts[name]}
    return tuple(
        _gpu(
            gpu,
            key in in_use,
            key in emptying,
            pools.of_place[place_of(gpu)],
            id_at,
            learned_w,
            host_w.get(gpu.node.name, 0.0),
        )
        for key, gpu in gpus.items()
    )


def _gpu(
    gpu: Gpu,
    in_use: bool,
    emptying: bool,
    pool: str,
    id_at: dict[tuple[int, int], str],
    learned_w: dict[str, float],
    host_w: float,
) -> core.Gpu:
    """`id_at` has each GPU's id by its node and index, and `learned_w` each type's idle power."""
    peers = (id_at.get((gpu.node_id, index)) for index in gpu.nvlink_peers)
    idle_power_w = gpu.idle_power_w or learned_w.get(gpu.gpu_type) or gpu.expected_idle_power_w
    # What an ended attempt still draws counts against the cap like a stranger's work.
    works_for_others = not in_use and (emptying or gpu.foreign_processes > 0)
    return core.Gpu(
        id=str(gpu.pk),
        node=gpu.node.name,
        gpu_type=gpu.gpu_type,
        memory_gb=gpu.usable_memory_gb,
        idle_power_w=idle_power_w,
        unavailable=gpu.unavailable or ("an earlier job is still stopping" if emptying else ""),
        default_limit_w=gpu.default_power_limit_w,
        min_limit_w=gpu.min_power_limit_w if gpu.takes_limits else None,
        foreign_power_w=max(0.0, (gpu.power_w or 0.0) - idle_power_w) if works_for_others else 0.0,
        pool=pool,
        is_exclusive=gpu.is_exclusive,
        nvlink_peers=frozenset(filter(None, peers)),
        socket=gpu.socket,
        desktop_gb=(gpu.memory_total_gb or 0.0) - (gpu.usable_memory_gb or 0.0),
        host_w=host_w,
    )
