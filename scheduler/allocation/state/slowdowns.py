"""Bounds how much slower than at its best a job with a time limit runs, where a round puts it.

Too low a bound kills a job that would have fitted, and too high a one lets a runaway job go on for
longer. So each doubt counts for the job.
"""

from collections.abc import Mapping

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.power_curves import Rung, has_speed
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import Choice
from scheduler.estimates import Estimate
from scheduler.time_limits import Slowdown

# An estimate's 80% interval is made this many times as wide, in the logarithm.
_WIDENING = 2.0
# With no speed, an interval is mostly doubt about the job's unit, which cancels between types.
# The ratio of two types is then taken to be off by up to twice.
_DOUBT_WITH_NO_SPEED = 2.0**0.5
_MOST_DOUBT = 2.5
# Likewise, doubt about a card's speed cancels between two settings of that card.
_MOST_DOUBT_ON_ONE_CARD = 1.25
_MOST_SLOWDOWN = 50.0


def slowdowns(
    choices: Mapping[Tenancy, Choice], menu_of: Mapping[Job, Menu]
) -> dict[int, Slowdown]:
    """By job."""
    return {
        job.id: _slowdown(menu_of[job], tenancy, rung, index)
        for tenancy, (rung, _) in choices.items()
        for index, job in enumerate(tenancy.jobs)
        if job.time_limit_s is not None and not job.stopping
    }


def on_card(menu: Menu, slot: Slot) -> float:
    """Alone there, at the default power limit."""
    return _ratio(_best_elsewhere(menu, slot), _least(menu.ladders[slot].top.estimates[0]))


def _slowdown(menu: Menu, tenancy: Tenancy, rung: Rung, index: int) -> Slowdown:
    job, slot = tenancy.jobs[index], tenancy.ladder.slot
    if rung.limit_w is None and len(tenancy.jobs) == 1:
        return Slowdown(on_card(menu, slot))
    alone, expected = menu.ladders[slot].top.estimates[0], rung.estimates[index]
    is_comparable = has_speed(alone) and job.from_counters == menu.customer.in_traffic
    if job.throughput and is_comparable and rung is tenancy.rung:
        elsewhere = _best_elsewhere(menu, slot)
        card = _ratio(elsewhere, alone.throughput)
        return Slowdown(card, _ratio(max(elsewhere, _most(alone)) / card, job.throughput))
    doubt = min(_doubt(expected), _MOST_DOUBT_ON_ONE_CARD)
    return Slowdown(on_card(menu, slot), _ratio(alone.throughput * doubt, expected.throughput))


def _best_elsewhere(menu: Menu, slot: Slot) -> float:
    """The most that it may do with any other type, GPU count or spread that is open to it."""
    if slot not in menu.best_elsewhere:
        others = (each for each in menu.ladders.values() if _is_another_kind(each.slot, slot))
        speeds = (_most(ladder.top.estimates[0]) for ladder in others)
        menu.best_elsewhere[slot] = max(speeds, default=0.0)
    return menu.best_elsewhere[slot]


def _is_another_kind(one: Slot, other: Slot) -> bool:
    """Cards of one type have one estimate, whatever their memory or pool."""
    if one.card.gpu_type != other.card.gpu_type:
        return True
    return one.gpus > other.gpus or (one.gpus == other.gpus and one.nodes == 1 < other.nodes)


def _most(estimate: Estimate) -> float:
    return estimate.throughput * _doubt(estimate)


def _least(estimate: Estimate) -> float:
    return estimate.throughput / _doubt(estimate)


def _doubt(estimate: Estimate) -> float:
    if not has_speed(estimate) or estimate.throughput <= 0:
        return _DOUBT_WITH_NO_SPEED
    return min(_MOST_DOUBT, float((estimate.high / estimate.throughput) ** _WIDENING))


def _ratio(faster: float, slower: float) -> float:
    return round(min(max(1.0, faster / slower), _MOST_SLOWDOWN), 2) if slower > 0 else 1.0
