"""Lets the solver choose GPUs on sleeping nodes, and makes the jobs that it puts there wait.

No job is bound to a node that is not awake. Each round chooses again, so a job takes a GPU that
comes free meanwhile, and loses nothing but time to a node that never wakes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean

from scheduler.allocation.costs.wake_costs import WakeCosts
from scheduler.allocation.model.snapshot import PowerState
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.options import JobClass, Option, Options


def with_wake_ups(priced: Options) -> Options:
    """Each option on free GPUs becomes one for each state of the nodes that have those."""
    if not priced.capacity.unready:
        return priced
    states_for = cache(priced.capacity.free_gpus().states_for)

    def variants(option: Option) -> Iterator[Option]:
        for state in [PowerState.AWAKE] if option.joins else states_for(option.curve.shape):
            costs = (
                _cost(each, option, state, priced.context.wake_costs) for each in option.classes
            )
            yield (
                replace(option, deepest=state, price=option.price + fmean(costs))
                if state
                else option
            )

    return priced._replace(options=[each for option in priced.options for each in variants(option)])


def _cost(job_class: JobClass, option: Option, state: PowerState, wake_costs: WakeCosts) -> float:
    if job_class.length_s:
        return wake_costs.of_starting(option.curve.shape, state) / job_class.length_s
    return state * job_class.candidates.choices[-1].best.score  # more than any ready GPU costs


def await_wake_ups(draft: Draft) -> Draft:
    """Takes the starts whose nodes are not all awake out of the starts. They keep their GPUs."""
    unready = draft.context.capacity.unready.keys()
    waking = [each for each in draft.starts if not unready.isdisjoint(each.gpu_ids)]
    if not waking:
        return draft
    starts = [each for each in draft.starts if unready.isdisjoint(each.gpu_ids)]
    taken = draft.taken.union(*(each.gpu_ids for each in waking))
    return replace(draft, starts=starts, waking=waking, taken=taken)
