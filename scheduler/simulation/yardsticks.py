"""The two host policies that only the simulator offers, to compare `tune` with.

`greedy` starts a job with its full demand on the first node that has it, passes over the jobs that
do not fit, and moves nothing. `opt` is Synergy's OPT: the best division of a node, by ILP.

n[a, l]  how many jobs of demand curve a get level l, in place of their least

maximise    Σ gain[a, l] · n[a, l]
subject to  Σ n[a, l] over l ≤ jobs[a]
            Σ (share[a, l] − least[a]) · n[a, l] ≤ what is spare,   in each resource
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pulp

from scheduler.allocation.common.solver import Solver, SolverError
from scheduler.allocation.model.plan import HostPolicy, Policy
from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import Share, total
from scheduler.hosts.tune import left_over, tune, worth


def as_simulated(policy: Policy) -> Policy:
    """The policy with the settings that a yardstick stands for."""
    if policy.hosts is HostPolicy.OPT:
        return replace(policy, hosts=HostPolicy.TUNE, divide_node=optimum)
    return replace(policy, moves=False) if policy.hosts is HostPolicy.GREEDY else policy


def optimum(node: Share, demands: Sequence[DemandCurve]) -> list[Share]:
    """Where the solver gives no answer, the division is TUNE's."""
    full = [each.full for each in demands]
    if total(full).fits(node):
        return full
    try:
        chosen = _solve(Counter(demands), left_over(node, (each.least for each in demands)))
    except SolverError:
        return tune(node, demands)
    return [chosen[each].pop() if chosen[each] else each.least for each in demands]


def _solve(jobs: Counter[DemandCurve], spare: Share) -> dict[DemandCurve, list[Share]]:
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
    chosen: dict[DemandCurve, list[Share]] = defaultdict(list)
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
