"""Writes a mail about a job, a whole array, or lost nodes."""

from collections import Counter
from datetime import datetime
from email.utils import make_msgid
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node
from gogh_web.infra.client_file import site_url
from gogh_web.jobs.models import Job, Mail, Part
from gogh_web.jobs.wording import idle_sentence
from scheduler.lifecycle import EndReason, JobState

MOST_LISTED = 20
LONGEST_NAME = 80

_ADVICE_TO_OWNERS = (
    "An unreachable job needs nothing from you: its output and result arrive when its node is back."
    " You can also cancel it."
)
_ADVICE_TO_ADMINS = (
    "Restart the node's agent or mend its network, and its jobs go on. If the machine is off or"
    " dead, `gogh-server node down NAME` or the Nodes page lets them run again."
)
_FAILURE = Q(state=JobState.FAILED) | Q(end_reason=EndReason.DEPENDENCY)


def compose(mail: Mail) -> EmailMessage | None:
    """None if what its owner asked to hear of never happened."""
    job = mail.job
    if job is None:
        assert mail.recipient and mail.outage_at
        return _about_outage(mail.recipient, mail.outage_at)
    if mail.about_idleness:
        warned = job.attempts.filter(ended_at=None, idle_warned_at__isnull=False).first()
        return _about_job(job, "is idle", idle_sentence(warned)) if warned else None
    jobs = Job.objects.filter(Q(pk=job.pk) | Q(array=job.pk)).order_by("pk")
    if mail.about_start:
        has_started = jobs.filter(started_at__isnull=False).exists()
        return _about_job(job, "started") if has_started else None
    failures = list(jobs.filter(_FAILURE).values_list("array_index", "reason"))
    if "end" not in job.mail_on and not failures:
        return None
    if job.array_id is None:
        ending = "was cancelled" if job.state == JobState.CANCELLED else job.state
        return _about_job(job, ending, job.reason)
    counts = Counter(jobs.values_list("state", flat=True))
    counted = ", ".join(f"{counts[state]} {state}" for state in JobState if counts[state])
    lines = [f"Task {index}: {reason}" for index, reason in failures]
    return _about_job(job, f"ended: {counted}", _listed(lines))


def _about_outage(reader: User, since: datetime) -> EmailMessage | None:
    """None if the nodes are back. An admin hears of all jobs, and anyone else of their own."""
    nodes = Node.objects.current().filter(lost_at__gte=since).order_by("name")
    parts = Part.objects.filter(node__in=nodes, ended_at=None)
    if not reader.is_superuser:
        parts = parts.filter(attempt__job__user=reader)
        nodes = nodes.filter(pk__in=parts.values("node"))
    if not nodes:
        return None
    jobs = Job.objects.filter(pk__in=parts.values("attempt__job")).order_by("pk")
    cut_off = set(jobs.filter(attempts__unreachable_since__isnull=False))
    unreachable = len(cut_off)
    news = f"{nodes[0]} is silent" if len(nodes) == 1 else f"{len(nodes)} nodes are silent"
    if unreachable:
        news += f", and {unreachable} job{'s are' if unreachable > 1 else ' is'} unreachable"
    seen = {node: timezone.localtime(node.last_seen_at) for node in nodes}
    silences = [
        f"{node} has not reported since {at:%Y-%m-%d %H:%M %Z}." for node, at in seen.items()
    ]
    lines = [
        f"Job {job.pk} ({_for_a_header(job.name)}) "
        + ("is unreachable." if job in cut_off else f"was given up there. State: {job.state}.")
        for job in jobs
    ]
    advice = _ADVICE_TO_ADMINS if reader.is_superuser else _ADVICE_TO_OWNERS
    link = site_url() + reverse("nodes" if reader.is_superuser else "jobs")
    paragraphs = [_listed(silences), _listed(lines), advice if unreachable else "", link]
    return _message(reader, news, paragraphs)


def _listed(lines: list[str]) -> str:
    more = len(lines) - MOST_LISTED
    return "\n".join(lines[:MOST_LISTED] + [f"And {more} more."] * (more > 0))


def _about_job(job: Job, news: str, details: str = "") -> EmailMessage:
    what = "Array" if job.array_id else "Job"
    path = f"{reverse('jobs')}?array={job.pk}" if job.array_id else reverse("job", args=[job.pk])
    paragraphs = [f"{what} {job.pk} ({job.name}) {news}.", details, site_url() + path]
    return _message(job.user, f"{what} {job.pk} ({_for_a_header(job.name)}) {news}", paragraphs)


def _message(reader: User, subject: str, paragraphs: list[str]) -> EmailMessage:
    host = urlsplit(settings.PUBLIC_URL).hostname
    return EmailMessage(
        subject=f"[GOGH] {subject}",
        body="\n\n".join(filter(None, paragraphs)) + "\n",
        from_email=settings.MAIL_FROM or f"gogh@{host}",
        to=[reader.email],
        # Django would ask the DNS for this machine's name, which can take long.
        headers={"Auto-Submitted": "auto-generated", "Message-ID": make_msgid(domain=host)},
    )


def _for_a_header(text: str) -> str:
    """One line, with nothing in it that a mail reader would decode."""
    line = "".join(each if each.isprintable() else " " for each in text[:LONGEST_NAME])
    return line.replace("=?", "= ?")
