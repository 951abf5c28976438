"""The tickets by which a job's owner and its node meet at the relay.

A ticket is a keyed hash, so the database holds no secret. It works once, and only for a short time.
"""

from collections.abc import Iterable
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from gogh_web.accounts.models import ApiToken
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Part, Tunnel

USER, NODE, BOTH = "user", "node", "both"
LIFETIME = timedelta(seconds=20)


def ask(part: Part, token: ApiToken) -> Tunnel:
    now = timezone.now()
    Tunnel.objects.filter(asked_at__lt=now - LIFETIME).delete()
    tunnel = Tunnel.objects.create(part=part, token=token, is_for_files=part.ended_at is not None)
    Node.objects.filter(pk=part.node_id).update(tunnel_asked_at=now)
    Node.notify([part.node_id])
    return tunnel


def pending() -> QuerySet[Tunnel]:
    """Those that are worth waiting for."""
    return Tunnel.objects.filter(
        Q(is_for_files=True) | Q(part__ended_at=None),
        asked_at__gte=timezone.now() - LIFETIME,
        token__revoked_at=None,
    )


def awaiting(node: Node) -> Iterable[Tunnel]:
    """Nearly every report gets this answer with no query."""
    if node.tunnel_asked_at is None or node.tunnel_asked_at < timezone.now() - LIFETIME:
        return ()
    asked = pending().filter(part__node=node).exclude(waiting_end__in=[NODE, BOTH])
    return asked.select_related("part__attempt__job__user")


def ticket(key: str, end: str) -> str:
    signature = salted_hmac("tunnel", f"{key}_{end}", algorithm="sha256").hexdigest()
    return f"{key}_{end}_{signature}"


def read_ticket(text: str) -> tuple[str, str] | None:
    """The tunnel's key and which end it is for, if the ticket is genuine."""
    key, _, end = text.rpartition("_")[0].partition("_")
    return (key, end) if constant_time_compare(text, ticket(key, end)) else None
