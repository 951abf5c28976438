"""Synergy's OPT: the best division of one host, or of a pool of them, by ILP.

n[a, l]  how many jobs of appetite a get level l, in place of their least

maximise    Σ gain[a, l] · n[a, l]
subject to  Σ n[a, l] over l ≤ jobs[a]
            Σ (share[a, l] − least[a]) · n[a, l] ≤ what is spare,   in each resource
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pulp

from scheduler.allocation.common.solver import Solver, SolverError
from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import Share, total
from scheduler.hosts.tune import left_over, tune, worth


def optimum(node: Share, appetites: Sequence[Appetite]) -> list[Share]:
    """Where the solver gives no answer, the division is TUNE's."""
    demands = [each.demand for each in appetites]
    if total(demands).fits(node):
        return demands
    try:
        chosen = _solve(Counter(appetites), left_over(node, (each.least for each in appetites)))
    except SolverError:
        return tune(node, appetites)
    return [chosen[each].pop() if chosen[each] else each.least for each in appetites]


def _solve(jobs: Counter[Appetite], spare: Share) -> dict[Appetite, list[Share]]:
    model = pulp.LpProblem("shares", pulp.LpMaximize)
    counts, gains = {}, {}
    for number, (each, count) in enumerate(jobs.items()):
        own = []
        for index, (share, speed) in enumerate(each.levels):
            n = model.add_variable(f"n{number}_{index}", 0, count, pulp.LpInteger)
            counts[n], gains[n] = (each, share), worth(each, speed) - worth(each, each.base_speed)
            own.append(n)
        if own:
            model.addConstraint(pulp.lpSum(own) <= count)
    chosen: dict[Appetite, list[Share]] = defaultdict(list)
    if not counts:
        return chosen
    for resource, bound in enumerate(spare):
        added = {n: share[resource] - each.least[resource] for n, (each, share) in counts.items()}
        model.addConstraint(pulp.LpAffineExpression(added) <= bound)
    model.setObjective(pulp.LpAffineExpression(gains))
    Solver(None).solve(model, gap=1e-6)
    for n, (each, share) in counts.items():
        chosen[each] += [share] * round(n.value())
    return chosen
