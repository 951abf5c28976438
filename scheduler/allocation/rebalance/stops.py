"""Chooses the running jobs that stop: for a higher priority, for a move, or to take turns."""

from dataclasses import replace

from scheduler.allocation.costs.move_costs import MoveCosts, most_moving
from scheduler.allocation.model.plan import HostPolicy, PolicyName, Stop
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.node_shares import divide_nodes
from scheduler.allocation.queue.reservations import reserved_gpu_ids
from scheduler.allocation.rebalance.moves import Mover, Moves
from scheduler.allocation.rebalance.preemption import preempt
from scheduler.allocation.rebalance.starved_moves import StarvedMover
from scheduler.allocation.rebalance.time_slicing import take_turns
from scheduler.allocation.round.services import MAKES_WAY


def choose_stops(draft: Draft) -> Draft:
    """Adds the stops. A start that is to get a moving job's GPUs waits for them instead."""
    moves, sizings = _choose(draft), draft.context.sizings.values()
    successors = {new: old for sizing in sizings for new, old in sizing.successors.items()}
    for assignment in draft.starts if successors else ():
        if old := successors.get(assignment.jobs[0]):
            moves.stops.append(Stop(old.id, MAKES_WAY, old.replica, assignment.gpu_ids))
            moves.put_off[assignment] = old
    if moves.put_off:
        starts = [each for each in draft.starts if each not in moves.put_off]
        displaced = {each.jobs[0]: leaver for each, leaver in moves.put_off.items()}
        draft = divide_nodes(replace(draft, starts=starts, displaced=displaced))
    draft = replace(draft, awaited=frozenset(moves.awaited))
    if not moves.stops:
        return draft
    leaving = {(stop.job_id, stop.replica) for stop in moves.stops}
    return replace(draft, stops=moves.stops, running=[a.stopping(leaving) for a in draft.running])


def _choose(draft: Draft) -> Moves:
    """Only the first kind of stop that applies is used in a round."""
    context, policy = draft.context, draft.context.policy
    if any(each.for_watts for each in draft.reservations):
        return Moves()
    # A move or a turn counts on finding its GPUs' share of the host, and on needing no more.
    overdrawn = draft.node_jobs.overdrawn_nodes() if context.capacity.claims else ()
    crowded = {gpu_id for node in overdrawn for gpu_id in context.hardware.gpu_ids_on[node]}
    is_urgent = any(r.job.priority > context.lowest_running_priority for r in draft.reservations)
    if policy.preemption and is_urgent and (stops := preempt(draft, crowded)):
        return Moves(stops)
    if policy.name != PolicyName.GOGH or not policy.moves:
        return Moves()
    costs = MoveCosts(context.now_s, context.pricing, draft.quotas_left())
    moves = _moves(draft, crowded, costs)
    if policy.order.takes_turns and not moves.stops:
        moves.stops += take_turns(draft, crowded.union(context.capacity.unready), costs)
    return moves


def _moves(draft: Draft, crowded: set[str], costs: MoveCosts) -> Moves:
    context, candidates_of = draft.context, draft.context.candidates_of
    staying = [each for each in (*draft.running, *draft.starts) if not each.is_stopping]
    most = most_moving(len(staying)) - len(context.incoming.moving)
    movable = [a for a in staying if not any(candidates_of[j].may_be_oversize for j in a.jobs)]
    # A swap would delay the moment when several reserved GPUs are free. One is soon found again.
    gathered = reserved_gpu_ids(each for each in draft.reservations if each.gathers_gpus)
    closed = context.hardware.unavailable_ids.union(crowded, gathered)
    taken = draft.taken | reserved_gpu_ids(draft.reservations) | crowded
    if context.pricing.hosts is not HostPolicy.PROPORTIONAL:
        moves = StarvedMover(draft, taken, closed.union(context.capacity.unready), costs).choose(
            movable, most
        )
        if moves.stops:
            return moves
    return Mover(draft, taken, costs).choose(movable, closed, most)
