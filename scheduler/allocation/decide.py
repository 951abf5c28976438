"""One round of the allocator: a snapshot goes in, and a plan comes out."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.emit.actions import write_plan
from scheduler.allocation.emit.sleep import choose_sleep
from scheduler.allocation.model.plan import Plan, Policy
from scheduler.allocation.model.snapshot import Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement.backfill import backfill
from scheduler.allocation.placement.cpu_jobs import place_cpu_jobs
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.node_assignment import assign_nodes
from scheduler.allocation.placement.node_shares import divide_nodes
from scheduler.allocation.placement.problem import find_due_jobs
from scheduler.allocation.placement.starts import choose_starts, price_options, warn_of_fallback
from scheduler.allocation.placement.waiting import put_off_starts
from scheduler.allocation.placement.waking import await_wake_ups
from scheduler.allocation.rebalance.stops import choose_stops
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.power_limits import choose_limits
from scheduler.estimates import Estimates


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A large round makes a million objects and few cycles. Scanning them adds a third to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@no_garbage_collection()
def decide(snapshot: Snapshot, estimates: Estimates, policy: Policy) -> Plan:
    """Say which jobs start, move or get another power limit or share, and why the others wait.

    It also says which nodes wake or sleep. The steps are those of "Inside a round" in
    docs/allocation.md. Pass a long-lived `EstimateCache` as the estimates, and a round reuses what
    earlier ones worked out.
    """
    estimate_cache = estimates if isinstance(estimates, EstimateCache) else EstimateCache(estimates)
    context = RoundContext(snapshot, estimate_cache, policy)
    options = price_options(context)
    problem = find_due_jobs(options)
    for chosen in choose_starts(problem):  # the solver's choice, then the greedy fallback
        placed = place_on_nodes(chosen)
        rebalanced = choose_stops(placed)
        limited = fit_power_limits(rebalanced)
        plan = write_plan(limited)
        if is_valid(plan, limited):
            break
    complete = place_cpu_jobs(plan, limited)
    return choose_sleep(complete, limited)


def place_on_nodes(chosen: Draft) -> Draft:
    starting = put_off_starts(chosen)
    on_nodes = assign_nodes(starting)
    backfilled = backfill(on_nodes)
    ready = await_wake_ups(backfilled)
    return divide_nodes(ready)


def fit_power_limits(draft: Draft) -> Draft:
    gathering = {*draft.backfilled.values(), *(r for r in draft.reservations if r.gathers_gpus)}
    awaited = {gpu_id for reservation in gathering for gpu_id in reservation.awaited}
    limits = choose_limits([*draft.running, *draft.new], draft.context.budget.most_w, awaited)
    return replace(draft, limits=limits)


def is_valid(plan: Plan, draft: Draft) -> bool:
    """A greedy plan has no fallback, so it is left to the caller's own `validate`."""
    if draft.is_from_solver and (faults := validate(plan, draft.context.snapshot)):
        warn_of_fallback(faults[0])
        return False
    return True
