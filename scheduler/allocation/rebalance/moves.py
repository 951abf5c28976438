"""Finds the running jobs that are better off elsewhere, by enough to pay for moving.

A move goes to free GPUs, or to those of a job that moves too. So moves come in short chains: a path
that ends on free GPUs, or a ring. A job that is about to start can be part of a ring at little
cost, by waiting for its place to be vacated.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.common.wording import place, speed
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.pairs import Pair, is_worth_keeping
from scheduler.allocation.costs.power_curves import Ladder, has_speed
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.free_capacity import FreeGpus
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import least_watts, measured, pace, under_floor

# A place under the floor counts as this many times dearer.
_REPAIR = 10.0
# A better card is often bettered again before the move has paid off, so its cost counts double.
_CAUTION = 2.0


class _Move(NamedTuple):
    """`gain` is net of the move's cost. `saving` is the share of the job's price that it saves."""

    gain: float
    saving: float
    job: Job
    tenancy: Tenancy
    to: Ladder
    is_repair: bool


class _Chain(NamedTuple):
    """Each job takes the next one's GPUs. The last takes the first one's, or else free ones."""

    gain: float
    moves: tuple[_Move, ...]
    is_ring: bool


@dataclass(slots=True)
class Moves:
    """`put_off` has the starts that wait instead, each with the job whose GPUs it is to get."""

    stops: list[Stop] = field(default_factory=list)
    put_off: dict[Tenancy, Job] = field(default_factory=dict)


class Mover:
    """`free` are the GPUs that no start and no hold has taken."""

    def __init__(
        self,
        menu_of: Mapping[Job, Menu],
        free: FreeGpus,
        headroom_w: float,
        costs: MoveCosts,
        pricing: Pricing,
    ) -> None:
        self._menu_of = menu_of
        self._free = free
        self._headroom_w = headroom_w
        self._costs = costs
        self._pricing = pricing
        self._moves = Moves()
        self._settled: set[Tenancy] = set()
        # By the slot left and the slot taken, best last. None is a place of no use to others.
        self._edges: dict[Slot | None, dict[Slot, list[_Move]]] = defaultdict(dict)

    def choose(self, tenancies: Sequence[Tenancy], closed: frozenset[str], most: int) -> Moves:
        """No job may move onto the `closed` GPUs."""
        has_free_gpus = bool(self._free)
        for tenancy in tenancies:
            vacates = len(tenancy.jobs) == 1 and closed.isdisjoint(tenancy.gpu_ids)
            if not vacates and not has_free_gpus:
                continue
            left = tenancy.ladder.slot if vacates else None
            for move in self._candidates(tenancy):
                self._edges[left].setdefault(move.to.slot, []).append(move)
        for edges in self._edges.values():
            for moves in edges.values():
                moves.sort(key=lambda move: move.gain)
        while len(self._moves.stops) < most:
            chain = max(self._chains(), key=lambda chain: chain.gain, default=None)
            if chain is None or chain.gain <= 0:
                break
            self._carry_out(chain)
        for tenancy in tenancies:
            if len(tenancy.jobs) > 1 and not tenancy.is_new and tenancy not in self._settled:
                self._part(tenancy)
        return self._moves

    def _candidates(self, tenancy: Tenancy) -> Iterator[_Move]:
        if tenancy.is_new:
            yield from self._alternatives_to_start(tenancy)
            return
        for index, job in enumerate(tenancy.jobs):
            if self._costs.may_move(job) and has_speed(tenancy.ladder.top.estimates[index]):
                yield from self._alternatives_to_run(tenancy, index)

    def _alternatives_to_start(self, tenancy: Tenancy) -> Iterator[_Move]:
        job, here = tenancy.jobs[0], tenancy.ladder
        menu = self._menu_of[job]
        others = [ladder for ladder in menu.choices if ladder is not here.sure]
        # With other GPUs to be had, a later round would not let it wait for the vacated ones.
        if len(tenancy.jobs) > 1 or job.service or any(self._free.fits(o.slot) for o in others):
            return
        for there in others:
            if not self._costs.fits_quotas(job, here.slot.gpus, there):
                continue
            saved = here.best.bid - there.best.bid
            gain = self._costs.worth(job, menu, saved) - self._costs.of_putting_off
            yield _Move(gain, saved / here.best.bid, job, tenancy, there, False)

    def _alternatives_to_run(self, tenancy: Tenancy, index: int) -> Iterator[_Move]:
        job, here = tenancy.jobs[index], tenancy.ladder
        menu, price = self._menu_of[job], here.best.price
        if len(tenancy.jobs) > 1:
            price -= self._menu_of[tenancy.jobs[1 - index]].ladders[here.slot].best.price
        floor = menu.customer.floor
        too_slow = _beyond_the_limit(tenancy)
        # A job that shares leaves no place to others, so it moves only for its own sake.
        most_price = price if len(tenancy.jobs) > 1 and not too_slow else math.inf
        own_pace = pace(tenancy, index) if floor else 1.0
        for there in menu.choices:
            if there is here.sure or there.best.price >= most_price:
                continue
            if not self._costs.fits_quotas(job, here.slot.gpus / len(tenancy.jobs), there):
                continue
            if floor:
                sure = there.top.estimates[0].low * own_pace
                is_faster = index in too_slow and sure > (measured(job) or 0.0) * 1.1
                if sure < floor and not is_faster:
                    continue
            saved = (_REPAIR * here.best.price if too_slow else price) - there.best.price
            cost = self._costs.of_moving(menu, there) * (1 if too_slow else _CAUTION)
            gain = self._costs.worth(job, menu, saved) - cost
            saving = 1 - there.best.price / price if price > 0 else 0.0
            yield _Move(gain, saving, job, tenancy, there, bool(too_slow))

    def _best(self, left: Slot | None) -> Iterator[_Move]:
        """Of the jobs in a slot, the one that gains most by each other slot."""
        for moves in self._edges.get(left, {}).values():
            while moves and moves[-1].tenancy in self._settled:
                moves.pop()
            if moves:
                yield moves[-1]

    def _chains(self) -> Iterator[_Chain]:
        best = {left: list(self._best(left)) for left in list(self._edges)}
        for left, firsts in best.items():
            for first in firsts:
                if first.gain > 0:
                    yield from self._extensions((first,), left, best)

    def _extensions(
        self, chain: tuple[_Move, ...], start: Slot | None, best: Mapping[Slot | None, list[_Move]]
    ) -> Iterator[_Chain]:
        """The chain if it is complete, and what it grows into, up to three moves."""
        end, starts = chain[-1].to.slot, sum(move.tenancy.is_new for move in chain)
        is_complete = starts <= 1 if end == start else not starts and self._free.fits(end)
        if is_complete and self._added_w(chain) <= self._headroom_w:
            yield _Chain(sum(move.gain for move in chain), chain, end == start)
        elif end != start and len(chain) < 3 and all(m.tenancy.ladder.slot != end for m in chain):
            for move in best.get(end, ()):
                yield from self._extensions((*chain, move), start, best)

    def _added_w(self, chain: Sequence[_Move]) -> float:
        if not self._pricing.is_capped:
            return 0.0
        alone = [move.tenancy for move in chain if len(move.tenancy.jobs) == 1]
        return sum(move.to.least_watts for move in chain) - sum(map(least_watts, alone))

    def _carry_out(self, chosen: _Chain) -> None:
        _, chain, is_ring = chosen
        self._headroom_w -= max(0.0, self._added_w(chain))
        for number, move in enumerate(chain):
            self._settled.add(move.tenancy)
            follower = chain[(number + 1) % len(chain)]
            if move.tenancy.is_new:
                self._moves.put_off[move.tenancy] = follower.job
                continue
            is_last = number == len(chain) - 1 and not is_ring
            destination = self._free.take(move.to.slot) if is_last else follower.tenancy.gpu_ids
            reason = _reason(move, chain[number - 1].job if number or is_ring else None)
            self._moves.stops.append(Stop(move.job.id, reason, destination=destination or ()))

    def _part(self, tenancy: Tenancy) -> None:
        """Of a pair that does harm and has nowhere to go, the later goes back to the queue."""
        first, second = (self._menu_of[job] for job in tenancy.jobs)
        pair, too_slow = Pair(first, second, tenancy.ladder.slot), _beyond_the_limit(tenancy)
        if not too_slow and is_worth_keeping(pair, tenancy.ladder, self._pricing):
            return
        if not (movable := [job for job in tenancy.jobs if self._costs.may_move(job)]):
            return
        job = max(movable, key=lambda job: (job.started_s, job.id))
        why = "the two get about as much done by taking turns, or more"
        if too_slow:
            slow_id = tenancy.jobs[too_slow[0]].id
            why = f"{'it' if slow_id == job.id else f'job {slow_id}'} ran under its floor there"
        reason = f"It leaves the GPU that it shares, since {why}."
        self._moves.stops.append(Stop(job.id, reason, shares_no_more=bool(too_slow)))


def _beyond_the_limit(tenancy: Tenancy) -> list[int]:
    """The jobs that are under their floor although the power limit is as high as it goes."""
    return under_floor(tenancy) if tenancy.limit_w is None else []


def _reason(move: _Move, successor: Job | None) -> str:
    estimate = move.to.best.estimates[0]
    there = f"{place(move.to.slot)} ({speed(estimate.throughput, estimate.unit)} expected)"
    if len(move.tenancy.jobs) > 1:
        there = f"{there}, where it runs alone"
    if move.is_repair and move.to.customers[0].is_timed:
        return f"It moves to {there}, since it may not finish within its time limit where it is."
    if move.is_repair:
        return f"It moves to {there}, since a speed floor was not held where it is."
    if move.gain > 0 or successor is None:
        return f"It moves to {there}: the rest of its work costs {min(move.saving, 0.99):.0%} less."
    return f"It moves to {there}, since job {successor.id} gains more by its place than it loses."
