"""The credential by which a running job calls the API as its owner.

Nothing is stored: it is a keyed hash of an attempt and a node, and holds while that part runs.
"""

import re
from datetime import timedelta
from typing import NamedTuple

from django.db.models import F
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from gogh_web.accounts.models import User

PREFIX = "goghjob_"
# For a stop to reach the node. A node that ignores the stop must not keep the credential alive.
_STOP_MARGIN_S = 60.0


class JobCredential(NamedTuple):
    """`user` is the job's owner, without an admin's rights."""

    user: User
    job_id: int


def issue(attempt_key: str, node_id: int) -> str:
    subject = f"{attempt_key}_{node_id}"
    return f"{PREFIX}{subject}_{salted_hmac(PREFIX, subject, algorithm='sha256').hexdigest()}"


def find(secret: str) -> JobCredential | None:
    match = re.fullmatch(rf"{PREFIX}([0-9a-f]+)_([0-9]{{1,18}})_[0-9a-f]+", secret)
    if match is None or not constant_time_compare(secret, issue(match[1], int(match[2]))):
        return None
    owners = User.objects.filter(
        is_active=True,
        jobs__attempts__key=match[1],
        jobs__attempts__ended_at=None,
        jobs__attempts__parts__node=int(match[2]),
        jobs__attempts__parts__ended_at=None,
        jobs__attempts__parts__node__token_digest__gt="",
    )
    user = owners.annotate(
        job_id=F("jobs__pk"),
        stop_asked_at=F("jobs__attempts__stop_asked_at"),
        # A save that is under way may take twice its grace.
        stop_s=F("jobs__stop_grace_s") + 2 * F("jobs__checkpoint_grace_s"),
    ).first()
    if user is None:
        return None
    longest_stop = timedelta(seconds=user.stop_s + _STOP_MARGIN_S)
    if user.stop_asked_at and user.stop_asked_at + longest_stop < timezone.now():
        return None
    user.is_superuser = False
    return JobCredential(user, user.job_id)
