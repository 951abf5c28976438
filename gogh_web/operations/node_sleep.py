"""What admins do about a node's sleep. Each is audited, and returns a sentence for the admin."""

from django.conf import settings
from django.db import transaction

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.cluster import sleep
from gogh_web.cluster.models import Node, PowerState
from gogh_web.operations.node_admin import lock
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError


@transaction.atomic
def keep_awake(actor: User | None, node: Node, keep: bool) -> str:
    """Letting it sleep also forgets that it once failed to sleep or to wake."""
    lock(node)
    node.keeps_awake = keep
    if not (keep or node.power_state):
        node.power_problem = ""
    node.save(update_fields=["keeps_awake", "power_problem"])
    outcome = f"{node} now stays awake." if keep else f"{node} may now sleep when it is idle."
    record(actor, "node.keep_awake", node.name, outcome)
    dispatch.request(registry.POWER, registry.ALLOCATE)
    return outcome


@transaction.atomic
def wake(actor: User | None, node: Node) -> str:
    """Also a silent node with no job, such as one that slept when a backup was restored."""
    lock(node)
    if not settings.WAKE_COMMAND:
        raise InputError("the server has no command that wakes a node: set GOGH_WAKE_COMMAND")
    if not node.is_in_service or node.status == "online":
        raise InputError(f"{node} is {'only observed' if node.observes else node.status}")
    if node.running_job_ids():
        raise InputError(f"{node} is silent, and may still be running jobs")
    Node.objects.filter(pk=node.pk, power_state=PowerState.AWAKE).update(
        power_state=PowerState.FAILED
    )
    if node.power_state != PowerState.WAKING and not sleep.wake([node.pk]):
        raise InputError(f"{node} is still shutting down. Try again in a minute")
    record(actor, "node.wake", node.name)
    return f"{node} is waking. It sleeps again once it has been idle."
