"""Finds the running jobs that are better off elsewhere, by enough to pay for moving.

A move goes to free GPUs, or to those of a job that moves too. So moves come in short chains: a path
that ends on free GPUs, or a ring. A job that is about to start can be part of a ring at little
cost, by waiting for its place to be vacated. A path that ends on a sleeping node must also pay for
waking it, and its jobs run on until the node is ready.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.wording import place, speed
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.pairs import Pair, is_worth_keeping
from scheduler.allocation.costs.power_curves import PowerCurve, has_speed
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.state.free_capacity import FreeGpus
from scheduler.allocation.state.gpu_assignments import GpuAssignment, remembered
from scheduler.allocation.state.power_limits import least_watts, measured, pace, under_floor

# A place where the job runs under its floor counts as this many times its price.
_REPAIR = 10.0
# A still better GPU often comes free before a move has paid off, so its cost counts double.
_CAUTION = 2.0
# A site with many pools has dozens of shapes, and too many chains through them all.
_MOST_BRANCHES = 4
_gain = attrgetter("gain")


class _Prospect(NamedTuple):
    """What holds of a move for as long as its assignment does. It takes `saved` off the price."""

    job: Job
    to: PowerCurve
    saved: float
    cost: float
    saving: float
    is_repair: bool


class _Move(NamedTuple):
    """`gain` is net of the move's cost. `saving` is the share of the job's price that it saves."""

    gain: float
    saving: float
    job: Job
    assignment: GpuAssignment
    to: PowerCurve
    is_repair: bool


class _Chain(NamedTuple):
    """Each job takes the next one's GPUs. The last takes the first one's, or else free ones."""

    gain: float
    moves: tuple[_Move, ...]
    is_ring: bool


@dataclass(slots=True)
class Moves:
    """`put_off` has the starts that wait instead, each with the job whose GPUs it is to get.

    The `awaited` GPUs are destinations that are not awake yet.
    """

    stops: list[Stop] = field(default_factory=list)
    put_off: dict[GpuAssignment, Job] = field(default_factory=dict)
    awaited: set[str] = field(default_factory=set)


class Mover:
    """Starts and reservations have the `taken` GPUs, and moves may use the other free ones."""

    def __init__(self, draft: Draft, taken: Collection[str], costs: MoveCosts) -> None:
        self._candidates_of = draft.context.candidates_of
        self._capacity = draft.context.capacity
        self._taken = taken
        self._headroom_w = draft.headroom_w()
        self._costs = costs
        self._pricing = draft.context.pricing
        self._wake_costs = draft.context.wake_costs
        self._moves = Moves()
        self._settled: set[GpuAssignment] = set()
        # By the shape left and the shape taken, best last. None is a place of no use to others.
        self._edges: dict[Shape | None, dict[Shape, list[_Move]]] = defaultdict(dict)
        self._best_few: dict[Shape | None, list[_Move]] = {}

    @cached_property
    def _free(self) -> FreeGpus:
        return self._capacity.free_gpus(without=self._taken)

    def choose(
        self, assignments: Sequence[GpuAssignment], closed: frozenset[str], most: int
    ) -> Moves:
        """No job may move onto the `closed` GPUs."""
        if all(each.is_new for each in assignments):  # every chain moves a running job
            return self._moves
        self._list_moves(assignments, closed)
        # Chains only get worse as others are carried out, so only the best is looked at again.
        gains = dict.fromkeys(self._edges, math.inf)
        while gains and len(self._moves.stops) + len(self._moves.awaited) < most:
            left = max(gains, key=gains.__getitem__)
            chain = max(self._chains(left), key=_gain, default=None)
            if chain is None or chain.gain <= 0:
                del gains[left]
            elif chain.gain < gains[left]:
                gains[left] = chain.gain
            else:
                self._carry_out(chain)
        for each in assignments:
            if len(each.jobs) > 1 and not each.is_new and each not in self._settled:
                self._part(each)
        return self._moves

    def _list_moves(self, assignments: Sequence[GpuAssignment], closed: frozenset[str]) -> None:
        """None are listed unless one saves something, since a chain begins with such a move."""
        costs = self._costs
        prospects = [(each, own) for each in assignments if (own := self._prospects(each))]
        if not any(prospect.saved > 0 for _, own in prospects for prospect in own):
            return
        has_free_gpus = bool(self._free)
        for assignment, own in prospects:
            vacates = len(assignment.jobs) == 1 and closed.isdisjoint(assignment.gpu_ids)
            if not vacates and not has_free_gpus:
                continue
            left = assignment.shape if vacates else None
            had_gpus = assignment.shape.gpus / len(assignment.jobs)
            for job, there, saved, cost, saving, is_repair in own:
                if (assignment.is_new or costs.may_move(job)) and costs.fits_quotas(
                    job, had_gpus, there
                ):
                    gain = costs.worth(job, self._candidates_of[job], saved) - cost
                    move = _Move(gain, saving, job, assignment, there, is_repair)
                    self._edges[left].setdefault(there.shape, []).append(move)
        for edges in self._edges.values():
            for moves in edges.values():
                moves.sort(key=_gain)

    def _prospects(self, assignment: GpuAssignment) -> list[_Prospect]:
        if assignment.is_new:
            return list(self._prospects_of_start(assignment))
        if (known := assignment.known.get(_Prospect)) is None:
            known = assignment.known[_Prospect] = [
                prospect
                for index, estimate in enumerate(assignment.curve.top.estimates)
                if assignment.jobs[index].checkpointable and has_speed(estimate)
                for prospect in self._prospects_of_running(assignment, index)
            ]
        return known

    def _prospects_of_start(self, assignment: GpuAssignment) -> Iterator[_Prospect]:
        job, here = assignment.jobs[0], assignment.curve
        if len(assignment.jobs) > 1 or job.service:
            return
        others = [curve for curve in self._candidates_of[job].choices if curve is not here.base]
        # With other GPUs to be had, a later round would not let it wait for the vacated ones.
        if any(self._free.fits(other.shape) for other in others):
            return
        for there in others:
            saved, cost = here.best.score - there.best.score, self._costs.of_putting_off
            yield _Prospect(job, there, saved, cost, saved / here.best.score, False)

    def _prospects_of_running(self, assignment: GpuAssignment, index: int) -> Iterator[_Prospect]:
        job, here = assignment.jobs[index], assignment.curve
        candidates, price = self._candidates_of[job], here.best.price
        if len(assignment.jobs) > 1:
            price -= self._candidates_of[assignment.jobs[1 - index]].curves[here.shape].best.price
        floor = candidates.priced.floor
        too_slow = _beyond_the_limit(assignment)
        # A job that shares leaves no place to others, so it moves only for its own sake.
        most_price = price if len(assignment.jobs) > 1 and not too_slow else math.inf
        own_pace = pace(assignment, index) if floor else 1.0
        for there in candidates.choices:
            is_twin = there.points is here.base.points
            if there is here.base or there.best.price >= most_price or (is_twin and not too_slow):
                continue
            if floor:
                low = there.top.estimates[0].low * own_pace
                is_faster = index in too_slow and low > (measured(job) or 0.0) * 1.1
                if low < floor and not is_faster:
                    continue
            saved = (_REPAIR * here.best.price if too_slow else price) - there.best.price
            cost = self._costs.of_moving(candidates, there) * (1 if too_slow else _CAUTION)
            saving = 1 - there.best.price / price if price > 0 else 0.0
            yield _Prospect(job, there, saved, cost, saving, bool(too_slow))

    def _best(self, left: Shape | None) -> Iterator[_Move]:
        """For each other shape, the move from this shape that gains most."""
        for moves in self._edges.get(left, {}).values():
            while moves and moves[-1].assignment in self._settled:
                moves.pop()
            if moves:
                yield moves[-1]

    def _promising(self, left: Shape | None) -> list[_Move]:
        """The best few of those to free GPUs, and of the others."""
        if left not in self._best_few:
            moves = sorted(self._best(left), key=lambda move: -move.gain)
            to_free = [move for move in moves if self._free.fits(move.to.shape)]
            others = [move for move in moves if not self._free.fits(move.to.shape)]
            self._best_few[left] = to_free[:_MOST_BRANCHES] + others[:_MOST_BRANCHES]
        return self._best_few[left]

    def _chains(self, left: Shape | None) -> Iterator[_Chain]:
        for first in self._promising(left):
            if first.gain > 0:
                yield from self._extensions((first,), left)

    def _extensions(self, chain: tuple[_Move, ...], start: Shape | None) -> Iterator[_Chain]:
        """The chain if it is complete, and what it grows into, up to three moves."""
        end, starts = chain[-1].to.shape, sum(move.assignment.is_new for move in chain)
        is_complete = starts <= 1 if end == start else not starts and self._free.fits(end)
        if is_complete and self._added_w(chain) <= self._headroom_w:
            gain = sum(move.gain for move in chain)
            if end != start and self._wake_costs.unready:
                gain -= _CAUTION * self._wake_costs.energy_j(end, self._free.states_for(end)[0])
            yield _Chain(gain, chain, end == start)
        elif end != start and len(chain) < 3 and all(m.assignment.shape != end for m in chain):
            onward = [move for move in self._promising(end) if move.to.shape != start]
            back = self._edges.get(end, {}).get(start, [])[-1:] if start else []
            for move in (*onward, *back):
                yield from self._extensions((*chain, move), start)

    def _added_w(self, chain: Sequence[_Move]) -> float:
        if not self._pricing.is_capped:
            return 0.0
        alone = [move.assignment for move in chain if len(move.assignment.jobs) == 1]
        return sum(move.to.least_watts for move in chain) - sum(map(least_watts, alone))

    def _carry_out(self, chosen: _Chain) -> None:
        _, chain, is_ring = chosen
        self._best_few.clear()
        self._headroom_w -= max(0.0, self._added_w(chain))
        self._settled.update(move.assignment for move in chain)
        free = () if is_ring else self._free.take(chain[-1].to.shape) or ()
        if any(gpu_id in self._wake_costs.unready for gpu_id in free):
            self._moves.awaited.update(free)
            return
        for number, move in enumerate(chain):
            follower = chain[(number + 1) % len(chain)]
            if move.assignment.is_new:
                self._moves.put_off[move.assignment] = follower.job
                continue
            is_last = number == len(chain) - 1 and not is_ring
            destination = free if is_last else follower.assignment.gpu_ids
            reason = _reason(move, chain[number - 1].job if number or is_ring else None)
            self._moves.stops.append(Stop(move.job.id, reason, destination=destination))

    def _part(self, assignment: GpuAssignment) -> None:
        """Of a pair that does harm and has nowhere to go, the later goes back to the queue."""
        first, second = (self._candidates_of[job] for job in assignment.jobs)
        pair, too_slow = Pair(first, second, assignment.shape), _beyond_the_limit(assignment)
        if not too_slow and is_worth_keeping(pair, assignment.curve, self._pricing):
            return
        if not (movable := [job for job in assignment.jobs if self._costs.may_move(job)]):
            return
        job = max(movable, key=lambda job: (job.started_s, job.id))
        why = "the two jobs would get as much done by taking turns"
        if too_slow:
            slow_id = assignment.jobs[too_slow[0]].id
            subject = "it" if slow_id == job.id else f"job {slow_id}"
            why = f"{subject} ran below its speed floor there"
        reason = f"It leaves the GPU that it shares, since {why}."
        self._moves.stops.append(Stop(job.id, reason, shares_no_more=bool(too_slow)))


@remembered
def _beyond_the_limit(assignment: GpuAssignment) -> list[int]:
    """The jobs that are under their floor although the power limit is as high as it goes."""
    return under_floor(assignment) if assignment.limit_w is None else []


def _reason(move: _Move, successor: Job | None) -> str:
    estimate = move.to.best.estimates[0]
    there = f"{place(move.to.shape)} ({speed(estimate.throughput, estimate.unit)} expected)"
    if len(move.assignment.jobs) > 1:
        there = f"{there}, where it runs alone"
    if move.is_repair and move.to.jobs[0].is_timed:
        return f"It moves to {there}, since it may not finish within its time limit where it is."
    if move.is_repair:
        return f"It moves to {there}, since a job on its present GPU ran below its speed floor."
    if move.gain > 0 or successor is None:
        return f"It moves to {there}: the rest of its work costs {min(move.saving, 0.99):.0%} less."
    return f"It moves to {there}, since job {successor.id} gains more on its GPUs than it loses."
