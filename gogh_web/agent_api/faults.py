"""Takes GPUs out by itself: after a hardware error, and where launches keep failing."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import takewhile

from django.db.models import Q, QuerySet

from gogh_common.protocol import Ending, GpuReport, Outcome
from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.cluster.models import LONGEST_REASON, Gpu, Node
from gogh_web.infra.report_bounds import storable
from gogh_web.jobs.models import Part
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason

FAILURES_IN_A_ROW = 3
SHORTEST_REST = timedelta(minutes=5)
LONGEST_REST = timedelta(hours=1)

_FAILED = (EndReason.LAUNCH_FAILED, EndReason.COULD_NOT_START)
_FAILED_OUTCOMES = (Outcome.LAUNCH_FAILED, Outcome.COULD_NOT_START)
_MOST_LAUNCHES_READ = 100
# An agent's words for a path of the job's that hangs. It has no outcome of its own.
_PATH_HUNG = " gave no answer in "


def take_fault(gpu: Gpu, reading: GpuReport) -> None:
    """Drain the GPU, once for each error, so that a resume holds. The caller saves it."""
    if not reading.fault_id or reading.fault_id == gpu.fault_id:
        return
    gpu.fault_id = reading.fault_id
    fault = storable(reading.fault, LONGEST_REASON) or "a hardware error"
    drained = "; ".join(filter(None, [gpu.drained, fault]))[:LONGEST_REASON]
    if fault not in gpu.drained and drained != gpu.drained:
        gpu.drained = drained
        record(GOGH_ITSELF, "node.fault", str(gpu), fault)


def judge_launches(node: Node, ended: Mapping[Part, Ending], now: datetime) -> None:
    """Rest the node, or the GPUs of these parts, if any has just added to a run of failures."""
    part_ids = [part.pk for part, ending in ended.items() if ending.outcome in _FAILED_OUTCOMES]
    if not part_ids:
        return
    failed = node.parts.filter(pk__in=part_ids, end_reason__in=_FAILED)
    suspects = list(node.gpus.filter(claims__part__in=failed).distinct())
    if not suspects:
        return
    run = _damning_run(node.parts.all())
    gpu_ids = [{claim.gpu_id for claim in part.claims.all()} for part in run]
    if run and not set.intersection(*gpu_ids):
        _rest(node, list(node.gpus.all()), run, now)
        return
    for gpu in suspects:
        if run := _damning_run(node.parts.filter(claims__gpu=gpu)):
            _rest(gpu, [gpu], run, now)


def _damning_run(parts: QuerySet[Part]) -> list[Part]:
    """The latest launches, newest first, if they all failed and no one job explains that.

    A program or directory that is missing or hangs is the job's fault, until that happens to
    several users, as when a file system is not mounted.
    """
    settled = parts.filter(Q(end_reason__in=_FAILED) | Q(attempt__started_at__isnull=False))
    latest = settled.select_related("attempt__job").prefetch_related("claims").order_by("-pk")
    run = list(takewhile(lambda part: part.end_reason in _FAILED, latest[:_MOST_LAUNCHES_READ]))
    jobs = [part.attempt.job_id for part in run if _is_the_nodes_fault(part)]
    users = {part.attempt.job.user_id for part in run}
    by_the_node = len(jobs) >= FAILURES_IN_A_ROW and len(set(jobs)) > 1
    return run if by_the_node or len(users) >= FAILURES_IN_A_ROW else []


def _is_the_nodes_fault(part: Part) -> bool:
    return part.end_reason == EndReason.LAUNCH_FAILED and _PATH_HUNG not in part.end_detail


def _rest(subject: Node | Gpu, gpus: list[Gpu], run: list[Part], now: datetime) -> None:
    """For as long as the run has lasted, so that each rest is about twice the one before."""
    if all(gpu.is_resting for gpu in gpus):
        return
    length = min(max(now - run[-1].attempt.placed_at, SHORTEST_REST), LONGEST_REST)
    where = "its node" if isinstance(subject, Node) else "it"
    # Everyone sees this reason, so the jobs' own words go to the audit trail alone.
    reason = f"resting, since launches keep failing on {where}"
    Gpu.objects.filter(pk__in=[gpu.pk for gpu in gpus]).update(
        resting_until=now + length, rest_reason=reason
    )
    last = f"job {run[0].attempt.job_id}: {run[0].end_detail}"
    minutes = round(length / timedelta(minutes=1))
    detail = f"For {minutes} min, after {len(run)} failed launches in a row. The last was {last}"
    record(GOGH_ITSELF, "node.rest", str(subject), detail)
    dispatch.request(registry.ALLOCATE)
