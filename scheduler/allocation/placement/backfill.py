"""Lends held GPUs to jobs whose time limits end them before the hold's own job can start."""

import math
from collections.abc import Collection, Sequence

from scheduler.allocation.common.hardware import Card
from scheduler.allocation.common.solver import Solver
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.greedy import walk_queue
from scheduler.allocation.placement.options import alone_options, classify
from scheduler.allocation.placement.problem import pose
from scheduler.allocation.placement.starts import Placing, solved
from scheduler.allocation.queue.reservations import Hold
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.end_times import vacated_s
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.slowdowns import on_card


def backfill(situation: Situation, placing: Placing, hold: Hold) -> Sequence[Tenancy]:
    """A round of its own on the idle held GPUs, with what `placing` leaves of everything else."""
    if hold.gpu_ids.issubset(situation.room.jobs_on):
        return []
    limited = [job for job in placing.left_waiting(situation.queue) if job.time_limit_s is not None]
    tenancies = [*situation.running, *situation.arrivals.tenancies, *placing.tenancies]
    if not limited or not (window_s := _window_s(situation, hold, tenancies)):
        return []
    cards = {situation.room.hardware.card_of[gpu_id] for gpu_id in hold.gpu_ids}
    short = [
        job
        for job in limited
        if job is not hold.job and _stay_s(job, situation.menu_of[job], cards) <= window_s
    ]

    new = [*situation.arrivals.tenancies, *placing.tenancies]
    room = situation.room.only(hold.gpu_ids.difference(g for each in new for g in each.gpu_ids))
    room.headroom_w = situation.budget.headroom_w(tenancies)
    room.claims = room.claims and Claims(situation.tenants.with_new(new))
    room.quotas = placing.quotas_left(room.quotas)
    class_of = classify(short, situation.menu_of, room.quotas)
    options = alone_options(list(dict.fromkeys(class_of.values())), room)
    problem = pose(class_of, options, room, walk_queue(class_of, options, room, holder=None))
    if situation.menus.pricing.is_baseline:
        return problem.walk.tenancies
    return solved(problem, Solver(situation.policy.solver_time_limit_s)).tenancies


def _stay_s(job: Job, menu: Menu, cards: Collection[Card]) -> float:
    """With the time that these cards would cost it. It gets no partner there, nor a power limit."""
    slots = [ladder.slot for ladder in menu.choices if ladder.slot.card in cards]
    slowdown = max((on_card(menu, slot) for slot in slots), default=1.0)
    return (job.time_limit_s or 0.0) * slowdown + job.stop_s


def _window_s(situation: Situation, hold: Hold, tenancies: Sequence[Tenancy]) -> float:
    """How long the last job in its way is expected to stay. 0 if nobody can tell."""
    now_s = situation.snapshot.now_s
    in_the_way = [each for each in tenancies if not hold.awaited.isdisjoint(each.gpu_ids)]
    explained = {gpu_id for each in in_the_way for gpu_id in each.gpu_ids}
    if any(gpu_id in situation.room.jobs_on for gpu_id in hold.awaited - explained):
        return 0.0
    staying = [each for each in in_the_way if not situation.would_preempt(hold.job, each)]
    window_s = max((vacated_s(each, now_s) for each in staying), default=now_s) - now_s
    return window_s if window_s < math.inf else 0.0
