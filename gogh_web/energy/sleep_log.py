"""Keeps the times for which nodes slept, or would have, and what is modelled of their draw.

A sleeping node reports nothing. Its GPUs are off, so the ledger books them at 0 J, and has no gap.
"""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q, Sum, Value
from django.db.models.functions import Coalesce, Greatest, Least
from django.utils import timezone

from gogh_web.cluster import sleep
from gogh_web.cluster.idle_power import IdlePower
from gogh_web.cluster.models import Gpu, Node, PowerState, silent_after
from gogh_web.energy import ledger
from gogh_web.energy.figures import SleepEnergy
from gogh_web.energy.models import SleepSpan

ASLEEP, WAKING, IDLE = "asleep", "waking", "idle"
_DOWN = (PowerState.ASLEEP, PowerState.WAKING)


def book_sleeping_gpus() -> None:
    now = timezone.now()
    before = now - timedelta(seconds=ledger.LONGEST_BOOKING_INTERVAL_S)
    due = Gpu.objects.metered().filter(node__power_state__in=_DOWN, booked_at__lt=before)
    if not due.exists():
        return
    # A node's first report after its sleep holds this lock while it books the same GPUs.
    nodes = Node.objects.filter(pk__in=due.values("node")).order_by("pk")
    with transaction.atomic():
        if locked := list(nodes.select_for_update(no_key=True).values_list("pk", flat=True)):
            ledger.book_off(list(due.filter(node__in=locked)), now)


def follow(host_idle_w: float, asleep_w: float, would_sleep_after_s: float | None) -> None:
    """Ends the spans that are over, and begins the new ones."""
    now, states = timezone.now(), Q(power_state__in=_DOWN)
    if would_sleep_after_s is not None:
        is_idle = Q(idle_since__lt=now - timedelta(seconds=would_sleep_after_s))
        states |= is_idle & Q(power_state=PowerState.AWAKE, last_seen_at__gt=now - silent_after())
    nodes = Node.objects.filter(states).exclude(token_digest="")
    present = {(pk, state or IDLE) for pk, state in nodes.values_list("pk", "power_state")}
    going_on = SleepSpan.objects.filter(end_s=None)
    known = set(going_on.values_list("node", "kind"))
    for span in going_on.filter(node__in=[pk for pk, _ in known - present]).select_related("node"):
        span.end_s = _end_s(span, now)
        span.save(update_fields=["end_s"])
    if not (begun := [pk for pk, _ in present - known]):
        return
    idle = IdlePower(Gpu.objects.in_service().only("gpu_type", "idle_power_w").order_by())
    for node in nodes.filter(pk__in=begun).prefetch_related("gpus"):
        kind = node.power_state or IDLE
        idle_w = sleep.idle_w(node, node.gpus.all(), idle, host_idle_w)
        draw_w = idle_w if kind == WAKING else min(asleep_w, idle_w)
        start_s = (now if kind == IDLE else node.power_since).timestamp()
        figures = {"kind": kind, "start_s": start_s, "draw_w": draw_w, "saved_w": idle_w - draw_w}
        SleepSpan.objects.get_or_create(node=node, end_s=None, defaults=figures)


def _end_s(span: SleepSpan, now: datetime) -> float:
    """The server may have been down meanwhile, so the node's own times go first."""
    if span.kind == IDLE:
        return max(span.start_s, (span.node.last_seen_at or now).timestamp())
    changed_s = span.node.power_since.timestamp()
    return changed_s if changed_s > span.start_s else now.timestamp()


def over(since: datetime, until: datetime) -> SleepEnergy:
    since_s, until_s = since.timestamp(), min(until, timezone.now()).timestamp()
    spans = SleepSpan.objects.filter(Q(end_s=None) | Q(end_s__gt=since_s), start_s__lt=until_s)
    end_s = Least(Coalesce("end_s", Value(until_s)), Value(until_s))
    length_s = end_s - Greatest("start_s", Value(since_s))
    sums = spans.values_list("kind").annotate(
        s=Sum(length_s), drawn_j=Sum(length_s * F("draw_w")), saved_j=Sum(length_s * F("saved_w"))
    )
    found = {kind: figures for kind, *figures in sums}
    asleep, waking, idle = (found.get(kind, [0.0] * 3) for kind in (ASLEEP, WAKING, IDLE))
    return SleepEnergy(
        asleep_node_s=asleep[0],
        waking_node_s=waking[0],
        modelled_j=asleep[1] + waking[1],
        saved_j=asleep[2],
        could_sleep_node_s=idle[0],
        could_save_j=idle[2],
    )
