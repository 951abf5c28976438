"""Stops checkpointable jobs for waiting ones of a higher priority.

Only a job that has a hold can gather several GPUs, so any other preempts for one at most.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from scheduler.allocation.common.hardware import Card
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.starts import Placing
from scheduler.allocation.queue.reservations import Hold
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import least_watts


def preempt(
    situation: Situation,
    placing: Placing,
    running: Sequence[Tenancy],
    taken: Collection[str],
    crowded: Collection[str],
) -> list[Stop]:
    """The round's starts have `taken` GPUs. `crowded` ones might come free without their host."""
    holds = {hold.job: hold for hold in placing.holds}
    victims = {
        tenancy: job
        for job, hold in holds.items()
        for tenancy in _in_the_way(situation, hold, running, taken)
    }
    closed = situation.room.hardware.unavailable_ids.union(
        taken, crowded, situation.arrivals.reserved, *(hold.awaited for hold in placing.holds)
    )
    seats = _seats(running, closed)
    quotas = placing.quotas_left(situation.room.quotas)
    for job in holds:
        quotas.take(quotas.charges(job, job.gpus))
    everything = [*running, *situation.arrivals.tenancies, *placing.tenancies]
    headroom_w = situation.budget.headroom_w(everything)
    for job in placing.left_waiting(situation.queue):
        menu, charges = situation.menu_of[job], quotas.charges(job, 1)
        if job in holds or menu.may_be_oversize or not quotas.allows(charges):
            continue
        added_w = {
            ladder.slot.card: ladder.least_watts - least_watts(line[-1]) / len(line[-1].gpu_ids)
            for ladder in menu.choices
            if ladder.slot.gpus == 1
            and (line := seats[ladder.slot.card])
            and situation.would_preempt(job, line[-1])
        }
        # Without the watts it could not start, and the victim would, only to be stopped again.
        if cards := [card for card, watts in added_w.items() if watts <= headroom_w]:
            card = min(cards, key=lambda card: _toll(seats[card][-1]))
            victims.setdefault(seats[card].pop(), job)
            headroom_w -= max(0.0, added_w[card])
            quotas.take(charges)
    return [stop for tenancy, job in victims.items() for stop in _stops(tenancy, job)]


def _in_the_way(
    situation: Situation, hold: Hold, running: Sequence[Tenancy], taken: Collection[str]
) -> list[Tenancy]:
    """None is stopped until that would clear the way. A node held whole is cleared job by job."""
    tenancies = [each for each in running if not hold.awaited.isdisjoint(each.gpu_ids)]
    if not hold.awaited.isdisjoint({*taken, *situation.arrivals.reserved}):
        return []
    if not all(situation.would_preempt(hold.job, each) for each in tenancies):
        return []
    return sorted(tenancies, key=_toll)[:1] if hold.whole_nodes else tenancies


def _seats(running: Sequence[Tenancy], closed: Collection[str]) -> dict[Card, list[Tenancy]]:
    """A tenancy for each GPU that could be had, the one that loses least last."""
    seats: dict[Card, list[Tenancy]] = defaultdict(list)
    for tenancy in sorted(running, key=_toll, reverse=True):
        if all(job.stopping or job.checkpointable for job in tenancy.jobs):
            seats[tenancy.ladder.slot.card] += [tenancy for g in tenancy.gpu_ids if g not in closed]
    return seats


def _toll(tenancy: Tenancy) -> tuple[bool, int, int, float]:
    """Those that are leaving anyway, then the lowest priority, the smallest, and the youngest."""
    jobs = [job for job in tenancy.jobs if not job.stopping]
    priority = max((job.priority for job in jobs), default=0)
    youth_s = max(job.started_s or 0.0 for job in tenancy.jobs)
    return bool(jobs), priority, len(jobs) * len(tenancy.gpu_ids), -youth_s


def _stops(tenancy: Tenancy, newcomer: Job) -> Iterator[Stop]:
    why = f"It is preempted by job {newcomer.id}, which has a higher priority."
    return (Stop(job.id, why) for job in tenancy.jobs if not job.stopping)
