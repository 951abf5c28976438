"""Takes each node from one power state to the next.

    awake -> suspending -> asleep -> waking -> awake
                 |                     |
                 +-> awake             +-> failed -> awake

A round begins a change, and the node's reports, or their absence, end it. Each step is a
conditional update that rests on the database alone, so any worker can go on where one was killed.
Only time in which the server was listening counts against a node.
"""

import logging
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, QuerySet
from django.utils import timezone

from gogh_common.quantities import duration
from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.agent_api.power import commands
from gogh_web.allocation import policy
from gogh_web.cluster import sleep
from gogh_web.cluster.models import Node, PowerState, Site, silent_after
from gogh_web.energy import sleep_log
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease

# A wake-up that comes while the machine is still shutting down is lost, so it is repeated.
SOONEST_REPEAT = timedelta(seconds=30)
LATEST_REPEAT = timedelta(minutes=10)
# A node is late once it has taken twice as long as last time, and this much longer.
_LEAST_LATENESS_S = 120.0

logger = logging.getLogger(__name__)


def keep_up(lease: Lease) -> None:
    chosen, site = policy.current(), Site.get()
    for failure in commands.failures():
        _note_failure(failure)
    dormant = Node.objects.in_service().exclude(power_state=PowerState.AWAKE)
    for node in dormant.order_by(F("power_command_at").asc(nulls_first=True)):
        if node.power_state == PowerState.SUSPENDING:
            _follow_suspending(node, site, chosen)
        elif node.power_state != PowerState.ASLEEP:
            _follow_waking(node, site)
        elif not node.drained and (node.keeps_awake or not chosen.may_sleep):
            sleep.wake([node.pk])
    sleep_log.book_sleeping_gpus()
    sleep_log.follow(chosen.host_idle_w, chosen.asleep_w, _would_sleep_after_s(chosen))


def note_report(node: Node, now: datetime) -> bool:
    """Returns whether the node is back from a sleep. The caller has locked it, and saves it."""
    if node.power_state in (PowerState.AWAKE, PowerState.SUSPENDING):
        return False
    was, took_s = node.power_state, (now - node.power_since).total_seconds()
    if was != PowerState.ASLEEP and took_s < settings.POWER_TIMEOUT_S:
        node.wake_s, node.power_problem = took_s, ""
    node.power_state, node.power_since, node.idle_since = PowerState.AWAKE, now, None
    dispatch.request(registry.POWER, registry.ALLOCATE)
    return was != PowerState.FAILED


def _follow_suspending(node: Node, site: Site, chosen: policy.SitePolicy) -> None:
    now = timezone.now()
    if node.power_command_at is None:
        is_idle = node.idle_since and not sleep.kept_awake_by(node, list(node.gpus.all()))
        if not (is_idle and chosen.may_sleep and node.is_reporting(now)):
            sleep.wake([node.pk])
        else:
            _run(settings.SLEEP_COMMAND, node, idle_since=node.idle_since, drained="")
        return
    heard_until = site.listened_since(silent_after().total_seconds())
    if (
        heard_until
        and (since := max(node.power_command_at, node.last_seen_at or now)) < heard_until
    ):
        _change(node, power_state=PowerState.ASLEEP, power_since=since, power_problem="")
        return
    # A command may fail and still work, as when the node drops its connection.
    patience_s = settings.POWER_TIMEOUT_S
    if node.power_problem:
        patience_s = min(patience_s, 2 * silent_after().total_seconds())
    if _has_waited(site, node.power_command_at, patience_s) and node.is_reporting(now):
        was_interrupted = bool(
            site.listening_since and site.listening_since > node.power_command_at
        )
        problem = node.power_problem or "it did not go to sleep" * (not was_interrupted)
        back = {"power_state": PowerState.AWAKE, "power_since": now, "idle_since": None}
        if _change(node, **back, power_problem=problem) and problem != node.power_problem:
            record(
                GOGH_ITSELF,
                "node.power",
                node.name,
                f"It did not go to sleep within {duration(patience_s)}",
            )


def _follow_waking(node: Node, site: Site) -> None:
    now, told_at = timezone.now(), node.power_command_at
    patience_s = settings.POWER_TIMEOUT_S
    if node.wake_s:
        patience_s = min(patience_s, node.wake_s + max(node.wake_s, _LEAST_LATENESS_S))
    is_waking = node.power_state == PowerState.WAKING
    if is_waking and told_at and _has_waited(site, node.power_since, patience_s):
        if _change(node, power_state=PowerState.FAILED, power_problem="it did not wake in time"):
            record(
                GOGH_ITSELF,
                "node.power",
                node.name,
                f"It did not wake within {duration(patience_s)}",
            )
    elif told_at is None:
        _run(settings.WAKE_COMMAND, node)
    elif is_waking or not node.drained:  # someone may be repairing it
        pause = min(max(told_at - node.power_since, SOONEST_REPEAT), LATEST_REPEAT)
        if now >= told_at + pause:
            _run(settings.WAKE_COMMAND, node)


def _has_waited(site: Site, since: datetime, patience_s: float) -> bool:
    cutoff = site.listened_since(patience_s)
    return cutoff is not None and since <= cutoff


def _run(command: list[str], node: Node, **conditions: Any) -> None:
    now, told_at = timezone.now(), node.power_command_at
    untold = _unchanged(node).filter(power_command_at=told_at, **conditions)
    if commands.may_start(node.pk) and untold.update(power_command_at=now):
        # The time in a long line of nodes does not count against this one.
        if told_at is None:
            _unchanged(node).update(power_since=now)
        commands.start(command, node.pk, node.name, now)


def _note_failure(failure: commands.Failure) -> None:
    """Only admins see the command's own words."""
    node = Node.objects.filter(pk=failure.node_id, power_command_at=failure.started_at).first()
    if node is None:
        return
    logger.warning("The power command for %s failed: %s", node, failure.detail)
    if node.power_state == PowerState.SUSPENDING:
        problem, state = "its sleep command failed", PowerState.SUSPENDING
    elif node.power_state == PowerState.WAKING:
        problem, state = "its wake command failed", PowerState.FAILED
    else:
        return
    if _change(node, power_state=state, power_problem=problem):
        record(GOGH_ITSELF, "node.power", node.name, f"{problem.capitalize()}: {failure.detail}")


def _change(node: Node, **fields: Any) -> bool:
    if changed := _unchanged(node).update(**fields):
        dispatch.request(registry.ALLOCATE)
    return bool(changed)


def _unchanged(node: Node) -> QuerySet[Node]:
    return Node.objects.filter(
        pk=node.pk, power_state=node.power_state, power_since=node.power_since
    )


def _would_sleep_after_s(chosen: policy.SitePolicy) -> float | None:
    """On a site whose nodes do not sleep. Waking would have cost a part of each idle time."""
    return None if chosen.may_sleep else chosen.sleep_after_s + sleep.USUAL_WAKE_S
