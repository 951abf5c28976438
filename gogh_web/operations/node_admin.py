"""What admins do to nodes, from a page, the API or the shell. Each is audited.

The `actor` is the admin, or None for `gogh-server`. A refusal is an InputError or Django's
ValidationError, and changes nothing.
"""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from gogh_web.accounts import names
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.enrolment import user_named
from gogh_web.accounts.models import User
from gogh_web.cluster import replacement
from gogh_web.cluster.models import LONGEST_REASON, Gpu, Node
from gogh_web.jobs import transitions
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError

DOWN = "declared down"
RESTING = "jobs with no GPU keep failing to launch on it"
HOW_TO_REPLACE = (
    "Choose another name. If you are replacing its machine or its token, say so: with --replace,"
    ' with "replace" in the API, or on the Nodes page.'
)


def node_named(name: str) -> Node:
    node = Node.objects.filter(name=name).first() if name.isprintable() else None
    if node is None:
        raise InputError(f"there is no node named {name!r}")
    return node


def gpu_of(node: Node, index: int) -> Gpu:
    gpus = {gpu.index: gpu for gpu in node.gpus.filter(present=True)}
    if index not in gpus:
        has = ", ".join(map(str, gpus)) or "none"
        raise InputError(f"{node} has no GPU {index}; it has {has}")
    return gpus[index]


def check_not_retired(node: Node) -> None:
    if node.retired_at:
        raise InputError(f"the node {node} is retired. Restore it, or rename it to free the name")


def is_resting(node: Node) -> bool:
    return node.resting_until is not None and timezone.now() < node.resting_until


def trouble_of(node: Node) -> str:
    """What keeps jobs with no GPU off it, or empty. Each GPU gives its own reason."""
    return node.problem or RESTING * is_resting(node)


@transaction.atomic
def add(actor: User | None, name: str) -> Node:
    node = Node(name=name)
    if name.isprintable() and (namesake := Node.objects.filter(name=name).first()):
        check_not_retired(namesake)
        raise InputError(
            f"a node named {name} already exists. Choose another name. To replace its machine or"
            f" its token, use `gogh-server node token {name} --replace`"
        )
    names.check_new(node, name)
    node.save()
    record(actor, "node.add", name)
    return node


@transaction.atomic
def issue_token(actor: User | None, node: Node, replace: bool = False) -> str:
    lock(node)
    check_not_retired(node)
    if not replace:
        replacement.check_vacant(node, HOW_TO_REPLACE)
    record(actor, "node.token", node.name, "to replace the earlier one" * replace)
    return node.issue_token()


@transaction.atomic
def revoke(actor: User | None, node: Node) -> None:
    node.revoke_token()
    record(actor, "node.revoke", node.name)


@transaction.atomic
def drain(actor: User | None, node: Node, reason: str, index: int | None = None) -> None:
    """Nothing new starts on the node, or on its GPU of this index. What runs there goes on."""
    reason = _plain(reason)
    lock(node)
    target = node if index is None else gpu_of(node, index)
    target.drained = reason
    target.save(update_fields=["drained"])
    record(actor, "node.drain", str(target), reason)
    dispatch.request(registry.ALLOCATE)


@transaction.atomic
def declare_down(actor: User | None, node: Node, reason: str = "") -> list[int]:
    """Vouch that nothing runs on a silent node, and drain it. Returns the ids of its jobs."""
    reason = _plain(reason or DOWN)
    lock(node)
    if node.status == "online":
        raise InputError(
            f"{node} is reporting, so it is not down. Drain it, or wait until it shows as silent"
        )
    node.drained = reason
    node.save(update_fields=["drained"])
    detail = f"an admin declared {node} down" + f" ({reason})" * (reason != DOWN)
    job_ids = transitions.note_down(node, detail)
    listed = ", ".join(map(str, job_ids)) or "none"
    record(actor, "node.down", node.name, f"{reason}. Its jobs: {listed}")
    dispatch.request(registry.ALLOCATE)
    return job_ids


@transaction.atomic
def resume(actor: User | None, node: Node, index: int | None = None) -> None:
    """End a drain, and any rest. A GPU's own drain outlasts its node's."""
    lock(node)
    target = node if index is None else gpu_of(node, index)
    gpus = node.gpus.all() if index is None else node.gpus.filter(pk=target.pk)
    undone = {target.drained, *(gpu.rest_reason for gpu in gpus if gpu.is_resting)} - {""}
    if index is None and is_resting(node):
        undone.add(RESTING)
        Node.objects.filter(pk=node.pk).update(resting_until=None)
        node.resting_until = None
    if undone:
        target.drained = ""
        target.save(update_fields=["drained"])
        gpus.update(resting_until=None)
        record(actor, "node.resume", str(target), f"It was out: {'; '.join(sorted(undone))}")
        dispatch.request(registry.ALLOCATE)


@transaction.atomic
def ignore_foreign_use(actor: User | None, node: Node, index: int | None, ignore: bool) -> str:
    """Let jobs start on the node's GPUs, or on one, whatever else uses them. Returns what holds."""
    lock(node)
    target = node if index is None else gpu_of(node, index)
    gpus = node.gpus.all() if index is None else node.gpus.filter(pk=target.pk)
    if not gpus.update(ignores_foreign_use=ignore):
        raise InputError(f"{node} has reported no GPUs yet")
    outcome = f"Jobs now wait while other programs really use {target}."
    if ignore:
        outcome = f"Jobs now start on {target} whatever else uses it, in the memory that is left."
    record(actor, "node.foreign", str(target), outcome)
    dispatch.request(registry.ALLOCATE)
    return outcome


@transaction.atomic
def allow(actor: User | None, node: Node, usernames: Sequence[str], everyone: bool) -> None:
    """Let these users' jobs run as the node's agent, if it is not root."""
    users = _chosen(usernames, everyone)
    lock(node)
    if everyone:
        node.allows_everyone = True
        node.save(update_fields=["allows_everyone"])
    node.allowed_users.add(*users)
    record(actor, "node.allow", node.name, ", ".join(usernames) or "everyone")
    dispatch.request(registry.ALLOCATE)


@transaction.atomic
def disallow(actor: User | None, node: Node, usernames: Sequence[str], everyone: bool) -> None:
    """Undo `allow`. Without `everyone`, the users who were allowed by name remain."""
    users = _chosen(usernames, everyone)
    lock(node)
    if everyone:
        node.allows_everyone = False
        node.save(update_fields=["allows_everyone"])
    elif node.allows_everyone:
        raise InputError(f"{node} allows everyone: disallow that, then allow users by name")
    node.allowed_users.remove(*users)
    record(actor, "node.disallow", node.name, ", ".join(usernames) or "everyone")
    dispatch.request(registry.ALLOCATE)


def _plain(reason: str) -> str:
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= LONGEST_REASON or not reason.isprintable():
        raise InputError(f"a drain needs a reason: plain text of up to {LONGEST_REASON} characters")
    return reason


def _chosen(usernames: Sequence[str], everyone: bool) -> list[User]:
    if bool(usernames) == everyone:
        raise InputError("give either users' names or everyone")
    return [user_named(name) for name in usernames]


def lock(node: Node) -> None:
    """A report holds this lock while it rewrites its GPUs' rows."""
    node.refresh_from_db(from_queryset=Node.objects.select_for_update(no_key=True))
