"""Says in plain words why a job has the share of its node that it has."""

from functools import lru_cache

from scheduler.allocation.common.wording import host_share
from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import Share

_NOTICEABLE = 1.005


@lru_cache(maxsize=10_000)
def of(demand: DemandCurve, share: Share, has_partner: bool) -> str:
    request, speed = demand.request, demand.speed(share)
    has = f"It has {host_share(share)}"
    is_short = demand.peak_speed > speed * _NOTICEABLE
    wish = f"It could use {host_share(demand.full)}, but the node's other jobs need the rest."
    if speed > demand.base_speed * _NOTICEABLE:
        gain = f"about {speed / demand.base_speed:.2f} times as fast as with its GPUs' share"
        return f"{has}, with which it should run {gain}." + f" {wish}" * is_short
    if is_short:
        return f"{has}, and is expected to wait for its input. {wish}"
    if not share.at_most(request.hinted).fits(demand.base):
        return f"{has}: its node can spare that, and the adopted plan expects it to help."
    if request.cpus or request.memory_gb:
        fixed = " and ".join(["cores"] * bool(request.cpus) + ["memory"] * bool(request.memory_gb))
        return f"{has}, with its {fixed} fixed as requested."
    if not demand.base._replace(storage_mb_s=0.0).fits(share):
        return f"{has}: its profile says that it needs no more, so other jobs can use the rest."
    if share.memory_gb > request.fair.memory_gb:
        is_used = share.memory_gb == demand.base.memory_gb
        use = "it uses that much" if is_used else "that caches its data"
        return f"{has}, which is more memory than its GPUs' share, since {use}."
    return f"{has}, " + (
        "half of its GPU's share." if has_partner else "in proportion to its GPUs."
    )
