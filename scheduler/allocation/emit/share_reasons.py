"""Says in plain words why a job has the share of its node that it has."""

from functools import lru_cache

from scheduler.allocation.common.wording import host_share
from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import Share

_NOTICEABLE = 1.005


@lru_cache(maxsize=10_000)
def of(appetite: Appetite, share: Share, has_partner: bool) -> str:
    ask, speed = appetite.ask, appetite.speed(share)
    has = f"It has {host_share(share)}"
    is_short = appetite.peak_speed > speed * _NOTICEABLE
    wish = f"It could use {host_share(appetite.demand)}, but its neighbours need the rest."
    if speed > appetite.base_speed * _NOTICEABLE:
        gain = f"about {speed / appetite.base_speed:.2f} times as fast as its GPUs' share would"
        return f"{has}, which should feed it {gain}." + f" {wish}" * is_short
    if is_short:
        return f"{has}, and its input is expected to hold it back. {wish}"
    if not share.at_most(ask.hinted).fits(appetite.base):
        return f"{has}: its node can spare that, and the adopted plan expects it to help."
    if ask.cpus or ask.memory_gb:
        fixed = " and ".join(["cores"] * bool(ask.cpus) + ["memory"] * bool(ask.memory_gb))
        return f"{has}, with its {fixed} fixed as requested."
    if not appetite.base._replace(storage_mb_s=0.0).fits(share):
        return f"{has}: its profile says that it needs no more, and a neighbour can use the rest."
    if share.memory_gb > ask.fair.memory_gb:
        use = "it holds that much" if share.memory_gb == appetite.base.memory_gb else "cache helps"
        return f"{has}, which is more memory than its GPUs' share, since {use}."
    return f"{has}, " + (
        "half of its GPU's share." if has_partner else "in proportion to its GPUs."
    )
