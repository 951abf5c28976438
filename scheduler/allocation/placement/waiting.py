"""Puts off the start of a job that cannot move, when a much better card should soon be free.

Nobody knows when jobs will end. But jobs that have run for an hour on average have about an hour
left on average, so one of n such cards comes free every 1/n hours.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from scheduler.allocation.common.hardware import Card
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.placement.starts import Placing
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.catalog import Source

# A wait must save this many times its price, since the card that it gets is lost to a later job.
_MARGIN = 3.0
_LEAST_SAVING = 0.1
# A few young jobs are no sign that their cards will be free soon.
_SHORTEST_STAY_S = 1800.0


class _Prospect(NamedTuple):
    """The first of `cards` to come free would save this much of the job's price."""

    cards: frozenset[Card]
    saved: float


def starts_to_put_off(situation: Situation, placing: Placing) -> dict[Tenancy, frozenset[Card]]:
    """Each with the cards that it waits for. No GPU is left idle while another job lacks one."""
    policy, now_s = situation.policy, situation.snapshot.now_s
    patient = [each for each in placing.tenancies if _may_wait(each, situation)]
    if policy.name != PolicyName.GOGH or not patient or _has_backlog(situation, placing):
        return {}
    running = [each for each in situation.running if not each.jobs[0].service]
    starts_s = [job.started_s for each in running for job in each.jobs if job.started_s is not None]
    if not starts_s:
        return {}
    age_s = now_s - fmean(starts_s)
    stay_s = max(age_s, _SHORTEST_STAY_S)
    closed = situation.room.hardware.unavailable_ids
    busy = Counter(each.ladder.slot.card for each in running if closed.isdisjoint(each.gpu_ids))
    prospects = {each: list(_prospects(each, situation, busy)) for each in patient}
    put_off: dict[Tenancy, frozenset[Card]] = {}
    lines: Counter[frozenset[Card]] = Counter()
    for tenancy in sorted(patient, key=lambda each: -_most_saved(prospects[each])):
        job = tenancy.jobs[0]
        length_s = min(age_s, situation.ranks.remaining_s(job), job.time_limit_s or age_s)
        gains = {}
        for cards, saved in prospects[tenancy]:
            ahead = sum(count for theirs, count in lines.items() if cards & theirs)
            wait_s = (ahead + 1) * stay_s / sum(busy[card] for card in cards)
            if now_s + wait_s <= job.submitted_s + policy.longest_wait_s:
                gains[cards] = saved * length_s - _MARGIN * policy.speed_price_w * wait_s
        if gains and gains[best := max(gains, key=gains.__getitem__)] > 0:
            put_off[tenancy] = best
            lines[best] += 1
    return put_off


def _may_wait(tenancy: Tenancy, situation: Situation) -> bool:
    """A job that can move starts at once, and moves later. Specifications alone justify no wait."""
    job = tenancy.jobs[0]
    if job.checkpointable or job.service or job.priority > 0 or job.deadline_s is not None:
        return False
    if situation.trial == (job, tenancy.ladder.sure):
        return False
    if len(tenancy.jobs) > 1 or len(tenancy.gpu_ids) > 1:
        return False
    return tenancy.ladder.top.estimates[0].source is not Source.PRIOR


def _has_backlog(situation: Situation, placing: Placing) -> bool:
    hardware = situation.room.hardware
    left = placing.left_waiting(situation.queue)
    return any(situation.menu_of[job].can_be_served(hardware) for job in left)


def _prospects(tenancy: Tenancy, situation: Situation, busy: Counter[Card]) -> Iterator[_Prospect]:
    """Its best card, its best two, and so on."""
    price = tenancy.ladder.best.bid
    savings: dict[Card, float] = {}
    for ladder in situation.menu_of[tenancy.jobs[0]].choices:
        card, saved = ladder.slot.card, price - ladder.best.bid
        if ladder.slot.gpus == 1 and busy[card] and saved >= _LEAST_SAVING * price:
            savings[card] = saved
            weights = [busy[card] for card in savings]
            yield _Prospect(frozenset(savings), fmean(savings.values(), weights))


def _most_saved(prospects: Sequence[_Prospect]) -> float:
    return prospects[-1].saved if prospects else 0.0
