"""Renames, retires, restores and deletes nodes."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gogh_common import hostlist
from gogh_web.accounts import names
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.cluster import sleep
from gogh_web.cluster.models import Node
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from gogh_web.operations import node_admin, partition_admin
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError


def rename(actor: User | None, node: Node, name: str) -> list[str]:
    """Partitions, features and live jobs hold nodes' names, and so get the new one."""
    with partition_admin.changing() as notes:
        node_admin.lock(node)
        if (old := node.name) == name:
            return ["Nothing changed."]
        if node.power_state:
            raise InputError(f"the command that wakes {node} knows it by this name. Wake it first")
        names.check_new(node, name)
        node.name = name
        node.save(update_fields=["name"])
        if node.is_in_service:
            sleep.distrust_commands(node)
        for kind in (Partition, Feature):
            for node_set in kind.objects.all():
                if renamed := _renamed(node_set.nodes, old, name):
                    kind.objects.filter(pk=node_set.pk).update(nodes=sorted(renamed))
        _rename_in_jobs(old, name)
        record(actor, "node.rename", f"{old} → {name}")
        notes.append(f"The node {old} is now {name}.")
    return notes


def retire(actor: User | None, node: Node) -> list[str]:
    with partition_admin.changing() as notes:
        node_admin.lock(node)
        if node.retired_at:
            return [f"{node} is retired already."]
        live = node.parts.filter(ended_at=None, attempt__ended_at=None)
        if job_ids := set(live.values_list("attempt__job", flat=True)):
            raise InputError(
                f"these jobs are on {node}: {partition_admin.listed(job_ids)}. Drain it and wait"
                " for them, or declare it down if its machine is gone"
            )
        token_digest = node.token_digest
        node.revoke_token()
        node.retired_at, node.retired_token_digest = timezone.now(), token_digest
        node.save(update_fields=["retired_at", "retired_token_digest"])
        record(actor, "node.retire", node.name)
        notes.append(f"{node} is retired. Its past jobs and energy stay in the reports.")
    return notes


@transaction.atomic
def restore(actor: User | None, node: Node) -> list[str]:
    node_admin.lock(node)
    if not node.retired_at:
        return [f"{node} is not retired."]
    node.token_digest, node.retired_token_digest = node.retired_token_digest, ""
    node.retired_at = None
    # Or it would be reported as lost before its agent has had time to try again.
    node.lost_at = node.last_seen_at and timezone.now()
    node.save(update_fields=["token_digest", "retired_token_digest", "retired_at", "lost_at"])
    record(actor, "node.restore", node.name)
    dispatch.request(registry.ALLOCATE)
    if not node.token_digest:
        return [f"{node} is restored. It has no token, so invite it."]
    return [f"{node} is restored, and takes jobs once its agent reports."]


def why_kept(node: Node) -> str:
    if node.last_seen_at is None:
        return ""
    return (
        f"{node} has reported, and its history is kept. Retire it, and rename it to free the name"
    )


@transaction.atomic
def delete(actor: User | None, node: Node) -> list[str]:
    node_admin.lock(node)
    if reason := why_kept(node):
        raise InputError(reason)
    record(actor, "node.delete", node.name)
    Node.objects.filter(pk=node.pk).delete()
    return [f"The node {node} is deleted. Its token or invitation no longer works."]


def _renamed(listed: Sequence[str], old: str, new: str) -> list[str]:
    """Empty if the list does not have the old name, which it may spell in any case."""
    if old.lower() not in map(str.lower, listed):
        return []
    return list(dict.fromkeys(new if each.lower() == old.lower() else each for each in listed))


def _rename_in_jobs(old: str, new: str) -> None:
    naming = Job.objects.live().filter(~Q(nodelist="") | ~Q(exclude="")).order_by()
    transitions.lock_jobs(list(naming.values_list("pk", flat=True)))
    for field in ("nodelist", "exclude"):
        for text in set(naming.values_list(field, flat=True)) - {""}:
            if renamed := _renamed(hostlist.expand(text), old, new):
                job_ids = list(naming.filter(**{field: text}).values_list("pk", flat=True))
                change = {field: hostlist.compress(renamed)}
                transitions.amend(job_ids, f"The node {old} was renamed to {new}.", **change)
