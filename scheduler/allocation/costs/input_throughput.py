"""What a job asks of the host in a slot, and how fast its share is sure to feed it there."""

import math

from scheduler.allocation.common.hardware import Hardware, Slot
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.estimates import Estimate
from scheduler.hosts.demand import Ask, base_share
from scheduler.hosts.shares import NOTHING, Share


def ask_of(needs: Needs, slot: Slot, node: Share, fair: Share, top: Estimate | None) -> Ask:
    """`top` is what its GPUs could do at their default limit."""
    speed = top.high / slot.nodes if top and _is_comparable(needs, top) else None
    fixed = needs.cpus, needs.memory_gb, needs.held_memory_gb
    hinted = _hinted_share(needs, slot.gpus_per_node)
    return Ask(node, fair, slot.gpus_per_node, needs.profile, speed, *fixed, hinted=hinted)


def _hinted_share(needs: Needs, gpus: int) -> Share:
    """It counts until the workload has been profiled, and not for what the user fixed."""
    if needs.hint is None or (needs.profile and needs.profile.by_cores):
        return NOTHING
    cpus = 0 if needs.cpus else round(gpus * (needs.hint.cpus_per_gpu or 0))
    return Share(cpus, 0.0 if needs.memory_gb else gpus * (needs.hint.memory_gb_per_gpu or 0.0))


def sure_feed(
    needs: Needs, slot: Slot, top: Estimate, hardware: Hardware, has_partner: bool = False
) -> float:
    """At the proportional share of the card's leanest nodes. Infinite if that is enough."""
    if needs.profile is None or not _is_comparable(needs, top):
        return math.inf
    share = base_share(_leanest_ask(needs, slot, hardware, has_partner))
    feed = slot.nodes * needs.profile.feed(share, slot.gpus_per_node)
    return feed if feed < top.high else math.inf


def is_oversize(needs: Needs, slot: Slot, hardware: Hardware, has_partner: bool = False) -> bool:
    """Whether what it holds, or what its user fixed, may be more than its share of a node."""
    usual_gb = slot.gpus_per_node * (needs.profile.held_gb or 0.0) if needs.profile else 0.0
    if not (needs.cpus or needs.memory_gb):
        fair_gb = hardware.leanest_share(slot.card, slot.gpus_per_node).memory_gb
        if max(usual_gb, needs.held_memory_gb) <= fair_gb / 2:
            return False
    ask = _leanest_ask(needs, slot, hardware, has_partner)
    return not base_share(ask).fits(ask.fair)


def _leanest_ask(needs: Needs, slot: Slot, hardware: Hardware, has_partner: bool) -> Ask:
    fair = hardware.leanest_share(slot.card, slot.gpus_per_node)
    node = hardware.largest_host(slot.card)
    return ask_of(needs, slot, node, fair.halved() if has_partner else fair, None)


def _is_comparable(needs: Needs, top: Estimate) -> bool:
    """A guess from other workloads may be in another unit than the profile."""
    profile = needs.profile
    return bool(profile and top.throughput > 0 and has_speed(top) and top.unit == profile.unit)
