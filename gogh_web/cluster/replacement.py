"""Lets another machine take a node's name, without cost to the jobs on the one that had it."""

from django.utils import timezone

from gogh_common.protocol import Report
from gogh_web.accounts.audit.trail import record
from gogh_web.cluster import sleep
from gogh_web.cluster.models import Node
from scheduler.errors import InputError

_STEM = 70  # of a name, which leaves room for the rest of a replaced node's


class NameInUseError(InputError):
    """A new token would cut off a machine that is at work."""


def check_vacant(node: Node, advice: str) -> None:
    jobs = len(node.running_job_ids())
    if node.status in ("online", "asleep", "waking") or (node.token_digest and jobs):
        host = f" on {node.hostname}" if node.hostname else ""
        has = f"{jobs or 'no'} job{'s' * (jobs != 1)}"
        raise NameInUseError(
            f"{node} is a live node{host}: it is {node.status}, with {has}. {advice}"
        )


def node_for(node: Node, report: Report) -> Node:
    """Whose report this is, given that it came with this locked node's own token.

    Another machine cannot say that the node's jobs are gone, so they keep a node of their own.
    """
    if report.state_id != node.state_id and _is_another_machine(node, report):
        was_known = bool(node.state_id)
        if node.running_job_ids():
            node = _hand_over_name(node)
        node.state_id = ""
        if was_known:
            sleep.distrust_commands(node)
    if node.has_new_token:
        node.has_new_token, node.former_token_digest = False, ""
        node.save(update_fields=["has_new_token", "former_token_digest"])
    return node


def _is_another_machine(node: Node, report: Report) -> bool:
    """An agent with new state speaks for the old one only if all else says that it may.

    Where the jobs' GPUs are in use, it may have been given another state directory by mistake.
    """
    if node.has_new_token:
        return True
    if node.is_reporting(timezone.now()):
        return False
    in_use = [gpu.uuid for gpu in report.gpus if gpu.foreign_processes]
    if node.parts.filter(ended_at=None, claims__gpu__uuid__in=in_use).exists():
        return True
    has_its_gpus = node.gpus.filter(uuid__in=[gpu.uuid for gpu in report.gpus]).exists()
    return report.hostname != node.hostname and not has_its_gpus


def _hand_over_name(old: Node) -> Node:
    kept = ("name", "token_digest", "drained", "keeps_awake", "allows_everyone", "first_admin_id")
    new = Node(**{name: getattr(old, name) for name in kept})
    old.name = f"{new.name[:_STEM]}-replaced-{old.pk}"
    old.token_digest, old.former_token_digest = old.former_token_digest, ""
    old.has_new_token, old.invitation_digest = False, ""
    old.drained = f"another machine is now {new}; retire this one when its jobs have ended"
    old.save()
    new.save()
    new.allowed_users.set(old.allowed_users.all())
    detail = f"The machine that had this name is now {old}, and keeps its jobs."
    record(f"node {new}", "node.replace", new.name, detail)
    return new
