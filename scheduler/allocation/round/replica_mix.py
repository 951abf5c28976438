"""The small integer program that picks a service's replicas.

n[s, r]  replicas in shape s at power limit r        new[s]  those of shape s that do not run yet

minimise    Σ watts[s, r] · n[s, r] + the surcharge on new[s]
subject to  Σ low[s, r] · n[s, r] ≥ the required rate
            Σ n[s, r] ≤ the service's maximum,      Σ new[s] ≤ how many it may add
            Σ n[s, r] ≤ own[s] + new[s] over r,     new[s] ≤ free[s]
"""

from collections.abc import Sequence
from typing import NamedTuple

import pulp

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.solver import Solver, SolverError

# A new replica must be this much cheaper than one that runs, or the two would swap back and forth.
_SURCHARGE = 0.15


class Offer(NamedTuple):
    """`points` has the low end of the speed, and the watts, at each limit."""

    shape: Shape
    points: tuple[tuple[float, float], ...]
    own: int
    free: int


def cheapest_replicas(
    offers: Sequence[Offer], rate: float, most: int, most_new: int
) -> list[tuple[Shape, float]]:
    """Each replica's shape and guaranteed speed. If no mix meets the rate, the nearest one."""
    fastest = _fastest(offers, most, most_new)
    if sum(low for _, low in fastest) < rate:
        return fastest
    try:
        cheapest = _solve(offers, rate, most, most_new)
    except SolverError:
        return fastest
    return cheapest if sum(low for _, low in cheapest) >= rate else fastest


def _fastest(offers: Sequence[Offer], most: int, most_new: int) -> list[tuple[Shape, float]]:
    own, new = [], []
    for offer in offers:
        replica = offer.shape, max(low for low, _ in offer.points)
        own += [(replica[1] * (1 + _SURCHARGE), replica)] * offer.own
        new += [(replica[1], replica)] * offer.free
    new = sorted(new, key=lambda each: -each[0])[:most_new]
    return [replica for _, replica in sorted(own + new, key=lambda each: -each[0])[:most]]


def _solve(
    offers: Sequence[Offer], rate: float, most: int, most_new: int
) -> list[tuple[Shape, float]]:
    model = pulp.LpProblem("replicas", pulp.LpMinimize)
    counts, price, news = {}, {}, []
    for number, offer in enumerate(offers):
        new = model.add_variable(f"new{number}", 0, offer.free, pulp.LpInteger)
        price[new] = _SURCHARGE * min(watts for _, watts in offer.points)
        news.append(new)
        in_shape = []
        for index, (low, watts) in enumerate(offer.points):
            n = model.add_variable(f"n{number}_{index}", 0, most, pulp.LpInteger)
            counts[n], price[n] = (offer.shape, low), watts
            in_shape.append(n)
        model.addConstraint(pulp.lpSum(in_shape) <= offer.own + new)
    shares = {n: min(low / rate, 2.0) for n, (_, low) in counts.items()}
    model.addConstraint(pulp.LpAffineExpression(shares) >= 1)
    model.addConstraint(pulp.lpSum(list(counts)) <= most)
    model.addConstraint(pulp.lpSum(news) <= most_new)
    model.setObjective(pulp.LpAffineExpression(price))
    Solver(None).solve(model, gap=0.5)
    return [replica for n, replica in counts.items() for _ in range(round(n.value()))]
