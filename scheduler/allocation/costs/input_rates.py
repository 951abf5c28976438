"""What a job asks of a node, and the input rate that its guaranteed share gives it."""

import math

from scheduler.allocation.common.hardware import Hardware, Shape
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.estimates import Estimate
from scheduler.hosts.demand import HostRequest, base_share
from scheduler.hosts.shares import NOTHING, Share


def host_request(
    needs: Needs, shape: Shape, node: Share, fair: Share, top: Estimate | None
) -> HostRequest:
    """`top` is what its GPUs could do at their default limit."""
    speed = top.high / shape.nodes if top and _is_comparable(needs, top) else None
    fixed = needs.cpus, needs.memory_gb, needs.held_memory_gb
    hinted = _hinted_share(needs, shape.gpus_per_node)
    return HostRequest(node, fair, shape.gpus_per_node, needs.profile, speed, *fixed, hinted=hinted)


def _hinted_share(needs: Needs, gpus: int) -> Share:
    """It counts until the workload has been profiled, and not for what the user fixed."""
    if needs.hint is None or (needs.profile and needs.profile.by_cores):
        return NOTHING
    cpus = 0 if needs.cpus else round(gpus * (needs.hint.cpus_per_gpu or 0))
    return Share(cpus, 0.0 if needs.memory_gb else gpus * (needs.hint.memory_gb_per_gpu or 0.0))


def base_input_rate(
    needs: Needs, shape: Shape, top: Estimate, hardware: Hardware, has_partner: bool = False
) -> float:
    """At the proportional share of the class's smallest nodes. Infinite if that is enough."""
    if needs.profile is None or not _is_comparable(needs, top):
        return math.inf
    share = base_share(_leanest_request(needs, shape, hardware, has_partner))
    input_rate = shape.nodes * needs.profile.input_rate(share, shape.gpus_per_node)
    return input_rate if input_rate < top.high else math.inf


def is_oversize(needs: Needs, shape: Shape, hardware: Hardware, has_partner: bool = False) -> bool:
    """Whether what it holds, or what its user fixed, may be more than its share of a node."""
    usual_gb = shape.gpus_per_node * (needs.profile.held_gb or 0.0) if needs.profile else 0.0
    if not (needs.cpus or needs.memory_gb):
        fair_gb = hardware.leanest_share(shape.gpu_class, shape.gpus_per_node).memory_gb
        if max(usual_gb, needs.held_memory_gb) <= fair_gb / 2:
            return False
    request = _leanest_request(needs, shape, hardware, has_partner)
    return not base_share(request).fits(request.fair)


def _leanest_request(
    needs: Needs, shape: Shape, hardware: Hardware, has_partner: bool
) -> HostRequest:
    fair = hardware.leanest_share(shape.gpu_class, shape.gpus_per_node)
    node = hardware.largest_node(shape.gpu_class)
    return host_request(needs, shape, node, fair.halved() if has_partner else fair, None)


def _is_comparable(needs: Needs, top: Estimate) -> bool:
    """A guess from other workloads may be in another unit than the profile."""
    profile = needs.profile
    return bool(profile and top.throughput > 0 and has_speed(top) and top.unit == profile.unit)
