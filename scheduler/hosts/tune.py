"""Divides one node among its jobs, after Synergy's TUNE.

If the demands fit, every job has its own. If not, each is cut to the least that is as fast as its
proportional share, and what that frees goes wherever it buys the most speed.
"""

from collections.abc import Iterable, Sequence

from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import NOTHING, Share, total

# Reaching a speed floor counts for this many times what speed does otherwise.
_FLOOR_WEIGHT = 100.0


def left_over(node: Share, shares: Iterable[Share]) -> Share:
    return node.minus(total(shares)).at_least(NOTHING)


def worth(appetite: Appetite, speed: float) -> float:
    """In GPUs' worth of work at the proportional share."""
    ask = appetite.ask
    return ask.gpus * (speed + _FLOOR_WEIGHT * min(speed, ask.floor)) / appetite.base_speed


def tune(node: Share, appetites: Sequence[Appetite]) -> list[Share]:
    demands = [each.demand for each in appetites]
    if total(demands).fits(node):
        return demands
    given = [each.least for each in appetites]
    offers = {
        number: [(worth(each, speed), share) for share, speed in each.levels]
        for number, each in enumerate(appetites)
        if each.demand is not each.least
    }
    worths = {number: worth(appetites[number], appetites[number].base_speed) for number in offers}
    while True:
        spare, steps = left_over(node, given), []
        for number, own in offers.items():
            had, room = given[number], given[number].plus(spare)
            own[:] = [offer for offer in own if offer[0] > worths[number] and offer[1].fits(room)]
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
    node: Share, appetites: Sequence[Appetite], given: Sequence[Share], keep_cores_free: bool
) -> list[Share]:
    """With what nobody needs handed back, so that a job gives up only what a neighbour can use.

    That is its proportional share, what a plan hints at, cache for its data, and then all the
    bandwidth there is.
    """
    shares, spare = list(given), left_over(node, given)
    if keep_cores_free:
        spare = spare._replace(cpus=0)
    bases = enumerate(each.base for each in appetites)
    hints = enumerate(each.ask.hinted for each in appetites)
    caches = enumerate(Share(0, each.whole_set_gb) for each in appetites)
    for number, wanted in (*bases, *hints, *caches):
        if not wanted.fits(shares[number]):
            more = wanted.at_most(shares[number].plus(spare)).at_least(shares[number])
            spare, shares[number] = spare.minus(more.minus(shares[number])), more
    if spare.storage_mb_s <= 0:
        return shares
    rate = spare.storage_mb_s / sum(each.base.storage_mb_s for each in appetites)
    return [
        share.plus(Share(0, 0.0, rate * each.base.storage_mb_s))
        for share, each in zip(shares, appetites, strict=True)
    ]
