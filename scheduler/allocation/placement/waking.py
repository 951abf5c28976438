"""Lets the solver choose GPUs on sleeping nodes, and makes the jobs that it puts there wait.

No job is bound to a node that is not awake. Each round chooses again, so a job takes a GPU that
comes free meanwhile, and loses nothing but time to a node that never wakes.
"""

from dataclasses import replace
from functools import cache

from scheduler.allocation.costs.wake_costs import WakeCosts
from scheduler.allocation.model.snapshot import PowerState
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.options import Option, Options


def with_wake_ups(priced: Options) -> Options:
    """Each option on free GPUs becomes one for each state of the nodes that have those."""
    if not priced.capacity.unready:
        return priced
    states_for, wake_costs = cache(priced.capacity.free.states_for), priced.context.wake_costs
    options = [
        _on_nodes_in(state, option, wake_costs)
        for option in priced.options
        for state in ([PowerState.AWAKE] if option.joins else states_for(option.curve.shape))
    ]
    # A job in haste pays more to wait than it or any other job could gain by that.
    haste_price = 2 * max((abs(option.price) for option in options), default=0.0)
    for option in options:
        if option.deepest:
            haste = max(each.patience.haste for each in option.classes)
            option.price += option.deepest * haste * haste_price
    return priced._replace(options=options)


def _on_nodes_in(state: PowerState, option: Option, wake_costs: WakeCosts) -> Option:
    if not state:
        return option
    length_s = min(each.patience.length_s for each in option.classes)
    cost = wake_costs.of_starting(option.curve.shape, state) / length_s
    return replace(option, deepest=state, price=option.price + cost)


def await_wake_ups(draft: Draft) -> Draft:
    """Takes the starts whose nodes are not all awake out of the starts. They keep their GPUs."""
    unready = draft.context.capacity.unready.keys()
    waking = [each for each in draft.starts if not unready.isdisjoint(each.gpu_ids)]
    if not waking:
        return draft
    starts = [each for each in draft.starts if unready.isdisjoint(each.gpu_ids)]
    taken = draft.taken.union(*(each.gpu_ids for each in waking))
    return replace(draft, starts=starts, waking=waking, taken=taken)
