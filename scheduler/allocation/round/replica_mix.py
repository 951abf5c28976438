"""The small integer program that picks a service's replicas.

n[s, r]  replicas in slot s at power limit r        new[s]  those of slot s that do not run yet

minimise    Σ watts[s, r] · n[s, r] + the surcharge on new[s]
subject to  Σ low[s, r] · n[s, r] ≥ the required rate
            Σ n[s, r] ≤ the service's maximum,      Σ new[s] ≤ how many it may add
            Σ n[s, r] ≤ own[s] + new[s] over r,     new[s] ≤ free[s]
"""

from collections.abc import Sequence
from typing import NamedTuple

import pulp

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.common.solver import Solver, SolverError

# A new replica must be this much cheaper than one that runs, or the two would swap back and forth.
_SURCHARGE = 0.15


class Offer(NamedTuple):
    """`rungs` has the low end of the speed, and the watts, at each limit."""

    slot: Slot
    rungs: tuple[tuple[float, float], ...]
    own: int
    free: int


def cheapest_replicas(
    offers: Sequence[Offer], rate: float, most: int, most_new: int
) -> list[tuple[Slot, float]]:
    """Each replica's slot and sure speed. If none hold the rate, those that come nearest."""
    fastest = _fastest(offers, most, most_new)
    if sum(low for _, low in fastest) < rate:
        return fastest
    try:
        cheapest = _solve(offers, rate, most, most_new)
    except SolverError:
        return fastest
    return cheapest if sum(low for _, low in cheapest) >= rate else fastest


def _fastest(offers: Sequence[Offer], most: int, most_new: int) -> list[tuple[Slot, float]]:
    own, new = [], []
    for offer in offers:
        replica = offer.slot, max(low for low, _ in offer.rungs)
        own += [(replica[1] * (1 + _SURCHARGE), replica)] * offer.own
        new += [(replica[1], replica)] * offer.free
    new = sorted(new, key=lambda each: -each[0])[:most_new]
    return [replica for _, replica in sorted(own + new, key=lambda each: -each[0])[:most]]


def _solve(
    offers: Sequence[Offer], rate: float, most: int, most_new: int
) -> list[tuple[Slot, float]]:
    model = pulp.LpProblem("replicas", pulp.LpMinimize)
    counts, price, news = {}, {}, []
    for number, offer in enumerate(offers):
        new = model.add_variable(f"new{number}", 0, offer.free, pulp.LpInteger)
        price[new] = _SURCHARGE * min(watts for _, watts in offer.rungs)
        news.append(new)
        in_slot = []
        for index, (low, watts) in enumerate(offer.rungs):
            n = model.add_variable(f"n{number}_{index}", 0, most, pulp.LpInteger)
            counts[n], price[n] = (offer.slot, low), watts
            in_slot.append(n)
        model.addConstraint(pulp.lpSum(in_slot) <= offer.own + new)
    shares = {n: min(low / rate, 2.0) for n, (_, low) in counts.items()}
    model.addConstraint(pulp.LpAffineExpression(shares) >= 1)
    model.addConstraint(pulp.lpSum(list(counts)) <= most)
    model.addConstraint(pulp.lpSum(news) <= most_new)
    model.setObjective(pulp.LpAffineExpression(price))
    Solver(None).solve(model, gap=0.5)
    return [replica for n, replica in counts.items() for _ in range(round(n.value()))]
