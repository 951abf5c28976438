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
from operator import itemgetter
from typing import NamedTuple

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.wording import place, speed
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.pairs import Pair, is_worth_keeping
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.rebalance.move_options import (
    CAUTION,
    MoveOption,
    beyond_the_limit,
    options_of_running,
    options_of_start,
)
from scheduler.allocation.state.free_capacity import FreeGpus
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import least_watts

# A site with many pools has dozens of shapes, and too many chains through them all.
_MOST_BRANCHES = 4
_gain = itemgetter(0)


class _Move(NamedTuple):
    """`gain` is net of the move's cost."""

    gain: float
    assignment: GpuAssignment
    option: MoveOption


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
        # A move is a plain tuple here, since few are ever looked at.
        self._edges: dict[Shape | None, dict[Shape, list[tuple[float, GpuAssignment, MoveOption]]]]
        self._edges = defaultdict(lambda: defaultdict(list))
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
        costs, movers = self._costs, list(self._movers(assignments))
        if not any(each.saved > 0 for _, options in movers for each in options):
            return
        has_free_gpus, has_quotas = bool(self._free), costs.has_quotas
        for assignment, options in movers:
            job, had_gpus = options[0].job, assignment.shape.gpus / len(assignment.jobs)
            vacates = len(assignment.jobs) == 1 and closed.isdisjoint(assignment.gpu_ids)
            if not (vacates or has_free_gpus) or not (assignment.is_new or costs.may_move(job)):
                continue
            edges = self._edges[assignment.shape if vacates else None]
            gain_s, loss_s = costs.spans_s(job, self._candidates_of[job])
            for option in options:
                _, there, saved, cost, _, _ = option
                if not has_quotas or costs.fits_quotas(job, had_gpus, there):
                    gain = saved * (gain_s if saved > 0 else loss_s) - cost
                    edges[there.shape].append((gain, assignment, option))
        for edges in self._edges.values():
            for moves in edges.values():
                moves.sort(key=_gain)

    def _movers(
        self, assignments: Sequence[GpuAssignment]
    ) -> Iterator[tuple[GpuAssignment, list[MoveOption]]]:
        """Each job that has somewhere else to go."""
        candidates_of, costs = self._candidates_of, self._costs
        for assignment in assignments:
            if not assignment.is_new:
                for options in options_of_running(assignment, candidates_of, costs):
                    yield assignment, options
                continue
            options = options_of_start(assignment, candidates_of, costs)
            # With other GPUs to be had, a later round would not let it wait for the vacated ones.
            if options and not any(self._free.fits(each.to.shape) for each in options):
                yield assignment, options

    def _best(self, left: Shape | None) -> Iterator[_Move]:
        """For each other shape, the move from this shape that gains most."""
        for moves in self._edges.get(left, {}).values():
            while moves and moves[-1][1] in self._settled:
                moves.pop()
            if moves:
                yield _Move(*moves[-1])

    def _promising(self, left: Shape | None) -> list[_Move]:
        """The best few of those to free GPUs, and of the others."""
        if left not in self._best_few:
            to_free, others = list[_Move](), list[_Move]()
            for move in sorted(self._best(left), key=_gain, reverse=True):
                (to_free if self._free.fits(move.option.to.shape) else others).append(move)
            self._best_few[left] = to_free[:_MOST_BRANCHES] + others[:_MOST_BRANCHES]
        return self._best_few[left]

    def _chains(self, left: Shape | None) -> Iterator[_Chain]:
        for first in self._promising(left):
            if first.gain > 0:
                yield from self._extensions((first,), first.gain, left)

    def _extensions(
        self, chain: tuple[_Move, ...], gain: float, start: Shape | None
    ) -> Iterator[_Chain]:
        """The chain if it is complete, and what it grows into, up to three moves.

        It grows only while it gains. A ring that pays has a first move from which it gains all the
        way round, and a path is better off without a beginning that loses.
        """
        end, starts = chain[-1].option.to.shape, sum([move.assignment.is_new for move in chain])
        is_complete = starts <= 1 if end == start else not starts and self._free.fits(end)
        if is_complete and self._added_w(chain) <= self._headroom_w:
            if end != start and self._wake_costs.unready:
                gain -= CAUTION * self._wake_costs.energy_j(end, self._free.states_for(end)[0])
            yield _Chain(gain, chain, end == start)
        elif end != start and len(chain) < 3 and all(m.assignment.shape != end for m in chain):
            onward = [move for move in self._promising(end) if move.gain > -gain]
            onward = [move for move in onward if move.option.to.shape != start]
            back = self._edges.get(end, {}).get(start, [])[-1:] if start else []
            for move in (*onward, *(_Move(*each) for each in back if each[0] > -gain)):
                yield from self._extensions((*chain, move), gain + move.gain, start)

    def _added_w(self, chain: Sequence[_Move]) -> float:
        if not self._pricing.is_capped:
            return 0.0
        alone = [move.assignment for move in chain if len(move.assignment.jobs) == 1]
        return sum(move.option.to.least_watts for move in chain) - sum(map(least_watts, alone))

    def _carry_out(self, chosen: _Chain) -> None:
        _, chain, is_ring = chosen
        self._best_few.clear()
        self._headroom_w -= max(0.0, self._added_w(chain))
        self._settled.update(move.assignment for move in chain)
        free = () if is_ring else self._free.take(chain[-1].option.to.shape) or ()
        if any(gpu_id in self._wake_costs.unready for gpu_id in free):
            self._moves.awaited.update(free)
            return
        for number, move in enumerate(chain):
            follower = chain[(number + 1) % len(chain)]
            if move.assignment.is_new:
                self._moves.put_off[move.assignment] = follower.option.job
                continue
            is_last = number == len(chain) - 1 and not is_ring
            destination = free if is_last else follower.assignment.gpu_ids
            reason = _reason(move, chain[number - 1].option.job if number or is_ring else None)
            self._moves.stops.append(Stop(move.option.job.id, reason, destination=destination))

    def _part(self, assignment: GpuAssignment) -> None:
        """Of a pair that does harm and has nowhere to go, the later goes back to the queue."""
        first, second = (self._candidates_of[job] for job in assignment.jobs)
        pair, too_slow = Pair(first, second, assignment.shape), beyond_the_limit(assignment)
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


def _reason(move: _Move, successor: Job | None) -> str:
    _, to, _, _, saving, is_repair = move.option
    estimate = to.best.estimates[0]
    there = f"{place(to.shape)} ({speed(estimate.throughput, estimate.unit)} expected)"
    if len(move.assignment.jobs) > 1:
        there = f"{there}, where it runs alone"
    if is_repair and to.jobs[0].is_timed:
        return f"It moves to {there}, since it may not finish within its time limit where it is."
    if is_repair:
        return f"It moves to {there}, since a job on its present GPU ran below its speed floor."
    if move.gain > 0 or successor is None:
        return f"It moves to {there}: the rest of its work costs {min(saving, 0.99):.0%} less."
    return f"It moves to {there}, since job {successor.id} gains more on its GPUs than it loses."
