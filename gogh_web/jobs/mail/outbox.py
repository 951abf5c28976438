"""Keeps the mail about jobs and lost nodes, and sends it when it falls due.

A job's rows are made with it, and its state says when one is due. So no way of ending can miss its
mail, and an array has one however its last tasks race. A crash just after sending repeats that
mail.
"""

import logging
import smtplib
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.infra import mail_server
from gogh_web.jobs.mail import messages
from gogh_web.jobs.models import Job, Mail
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease

PATIENCE_S = 15
MOST_PER_RUN = 100
FIRST_PAUSE_S = 30
LONGEST_PAUSE_S = 3600
MOST_TRIES = 30  # about a day

logger = logging.getLogger(__name__)


def add(job: Job) -> None:
    """For a new job, or the first task of a new array."""
    for about_start in {occasion == "start" for occasion in job.mail_on}:
        Mail.objects.create(job=job, about_start=about_start)


def add_idle_warning(job: Job) -> None:
    """It is sent unasked, since whoever forgot a session is not looking at it."""
    Mail.objects.create(job=job, about_idleness=True)
    dispatch.request(registry.MAIL)


def add_outage(owner_ids: Collection[int], lost_at: datetime) -> None:
    """For these owners and the admins. It waits for the nodes that fell silent with this one."""
    if not settings.SMTP_URL:
        return
    wait = timedelta(seconds=settings.REPORT_INTERVAL_S + registry.WATCH_NODES.period_s)
    people = User.objects.filter(Q(pk__in=owner_ids) | Q(is_superuser=True)).exclude(email="")
    mails = [Mail(recipient=one, outage_at=lost_at, not_before=lost_at + wait) for one in people]
    Mail.objects.bulk_create(mails, ignore_conflicts=True)


def warnings(job: Job) -> list[str]:
    """Why the mail that a job asks for could not be sent as things are."""
    if job.mail_on and not settings.SMTP_URL:
        return ["No mail will be sent: this site has no mail server (GOGH_SMTP_URL)."]
    if job.mail_on and not job.user.email:
        return [f"No mail will be sent until {job.user} gives an address on the account page."]
    return []


def send_due(lease: Lease) -> None:
    due = list(_due().select_related("job__user", "recipient")[:MOST_PER_RUN])
    for mail in due:
        lease.renew()
        reader = mail.job.user if mail.job else mail.recipient
        can_be_sent = reader and reader.is_active and reader.email and settings.SMTP_URL
        email = messages.compose(mail) if can_be_sent else None
        if email is None:
            mail.delete()
        elif not _send(mail, email):
            return
    if len(due) == MOST_PER_RUN:
        dispatch.request(registry.MAIL)


def _due() -> QuerySet[Mail]:
    tasks = Job.objects.filter(array=OuterRef("job"))
    ended = Q(job__ended_at__isnull=False) & ~Exists(tasks.live())
    started = Q(job__started_at__isnull=False) | Exists(tasks.filter(started_at__isnull=False))
    happened = ended | Q(started, about_start=True) | Q(job=None) | Q(about_idleness=True)
    due = Mail.objects.filter(happened, not_before__lte=timezone.now())
    return due.order_by("failed_tries", "job", "-about_start")


def _send(mail: Mail, email: EmailMessage) -> bool:
    """Whether the next mail is worth trying now."""
    server = EmailBackend(**mail_server.options(settings.SMTP_URL), timeout=PATIENCE_S)
    try:
        server.open()
        server.send_messages([email])
    except (OSError, ValueError) as error:  # smtplib's errors are OSErrors
        logger.warning("could not send the mail about %s: %r", mail.job or "an outage", error)
        is_hopeless = _is_hopeless(error)
        _note_failure(mail, is_hopeless)
        return is_hopeless
    finally:
        with suppress(OSError):
            server.close()
    mail.delete()
    return True


def _is_hopeless(error: Exception) -> bool:
    """The address is bad. Any other fault is the site's, and may be mended."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    return not isinstance(error, OSError)


@transaction.atomic
def _note_failure(mail: Mail, is_hopeless: bool) -> None:
    pause_s = min(LONGEST_PAUSE_S, FIRST_PAUSE_S * 2**mail.failed_tries)
    mail.failed_tries += 1
    mail.not_before = timezone.now() + timedelta(seconds=pause_s)
    if not is_hopeless and mail.failed_tries < MOST_TRIES:
        mail.save()
        return
    cause = "the address was refused" if is_hopeless else "the mail server would not take it"
    message = f"The mail about its {'start' if mail.about_start else 'end'} was given up: {cause}."
    if mail.job and not mail.about_idleness:
        mail.job.add_event(message)
    mail.delete()
