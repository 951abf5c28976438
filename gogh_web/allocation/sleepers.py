"""Tells a round which nodes may sleep, and stores what it decides of them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.utils import timezone

from gogh_web.allocation.policy import SitePolicy
from gogh_web.cluster import sleep
from gogh_web.cluster.idle_power import IdlePower
from gogh_web.cluster.models import Gpu, Node, PowerState
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model import snapshot as core
from scheduler.allocation.model.plan import Plan


def read(
    nodes: Iterable[Node], gpus: Iterable[Gpu], idle: IdlePower, chosen: SitePolicy, now: datetime
) -> dict[str, core.Sleeper]:
    may_sleep = chosen.may_sleep
    nodes = [node for node in nodes if node.power_state or (may_sleep and not node.keeps_awake)]
    gpus_of = defaultdict(list)
    for gpu in gpus if nodes else ():
        gpus_of[gpu.node_id].append(gpu)
    return {node.name: _sleeper(node, gpus_of[node.pk], idle, chosen, now) for node in nodes}


def _sleeper(
    node: Node, gpus: list[Gpu], idle: IdlePower, chosen: SitePolicy, now: datetime
) -> core.Sleeper:
    saves_w = max(0.0, sleep.idle_w(node, gpus, idle, chosen.host_idle_w) - chosen.asleep_w)
    wake_s = node.wake_s or sleep.USUAL_WAKE_S
    if node.power_state == PowerState.WAKING:
        # One that is late is taken to need as long again as it is late by.
        left_s = wake_s - (now - node.power_since).total_seconds()
        return core.Sleeper(core.PowerState.WAKING, saves_w, abs(left_s))
    if node.power_state:
        return core.Sleeper(core.PowerState.ASLEEP, saves_w, wake_s)
    idle_since_s = None
    if node.idle_since and node.is_reporting(now) and not sleep.kept_awake_by(node, gpus):
        idle_since_s = max(node.idle_since, node.tunnel_asked_at or node.idle_since).timestamp()
    return core.Sleeper(core.PowerState.AWAKE, saves_w, 0.0, idle_since_s)


def carry_out(plan: Plan, chosen: SitePolicy) -> None:
    """This only changes their states. The task `power` then runs the admin's commands."""
    now = timezone.now()
    if plan.wakes:
        sleep.wake(list(Node.objects.filter(name__in=plan.wakes).values_list("pk", flat=True)))
    cutoff = now - timedelta(seconds=chosen.sleep_after_s)
    idle = Node.objects.filter(power_state=PowerState.AWAKE, idle_since__lte=cutoff)
    if idle.filter(name__in=plan.sleeps).update(
        power_state=PowerState.SUSPENDING, power_since=now, power_command_at=None
    ):
        dispatch.request(registry.POWER)
