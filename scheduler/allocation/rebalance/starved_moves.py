"""Moves jobs that are starved of input to nodes with more to spare, onto free GPUs or by a swap."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.wording import host_share, place, speed
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.host_options import with_best_share
from scheduler.allocation.rebalance.moves import Moves
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.node_jobs import most_spare
from scheduler.hosts.shares import Share


class _Target(NamedTuple):
    """GPUs of one node, and the share that is `available` with them once `leaver` has gone."""

    node: str
    gpu_ids: tuple[str, ...]
    available: Share
    leaver: GpuAssignment | None = None


class _Offer(NamedTuple):
    gain: float
    target: _Target
    curve: PowerCurve
    share: Share


class StarvedMover:
    """`node_jobs` include the round's starts, on `taken` GPUs. No job may go to `closed` ones."""

    def __init__(
        self, draft: Draft, taken: Collection[str], closed: Collection[str], costs: MoveCosts
    ) -> None:
        self._node_jobs = draft.node_jobs
        self._candidates_of = draft.context.candidates_of
        self._hardware = draft.context.hardware
        self._capacity = draft.context.capacity
        self._taken = taken
        self._closed = closed
        self._costs = costs
        self._lone: dict[Shape, list[GpuAssignment]] = defaultdict(list)
        self._targets: dict[tuple[Shape, bool], dict[str, _Target]] = {}
        self._best_targets: dict[tuple[Shape, bool], list[_Target]] = {}
        self._changed: set[str] = set()

    def choose(self, assignments: Sequence[GpuAssignment], most: int) -> Moves:
        """A node takes part in one move in a round, so that what it can spare is counted once."""
        moves, may_move = Moves(), self._costs.may_move
        starved = [each for each in assignments if each.curve.is_starved and may_move(each.jobs[0])]
        starved = [each for each in starved if len(each.jobs) == each.curve.shape.nodes == 1]
        if not starved:
            return moves
        for assignment in assignments:
            if len(assignment.jobs) == assignment.shape.nodes == 1:
                self._lone[assignment.shape].append(assignment)
        gains = {each: offer.gain for each in starved if (offer := self._best(each))}
        for assignment in sorted(gains, key=lambda each: -gains[each]):
            if len(moves.stops) + 2 > most:
                break
            if self._node_of(assignment) not in self._changed and (offer := self._best(assignment)):
                self._carry_out(assignment, offer, moves)
        return moves

    def _best(self, assignment: GpuAssignment) -> _Offer | None:
        offers = (offer for offer in self._offers(assignment) if offer.gain > 0)
        return max(offers, key=lambda offer: offer.gain, default=None)

    def _offers(self, assignment: GpuAssignment) -> Iterator[_Offer]:
        job, here, costs = assignment.jobs[0], assignment.curve, self._costs
        candidates, may_swap = self._candidates_of[job], self._is_open(assignment)
        for base in candidates.choices:
            if base.shape.nodes > 1 or (base.least_watts > here.least_watts):
                continue
            if not costs.fits_quotas(job, here.shape.gpus, base):
                continue
            targets = self._most_spare(base.shape, by_swap=False)
            if may_swap and base.shape == here.shape:
                targets = [*targets, *self._most_spare(base.shape, by_swap=True)]
            for target in targets:
                node, available = target.node, target.available
                there, share = with_best_share(job, base, node, available, self._node_jobs)
                if there is base or node == self._node_of(assignment):
                    continue
                gain = costs.worth(job, candidates, here.best.price - there.best.price)
                gain -= costs.of_moving(candidates, there) + self._cost_of_leaving(target.leaver)
                yield _Offer(gain, target, there, share)

    def _cost_of_leaving(self, leaver: GpuAssignment | None) -> float:
        if leaver is None:
            return 0.0
        if leaver.is_new:
            return self._costs.of_putting_off
        return self._costs.of_moving(self._candidates_of[leaver.jobs[0]], leaver.curve)

    def _most_spare(self, shape: Shape, by_swap: bool) -> list[_Target]:
        key = shape, by_swap
        if key not in self._targets:
            targets = self._targets_by_swap(shape) if by_swap else self._free_targets(shape)
            self._targets[key] = {target.node: target for target in targets}
        if key not in self._best_targets:
            spare = {
                n: t.available for n, t in self._targets[key].items() if n not in self._changed
            }
            self._best_targets[key] = [self._targets[key][node] for node in most_spare(spare)]
        return self._best_targets[key]

    def _free_targets(self, shape: Shape) -> Iterator[_Target]:
        free = self._capacity.free_by_node(shape.gpu_class, without={*self._taken, *self._closed})
        for node, gpu_ids in free.items():
            if len(gpu_ids) >= shape.gpus:
                best, _ = self._capacity.topology.split(gpu_ids, shape.gpus)
                yield _Target(node, tuple(best), self._node_jobs.spare(node))

    def _targets_by_swap(self, shape: Shape) -> Iterator[_Target]:
        """On each node, the GPUs of a job whose guaranteed share is enough wherever it goes."""
        leavers: dict[str, GpuAssignment] = {}
        for assignment in self._lone[shape]:
            job = assignment.jobs[0]
            if assignment.curve.base.is_starved or job.service or not self._is_open(assignment):
                continue
            if assignment.is_new:
                if not self._most_spare(shape, by_swap=False):
                    leavers[self._node_of(assignment)] = assignment
            elif self._costs.may_move(job) and job.deadline_s is None:
                leavers.setdefault(self._node_of(assignment), assignment)
        for node, leaver in leavers.items():
            candidates = self._candidates_of[leaver.jobs[0]]
            freed = self._node_jobs.demand(
                candidates, shape, self._hardware.node_classes[node]
            ).full
            yield _Target(node, leaver.gpu_ids, self._node_jobs.spare(node).plus(freed), leaver)

    def _carry_out(self, assignment: GpuAssignment, offer: _Offer, moves: Moves) -> None:
        job, target, estimate = assignment.jobs[0], offer.target, offer.curve.best.estimates[0]
        reason = (
            f"It moves to {place(offer.curve.shape)} on {target.node}, which can spare "
            f"{host_share(offer.share)} for its input "
            f"({speed(estimate.throughput, estimate.unit)} expected)."
        )
        moves.stops.append(Stop(job.id, reason, destination=target.gpu_ids))
        if target.leaver and target.leaver.is_new:
            moves.put_off[target.leaver] = job
        elif target.leaver:
            why = f"It swaps nodes with job {job.id}, which needs the spare resources of this node."
            moves.stops.append(Stop(target.leaver.jobs[0].id, why, destination=assignment.gpu_ids))
        self._changed.update((target.node, self._node_of(assignment)))
        self._best_targets.clear()

    def _is_open(self, assignment: GpuAssignment) -> bool:
        return not any(gpu_id in self._closed for gpu_id in assignment.gpu_ids)

    def _node_of(self, assignment: GpuAssignment) -> str:
        return self._hardware.gpus[assignment.gpu_ids[0]].node
