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
from typing import NamedTuple

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.wording import place, speed
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.pairs import Pair, is_worth_keeping
from scheduler.allocation.costs.power_curves import PowerCurve, has_speed
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import least_watts, measured, pace, under_floor

# A place where the job runs under its floor counts as this many times its price.
_REPAIR = 10.0
# A still better GPU often comes free before a move has paid off, so its cost counts double.
_CAUTION = 2.0
# A site with many pools has dozens of shapes, and too many chains through them all.
_MOST_BRANCHES = 4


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
        self._free = draft.context.capacity.free_gpus(without=taken)
        self._headroom_w = draft.headroom_w()
        self._costs = costs
        self._pricing = draft.context.pricing
        self._wake_costs = draft.context.wake_costs
        self._moves = Moves()
        self._settled: set[GpuAssignment] = set()
        # By the shape left and the shape taken, best last. None is a place of no use to others.
        self._edges: dict[Shape | None, dict[Shape, list[_Move]]] = defaultdict(dict)
        self._best_few: dict[Shape | None, list[_Move]] = {}

    def choose(
        self, assignments: Sequence[GpuAssignment], closed: frozenset[str], most: int
    ) -> Moves:
        """No job may move onto the `closed` GPUs."""
        if all(each.is_new for each in assignments):  # every chain moves a running job
            return self._moves
        has_free_gpus = bool(self._free)
        for assignment in assignments:
            vacates = len(assignment.jobs) == 1 and closed.isdisjoint(assignment.gpu_ids)
            if not vacates and not has_free_gpus:
                continue
            left = assignment.shape if vacates else None
            for move in self._alternatives(assignment):
                self._edges[left].setdefault(move.to.shape, []).append(move)
        for edges in self._edges.values():
            for moves in edges.values():
                moves.sort(key=lambda move: move.gain)
        # Chains only get worse as others are carried out, so only the best is looked at again.
        gains = dict.fromkeys(self._edges, math.inf)
        while gains and len(self._moves.stops) + len(self._moves.awaited) < most:
            left = max(gains, key=gains.__getitem__)
            chain = max(self._chains(left), key=lambda chain: chain.gain, default=None)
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

    def _alternatives(self, assignment: GpuAssignment) -> Iterator[_Move]:
        if assignment.is_new:
            yield from self._alternatives_to_start(assignment)
            return
        for index, job in enumerate(assignment.jobs):
            if self._costs.may_move(job) and has_speed(assignment.curve.top.estimates[index]):
                yield from self._alternatives_to_run(assignment, index)

    def _alternatives_to_start(self, assignment: GpuAssignment) -> Iterator[_Move]:
        job, here = assignment.jobs[0], assignment.curve
        candidates = self._candidates_of[job]
        if len(assignment.jobs) > 1 or job.service:
            return
        others = [curve for curve in candidates.choices if curve is not here.base]
        # With other GPUs to be had, a later round would not let it wait for the vacated ones.
        if any(self._free.fits(other.shape) for other in others):
            return
        for there in others:
            if not self._costs.fits_quotas(job, here.shape.gpus, there):
                continue
            saved = here.best.score - there.best.score
            gain = self._costs.worth(job, candidates, saved) - self._costs.of_putting_off
            yield _Move(gain, saved / here.best.score, job, assignment, there, False)

    def _alternatives_to_run(self, assignment: GpuAssignment, index: int) -> Iterator[_Move]:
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
            if not self._costs.fits_quotas(job, here.shape.gpus / len(assignment.jobs), there):
                continue
            if floor:
                low = there.top.estimates[0].low * own_pace
                is_faster = index in too_slow and low > (measured(job) or 0.0) * 1.1
                if low < floor and not is_faster:
                    continue
            saved = (_REPAIR * here.best.price if too_slow else price) - there.best.price
            cost = self._costs.of_moving(candidates, there) * (1 if too_slow else _CAUTION)
            gain = self._costs.worth(job, candidates, saved) - cost
            saving = 1 - there.best.price / price if price > 0 else 0.0
            yield _Move(gain, saving, job, assignment, there, bool(too_slow))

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
