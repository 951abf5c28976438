"""Works out jobs' savings from the Catalog, and revises them whenever the Catalog has changed.

Jobs that run or have just ended are looked at in every pass. The others are gone through, newest
first, after any change. Each run does a little of both, since it shares a worker with the rounds.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from gogh_web.allocation.baseline import Baseline
from gogh_web.catalog import serving
from gogh_web.energy import raw
from gogh_web.energy.savings import Factors, restate
from gogh_web.jobs import stints
from gogh_web.jobs.models import Attempt, Job, Part, Workload
from gogh_web.tasks.leases import Lease
from scheduler import catalog
from scheduler.estimates import Range
from scheduler.hosts.shares import Share
from scheduler.lifecycle import EndReason
from scheduler.saving import Stint, default_energies_j

BATCH_JOBS = 100
BUDGET_S = 0.2
# A smaller change is the estimates' noise, and not worth a write.
TOLERANCE = 0.01
# A larger factor is a misread speed, and could overflow the ledger's sums.
MOST_FACTOR = 1000.0

_FIELDS = (
    *("job", "replica", "gpu_type", "baseline", "stints", "end_reason", "set_up_s"),
    *("used_gpu", "unused_mj", "measured_s", "worked_s", *raw.FACTORS.values()),
)


@dataclass
class _Pass:
    """Goes through the jobs that are `settled`, or the others, and has reached `job_id`."""

    settled: bool
    job_id: int | None = None

    def go_on(self) -> None:
        deadline = time.monotonic() + BUDGET_S
        jobs = Job.objects.filter(settled=self.settled, started_at__isnull=False).order_by("-pk")
        while True:
            left = jobs if self.job_id is None else jobs.filter(pk__lt=self.job_id)
            job_ids = list(left.values_list("pk", flat=True)[:BATCH_JOBS])
            self.job_id = job_ids[-1] if len(job_ids) == BATCH_JOBS else None
            revise_jobs(job_ids)
            if self.job_id is None or time.monotonic() > deadline:
                return


_recent, _past = _Pass(settled=False), _Pass(settled=True)
_past_revised_for: object = None


def revise(lease: Lease) -> None:
    """It needs no lease to be right, since the ledger's lock orders all writers."""
    global _past_revised_for
    if not Job.objects.exists():
        return
    _recent.go_on()
    warm = serving.current()
    knowledge = warm.extent, warm.model_id
    if _past.job_id is None:
        if knowledge == _past_revised_for:
            return
        _past_revised_for = knowledge
    _past.go_on()


def revise_jobs(job_ids: Sequence[int]) -> None:
    attempts = list(Attempt.objects.filter(job__in=job_ids).exclude(gpu_type="").only(*_FIELDS))
    new = _factors(attempts)
    revised = {
        key: new[key]
        for attempt in attempts
        if (key := (attempt.job_id, attempt.gpu_type)) in new and _differ(attempt, new[key])
    }
    if revised:
        restate(revised)


def _differ(attempt: Attempt, factors: Factors | None) -> bool:
    stored = (getattr(attempt, name) for name in raw.FACTORS.values())
    pairs = zip(stored, factors or (0, 0, 0), strict=True)
    return not all(math.isclose(old or 0, new, rel_tol=TOLERANCE) for old, new in pairs)


def _factors(attempts: Sequence[Attempt]) -> dict[tuple[int, str], Factors | None]:
    """By job and GPU type, of those that have used any energy."""
    if not (found := list(_stints(attempts))):
        return {}
    warm = serving.current()
    row_filter, own = warm.row_filter, [stint for _, stint in found]
    defaults = default_energies_j(own, warm, row_filter.profiles, row_filter.timed_on)
    groups: dict[tuple[int, str], list[tuple[float, Range | None]]] = defaultdict(list)
    for (attempt, stint), default in zip(found, defaults, strict=True):
        claimed = default if _has_used_gpu(attempt) else None
        groups[attempt.job_id, attempt.gpu_type].append((stint.energy_j, claimed))
    return {key: _mean_factors(group) for key, group in groups.items()}


def _has_used_gpu(attempt: Attempt) -> bool:
    """Where its node cannot tell, its progress does."""
    if attempt.used_gpu is None:
        return bool(attempt.measured_s or attempt.worked_s)
    return attempt.used_gpu


def _mean_factors(group: Sequence[tuple[float, Range | None]]) -> Factors | None:
    if not any(default for _, default in group):
        return None
    used_j = sum(energy_j for energy_j, _ in group)
    total_j = Range.total((1, default or Range(own_j, own_j, own_j)) for own_j, default in group)
    sums_j = total_j.low, total_j.expected, total_j.high
    return cast(Factors, tuple(min(sum_j / used_j, MOST_FACTOR) for sum_j in sums_j))


def _stints(attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, Stint]]:
    """The attempts must be in order."""
    compared = {attempt: stints.of(attempt) for attempt in attempts if attempt.baseline}
    if not any(compared.values()):
        return
    partner_ids = {stint.partner_job_id for own in compared.values() for stint in own}
    workloads = _workloads({attempt.job_id for attempt in compared} | partner_ids)
    shares = defaultdict(list)
    for part in Part.objects.filter(attempt__in=list(compared)):
        shares[part.attempt_id].append(part.share)
    last_ending: dict[tuple[int, int], str] = {}
    for attempt in attempts:
        was_moved = last_ending.get((attempt.job_id, attempt.replica)) == EndReason.MOVED
        last_ending[attempt.job_id, attempt.replica] = attempt.end_reason
        for stint in compared.get(attempt, ()):
            yield attempt, _as_core(attempt, stint, workloads, shares[attempt.pk], was_moved)


def _workloads(job_ids: set[int | None]) -> dict[int | None, catalog.Workload]:
    """As the jobs are labelled now, which may have been corrected since they ran."""
    ids = dict(Job.objects.filter(pk__in=job_ids).order_by().values_list("pk", "workload"))
    rows = Workload.objects.filter(pk__in=set(ids.values())).select_related("project")
    workloads = {row.pk: row.as_core() for row in rows}
    return {job_id: workloads[workload_id] for job_id, workload_id in ids.items()}


def _as_core(
    attempt: Attempt,
    stint: stints.Stint,
    workloads: Mapping[int | None, catalog.Workload],
    shares: Sequence[Share],
    was_moved: bool,
) -> Stint:
    """Its GPUs are taken to have idled while it set itself up."""
    default, gpus, idle_power_w = Baseline.from_json(attempt.baseline)
    partner = workloads.get(stint.partner_job_id) if gpus == 1 else None
    workload, nodes = workloads[attempt.job_id], max(1, len(shares))
    whole_j = nodes * sum(each.energy_mj for each in stints.of(attempt)) / 1000
    set_up_share = min(1.0, attempt.set_up_s * idle_power_w * gpus / whole_j)
    unused_share = attempt.unused_mj / 1000 / whole_j
    return Stint(
        catalog.Setting(workload, attempt.gpu_type, gpus, nodes > 1, partner, stint.power_limit_w),
        default,
        energy_j=nodes * stint.energy_mj / 1000,
        gpu_energy_j=nodes * (stint.gpu_mj if partner else stint.energy_mj) / 1000,
        idle_power_w=idle_power_w,
        shares=shares,
        unused_share=min(1.0, unused_share + (0.0 if was_moved else set_up_share)),
        restart_share=set_up_share if was_moved else 0.0,
    )
