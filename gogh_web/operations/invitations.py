"""One-time tokens, which a node trades for its own."""

import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from django.db import transaction
from django.utils import timezone

from gogh_common.protocol import JoinReply
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.accounts.secrets import digest_of, new_secret
from gogh_web.cluster import replacement
from gogh_web.cluster.models import Node
from gogh_web.operations import node_admin
from gogh_web.operations.housekeeping import nodes as housekeeping
from scheduler.errors import InputError

DEFAULT_HOURS = 1
MOST_HOURS = 7 * 24

_ONLY_LOCAL = "Its address works on the server's machine only; GOGH_PUBLIC_URL sets another."


@dataclass(frozen=True)
class Invitation:
    """`command` is to be run on the node, as root. It holds `token`, which is shown this once."""

    node: str
    token: str
    expires_at: datetime
    command: str
    warning: str


@transaction.atomic
def issue(
    actor: User | None,
    name: str,
    site_url: str,
    hours: int = DEFAULT_HOURS,
    observe: bool = False,
    replace: bool = False,
) -> Invitation:
    """It replaces any earlier one. A node that exists keeps its token until this one is used."""
    if not 1 <= hours <= MOST_HOURS:
        raise InputError(f"an invitation lasts from 1 to {MOST_HOURS} hours")
    node = Node.objects.filter(name=name).first() if name.isprintable() else None
    node = node or node_admin.add(actor, name)
    node_admin.lock(node)
    node_admin.check_not_retired(node)
    if not replace:
        replacement.check_vacant(node, node_admin.HOW_TO_REPLACE)
    secret = new_secret("goghjoin")
    node.invitation_digest, node.invitation_replaces = digest_of(secret), replace
    node.invitation_expires_at = expires_at = timezone.now() + timedelta(hours=hours)
    node.save(update_fields=["invitation_digest", "invitation_expires_at", "invitation_replaces"])
    record(actor, "node.invite", name, f"for {hours} h" + ", to replace its machine" * replace)
    words = ["gogh-agent", "join", "--server", site_url, "--token", secret, "--install"]
    command = shlex.join(words + ["--observe"] * observe)
    is_local = urlsplit(site_url).hostname in ("127.0.0.1", "localhost", "::1")
    return Invitation(name, secret, expires_at, command, _ONLY_LOCAL if is_local else "")


@transaction.atomic
def withdraw(actor: User | None, node: Node) -> str:
    """A node that has a token keeps it. One that was only ever invited is deleted."""
    node_admin.lock(node)
    if not node.invitation_digest:
        raise InputError(f"{node} has no invitation")
    record(actor, "node.uninvite", node.name)
    if not node.token_digest and not housekeeping.why_kept(node):
        return " ".join(housekeeping.delete(actor, node))
    node.invitation_digest = ""
    node.save(update_fields=["invitation_digest"])
    return f"The invitation of {node} is withdrawn."


@transaction.atomic
def redeem(secret: str) -> JoinReply | None:
    """Of any number of callers with one token, one is admitted."""
    usable = Node.objects.filter(
        invitation_digest=digest_of(secret), invitation_expires_at__gt=timezone.now()
    )
    node = usable.select_for_update(no_key=True).first()
    if node is None or not usable.filter(pk=node.pk).update(invitation_digest=""):
        return None
    if not node.invitation_replaces:
        replacement.check_vacant(
            node, "Ask for an invitation under another name, or with --replace."
        )
    detail = "It had an earlier token." if node.token_digest else ""
    record(f"node {node}", "node.join", node.name, detail)
    return JoinReply(node.name, node.issue_token())
