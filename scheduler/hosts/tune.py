"""Divides one node among its jobs, after Synergy's TUNE.

If the demands fit, every job has its own. If not, each is cut to the least that is as fast as its
proportional share, and what that frees goes wherever it buys the most speed.
"""

from collections.abc import Callable, Iterable, Sequence

from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import NOTHING, Share, total

# Reaching a speed floor counts for this many times what speed does otherwise.
_FLOOR_WEIGHT = 100.0

Divider = Callable[[Share, Sequence[DemandCurve]], list[Share]]


def left_over(node: Share, shares: Iterable[Share]) -> Share:
    return node.minus(total(shares)).at_least(NOTHING)


def worth(demand: DemandCurve, speed: float) -> float:
    """In GPUs' worth of work at the proportional share."""
    request = demand.request
    return request.gpus * (speed + _FLOOR_WEIGHT * min(speed, request.floor)) / demand.base_speed


def tune(node: Share, demands: Sequence[DemandCurve]) -> list[Share]:
    full = [each.full for each in demands]
    if total(full).fits(node):
        return full
    given = [each.least for each in demands]
    offers = {
        number: [(worth(each, speed), share) for share, speed in each.levels]
        for number, each in enumerate(demands)
        if each.full is not each.least
    }
    worths = {number: worth(demands[number], demands[number].base_speed) for number in offers}
    while True:
        spare, steps = left_over(node, given), []
        for number, own in offers.items():
            had, available = given[number], given[number].plus(spare)
            own[:] = [each for each in own if each[0] > worths[number] and each[1].fits(available)]
            steps += [
                ((value - worths[number]) / _cost(share, had, spare), -number, value, share)
                for value, share in own
            ]
        if not steps:
            return given
        _, number, value, share = max(steps)
        given[-number], worths[-number] = share, value


def _cost(share: Share, had: Share, spare: Share) -> float:
    """The part of what is spare that a step takes, summed over the resources."""
    cost = 1e-9
    for resource in range(len(spare)):
        if share[resource] > had[resource] and spare[resource] > 0:
            cost += (share[resource] - had[resource]) / spare[resource]
    return cost


def topped_up(
    node: Share, demands: Sequence[DemandCurve], given: Sequence[Share], keep_cores_free: bool
) -> list[Share]:
    """With what nobody needs handed back, so that a job gives up only what a neighbour can use.

    That is its proportional share, what a plan hints at, cache for its data, and then all the
    bandwidth there is.
    """
    shares, spare = list(given), left_over(node, given)
    if keep_cores_free:
        spare = spare._replace(cpus=0)
    bases = enumerate(each.base for each in demands)
    hints = enumerate(each.request.hinted for each in demands)
    caches = enumerate(Share(0, each.whole_set_gb) for each in demands)
    for number, wanted in (*bases, *hints, *caches):
        if not wanted.fits(shares[number]):
            more = wanted.at_most(shares[number].plus(spare)).at_least(shares[number])
            spare, shares[number] = spare.minus(more.minus(shares[number])), more
    if spare.storage_mb_s <= 0:
        return shares
    rate = spare.storage_mb_s / sum(each.base.storage_mb_s for each in demands)
    return [
        share.plus(Share(0, 0.0, rate * each.base.storage_mb_s))
        for share, each in zip(shares, demands, strict=True)
    ]
