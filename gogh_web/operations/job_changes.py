"""Changes what a live job asked for, for the API and the pages alike."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.text import Truncator
from rest_framework.exceptions import PermissionDenied, ValidationError

from gogh_common import quantities
from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.fairness import admission
from gogh_web.jobs import time_limits, transitions
from gogh_web.jobs.batch_options import NodeChoice
from gogh_web.jobs.dependencies import storing
from gogh_web.jobs.models import Attempt, Job, Part
from gogh_web.jobs.requests import Change, Scale
from gogh_web.operations import feasibility, placement, submission
from gogh_web.operations.job_control import WrongStateError, check_permitted, its_state
from scheduler.lifecycle import JobState

LONGEST_TOLD = 200

_NOUNS = {"begin": "begin time", "nodelist": "node list", "exclude": "excluded nodes"}


@transaction.atomic
def change(user: User, job: Job, data: Any) -> None:
    """All of the changes, or none."""
    check_permitted(user, job, "change")
    wanted = Change.read(data)
    is_for_array = wanted.pop("whole_array", False) and job.array_id is not None
    if not wanted:
        fields = ", ".join(name for name in Change().fields if name != "whole_array")
        raise ValidationError({"detail": [f"Give one of {fields}."]})
    jobs = Job.objects.filter(Q(array=job.array_id) if is_for_array else Q(pk=job.pk))
    subject = f"array {job.array_id}" if is_for_array else str(job)
    if "dependency" in wanted:
        storing.take_turn()
    transitions.lock_jobs(jobs.values_list("pk", flat=True))
    if scale := {name: wanted[name] for name in Scale().fields.keys() & wanted}:
        submission.rescale(user, job, scale)
    if "priority" in wanted:
        _change_priority(user, job, jobs.live(), wanted["priority"])
    if "dependency" in wanted:
        _change_dependency(user, job, jobs.filter(state=JobState.QUEUED), wanted["dependency"])
    if "name" in wanted:
        _amend(user, job, jobs.live(), {"name": wanted["name"]})
    if "begin" in wanted:
        _amend(user, job, jobs.filter(state=JobState.QUEUED), {"begin": wanted["begin"]})
    if nodes := {name: wanted[name] for name in NodeChoice().fields.keys() & wanted}:
        _change_nodes(user, job, jobs.filter(state=JobState.QUEUED), nodes, wanted)
    if "time_limit_s" in wanted:
        _change_time_limit(user, job, jobs.live(), wanted["time_limit_s"])
    if job.user_id != user.pk:
        changes = ", ".join(f"{name} = {value}" for name, value in wanted.items())
        trail.record(user, "job.change", subject, f"of {job.user}: {changes}")


def _amend(user: User, job: Job, jobs: QuerySet[Job], fields: dict[str, Any]) -> None:
    if not (job_ids := list(jobs.values_list("pk", flat=True))):
        noun = _NOUNS.get(min(fields), min(fields))
        raise WrongStateError(f"Its {noun} can no longer change: {its_state(job)}.")
    told = (f"{_NOUNS.get(name, name)} to {_shown(fields[name])}" for name in sorted(fields))
    message = f"{user} set its {Truncator(' and its '.join(told)).chars(LONGEST_TOLD)}."
    transitions.amend(job_ids, message, **fields)


def _shown(value: object) -> str:
    if isinstance(value, datetime):
        return f"{timezone.localtime(value):%Y-%m-%d %H:%M:%S %Z}"
    return str(value or "none")


def _change_nodes(
    user: User, job: Job, queued: QuerySet[Job], fields: dict[str, Any], wanted: dict[str, Any]
) -> None:
    """As at submission, a partition gives its time limit to a job that has none."""
    rules, saved = PlacementRules(), dict(fields)
    # The tasks of an array may have been given different limits, so each limit is checked.
    for limit_s in set(queued.values_list("time_limit_s", flat=True)) or [None]:
        alike = queued.filter(time_limit_s=limit_s)
        if changed := alike.first():
            vars(changed).update(fields, time_limit_s=wanted.get("time_limit_s", limit_s))
            placement.check_partitions(changed, rules)
            feasibility.check(changed, rules)
            saved["partition"] = changed.partition
            if changed.time_limit_s != wanted.get("time_limit_s", limit_s):
                wanted["time_limit_s"] = changed.time_limit_s
        _amend(user, job, alike, saved)
    job.refresh_from_db()


def _check_partitions_allow(jobs: QuerySet[Job], limit_s: float | None) -> None:
    """Those that the jobs name, or else some partition of each node that they run on."""
    rules = PlacementRules()
    if not (short := [each for each in rules.partitions.values() if not each.allows_time(limit_s)]):
        return
    named = {name for text in jobs.values_list("partition", flat=True) for name in text.split(",")}
    barring = [each for each in short if each.name in named]
    if unnamed := jobs.filter(partition="").first():
        unnamed.time_limit_s = limit_s
        if unnamed.state == JobState.QUEUED:
            feasibility.check(unnamed, rules)
        places = rules.places(unnamed)
        parts = Part.objects.filter(attempt__job__in=jobs.filter(partition=""), ended_at=None)
        closed = set(parts.values_list("node", flat=True)) if places is not None else set()
        closed.difference_update(place.node_id for place in places or ())
        on_nodes = rules.features.on_nodes
        barring += [p for p in short if any(one.node_id in closed for one in on_nodes(p.nodes))]
    if barring:
        raise PermissionDenied(
            f"A job in partition {barring[0]} may run for at most "
            f"{quantities.duration(barring[0].max_time_s)}. Only an admin may give it more."
        )


def _change_priority(user: User, job: Job, live: QuerySet[Job], priority: int) -> None:
    if not live.exists():
        raise WrongStateError(f"Its priority can no longer change: {its_state(job)}.")
    if live.filter(priority__lt=priority).exists():
        admission.check_priority(job, priority, user)
    job_ids = list(live.exclude(priority=priority).values_list("pk", flat=True))
    transitions.amend(job_ids, f"{user} set its priority to {priority}.", priority=priority)


def _change_time_limit(user: User, job: Job, live: QuerySet[Job], limit_s: float | None) -> None:
    if not live.exists():
        raise WrongStateError(f"Its time limit can no longer change: {its_state(job)}.")
    if limit_s and job.service:
        raise ValidationError({"time_limit_s": ["A service has no end."]})
    if job.warning_signal and (limit_s or 0.0) <= job.warning_s:
        ahead = quantities.duration(job.warning_s)
        problem = f"Its warning signal needs a time limit of more than {ahead}."
        raise ValidationError({"time_limit_s": [problem]})
    raised = live.filter(time_limit_s__lt=limit_s) if limit_s else live
    if not user.is_superuser:
        _check_partitions_allow(raised, limit_s)
    borrowing = Attempt.objects.filter(job__in=raised, ended_at=None, is_backfill=True)
    if not user.is_superuser and borrowing.exists():
        raise PermissionDenied(
            "It started early on GPUs that are reserved for another job, because of its time "
            "limit. Only an admin may raise that now."
        )
    job_ids = list(live.exclude(time_limit_s=limit_s).values_list("pk", flat=True))
    limit = quantities.duration(limit_s)
    told = f"set its time limit to {limit}" if limit_s else "removed its time limit"
    transitions.amend(job_ids, f"{user} {told}.", time_limit_s=limit_s)
    time_limits.follow_own_limits(job_ids)


def _change_dependency(user: User, job: Job, queued: QuerySet[Job], text: str) -> None:
    job_ids = list(queued.values_list("pk", flat=True))
    if not job_ids:
        raise WrongStateError(f"Only a queued job's dependency can change, and {its_state(job)}.")
    if not text:
        transitions.amend(job_ids, f"{user} removed its dependency.", dependency=None)
        return
    dependency = storing.store(text, {user, job.user}, len(job_ids))
    told = Truncator(text).chars(LONGEST_TOLD)
    transitions.amend(job_ids, f"{user} set its dependency to {told}.", dependency=dependency)
    storing.refuse_cycle(job_ids)
