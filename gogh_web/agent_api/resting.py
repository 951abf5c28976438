"""Rests a GPU or a node on which jobs keep failing at once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from gogh_common.protocol import Ending, Outcome
from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt, Part
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason

FAILURES_IN_A_ROW = 3
SHORTEST_REST = timedelta(minutes=5)
LONGEST_REST = timedelta(hours=1)
# A job that exits with an error this soon, and has not used its GPU, has died at once.
AT_ONCE = timedelta(seconds=60)
# Its failure is old news after this long: it is no evidence, and the job is not run again.
RECENT = timedelta(minutes=10)

_BY_THE_NODE = (EndReason.LAUNCH_FAILED, EndReason.NODE_FAULT)
_UNSTARTED = (Outcome.LAUNCH_FAILED, Outcome.COULD_NOT_START)
_MOST_LAUNCHES_READ = 100
# An agent's words for a path of the job's that hangs, and for a job that asks for more scratch
# space than there is. They have no outcome of their own.
_OF_THE_JOB = (" gave no answer in ", " of scratch space, ")


def judge_launches(node: Node, ended: Mapping[Part, Ending], now: datetime) -> None:
    """Rest the node, or the GPUs of these parts, if any has just added to a run of failures.

    Jobs with no GPU are judged apart. They say nothing of the GPUs, and only they are kept off.
    """
    failed = [part for part, end in ended.items() if end.outcome in _UNSTARTED or end.exit_code]
    if any(not part.attempt.gpu_type for part in failed):
        run = _damning_run(node, node.parts.filter(attempt__gpu_type=""), now)
        if set(failed) & set(run):
            _rest(node, [node], run, now)
    if not any(part.attempt.gpu_type for part in failed):
        return
    run = _damning_run(node, node.parts.exclude(attempt__gpu_type=""), now)
    gpu_ids = [{claim.gpu_id for claim in part.claims.all()} for part in run]
    if set(failed) & set(run) and not set.intersection(*gpu_ids):
        _rest(node, list(node.gpus.all()), run, now)
        return
    for gpu in node.gpus.filter(claims__part__in=failed).distinct():
        run = _damning_run(node, node.parts.filter(claims__gpu=gpu), now)
        if set(failed) & set(run):
            _rest(gpu, [gpu], run, now)


def _damning_run(node: Node, parts: QuerySet[Part], now: datetime) -> list[Part]:
    """The latest launches, newest first, if they all failed and the jobs do not explain that.

    A missing program, or an error right at the start, is the job's own fault. That holds until it
    happens to several users, as when a file system is not mounted, or to tasks of an array that
    works on other nodes.
    """
    has_lasted = Q(attempt__used_gpu=True) | Q(attempt__started_at__lt=now - AT_ONCE)
    has_run = Q(attempt__started_at__isnull=False) & (has_lasted | Q(ended_at__isnull=False))
    settled = parts.filter(has_run | Q(end_reason__in=[*_BY_THE_NODE, EndReason.COULD_NOT_START]))
    given_back = Attempt.objects.filter(
        job=OuterRef("attempt__job"), pk__lt=OuterRef("attempt"), end_reason=EndReason.NODE_FAULT
    )
    latest: Any = settled.annotate(fails_again=Exists(given_back)).order_by("-pk")
    latest = latest.select_related("attempt__job").prefetch_related("claims")
    run = list(takewhile(lambda part: _failed(part, now), latest[:_MOST_LAUNCHES_READ]))
    if len(run) < FAILURES_IN_A_ROW:
        return []
    jobs = [part.attempt.job_id for part in run if _is_the_nodes_fault(part)]
    if len(jobs) >= FAILURES_IN_A_ROW and len(set(jobs)) > 1:
        return run
    # A job that fails again, with its attempt given back, says nothing against the node.
    run = [part for part in run if not part.fails_again]
    witnesses = {part.attempt.job for part in run}
    if len({job.user_id for job in witnesses}) >= FAILURES_IN_A_ROW:
        return run
    tasks = Counter(job.array_id for job in witnesses if job.array_id)
    arrays = (array_id for array_id, count in tasks.items() if count >= FAILURES_IN_A_ROW)
    return run if any(_fails_only_here(array_id, node, parts) for array_id in arrays) else []


def _fails_only_here(array_id: int, node: Node, here: QuerySet[Part]) -> bool:
    """If a task has worked here, or failed on two nodes, the tasks' own arguments are at fault."""
    of_array = Q(attempt__job__array=array_id)
    working = of_array & (Q(attempt__used_gpu=True) | Q(end_reason=EndReason.COMPLETED))
    failed = Part.objects.filter(of_array, end_reason=EndReason.EXIT_CODE).order_by()
    by_task = failed.values("attempt__job").annotate(nodes=Count("node", distinct=True))
    return (
        Part.objects.filter(working).exclude(node=node).exists()
        and not here.filter(working).exists()
        and not by_task.filter(nodes__gt=1).exists()
    )


def _failed(part: Part, now: datetime) -> bool:
    if part.end_reason in (*_BY_THE_NODE, EndReason.COULD_NOT_START):
        return True
    attempt, ended_at = part.attempt, part.ended_at
    has_died = part.end_reason == EndReason.EXIT_CODE and part.exit_code
    if not has_died or not ended_at or ended_at < now - RECENT:
        return False
    return not _has_worked(attempt) and ended_at - (attempt.started_at or ended_at) < AT_ONCE


def _has_worked(attempt: Attempt) -> bool:
    return bool(attempt.used_gpu or attempt.work_done or attempt.stop_asked_at)


def _is_the_nodes_fault(part: Part) -> bool:
    return part.end_reason in _BY_THE_NODE and not any(
        words in part.end_detail for words in _OF_THE_JOB
    )


def _rest(
    subject: Node | Gpu, rested: Sequence[Node | Gpu], run: list[Part], now: datetime
) -> None:
    """For as long as the run has lasted, so that each rest is about twice the one before."""
    for part in run:
        if part.ended_at and part.ended_at > now - RECENT:
            transitions.give_back(part.attempt, f"other jobs failed at once on {subject} too")
    if all(each.resting_until and now < each.resting_until for each in rested):
        return
    length = min(max(now - run[-1].attempt.placed_at, SHORTEST_REST), LONGEST_REST)
    where = "its node" if isinstance(subject, Node) else "it"
    # Everyone sees this reason, so the jobs' own words go to the audit trail alone.
    reason = f"resting, since launches keep failing on {where}"
    if subject in rested and isinstance(subject, Node):
        Node.objects.filter(pk=subject.pk).update(resting_until=now + length)
    else:
        gpus = Gpu.objects.filter(pk__in=[gpu.pk for gpu in rested])
        gpus.update(resting_until=now + length, rest_reason=reason)
    last = f"job {run[0].attempt.job_id}: {run[0].end_detail or f'exit code {run[0].exit_code}'}"
    minutes = round(length / timedelta(minutes=1))
    detail = f"For {minutes} min, after {len(run)} failed launches in a row. The last was {last}"
    record(GOGH_ITSELF, "node.rest", str(subject), detail)
    dispatch.request(registry.ALLOCATE)
