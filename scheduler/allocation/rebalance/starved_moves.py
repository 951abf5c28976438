"""Moves starved jobs to nodes that can feed them: onto free GPUs, or in place of a frugal job."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.common.wording import host_share, place, speed
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.power_curves import Ladder
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.placement.host_options import best_fed
from scheduler.allocation.rebalance.moves import Moves
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.node_jobs import Tenants, roomiest
from scheduler.hosts.shares import Share


class _Seat(NamedTuple):
    """GPUs of one node, and the room that a job would find with them once `leaver` has gone."""

    node: str
    gpu_ids: tuple[str, ...]
    room: Share
    leaver: Tenancy | None = None


class _Offer(NamedTuple):
    gain: float
    seat: _Seat
    ladder: Ladder
    share: Share


class Feeder:
    """`tenants` include the round's starts, on `taken` GPUs. No job may go to `closed` ones."""

    def __init__(
        self,
        tenants: Tenants,
        room: Room,
        taken: Collection[str],
        closed: Collection[str],
        costs: MoveCosts,
        pricing: Pricing,
    ) -> None:
        self._tenants = tenants
        self._menu_of = tenants.menu_of
        self._hardware = tenants.hardware
        self._room = room
        self._taken = taken
        self._closed = closed
        self._costs = costs
        self._pricing = pricing
        self._lone: dict[Slot, list[Tenancy]] = defaultdict(list)
        self._seats: dict[tuple[Slot, bool], dict[str, _Seat]] = {}
        self._best_seats: dict[tuple[Slot, bool], list[_Seat]] = {}
        self._changed: set[str] = set()

    def choose(self, tenancies: Sequence[Tenancy], most: int) -> Moves:
        """A node takes part in one move in a round, so that what it can spare is counted once."""
        moves, may_move = Moves(), self._costs.may_move
        starved = [each for each in tenancies if each.ladder.is_starved and may_move(each.jobs[0])]
        starved = [each for each in starved if len(each.jobs) == each.ladder.slot.nodes == 1]
        if not starved:
            return moves
        for tenancy in tenancies:
            if len(tenancy.jobs) == tenancy.ladder.slot.nodes == 1:
                self._lone[tenancy.ladder.slot].append(tenancy)
        hopes = {tenancy: offer.gain for tenancy in starved if (offer := self._best(tenancy))}
        for tenancy in sorted(hopes, key=lambda tenancy: -hopes[tenancy]):
            if len(moves.stops) + 2 > most:
                break
            if self._node_of(tenancy) not in self._changed and (offer := self._best(tenancy)):
                self._carry_out(tenancy, offer, moves)
        return moves

    def _best(self, tenancy: Tenancy) -> _Offer | None:
        offers = (offer for offer in self._offers(tenancy) if offer.gain > 0)
        return max(offers, key=lambda offer: offer.gain, default=None)

    def _offers(self, tenancy: Tenancy) -> Iterator[_Offer]:
        job, here, costs = tenancy.jobs[0], tenancy.ladder, self._costs
        menu, may_swap = self._menu_of[job], self._is_open(tenancy)
        for sure in menu.choices:
            if sure.slot.nodes > 1 or (sure.least_watts > here.least_watts):
                continue
            if not costs.fits_quotas(job, here.slot.gpus, sure):
                continue
            seats = self._roomiest(sure.slot, by_swap=False)
            if may_swap and sure.slot == here.slot:
                seats = [*seats, *self._roomiest(sure.slot, by_swap=True)]
            for seat in seats:
                host = self._hardware.hosts[seat.node]
                there, share = best_fed(menu, sure, host, seat.room, self._tenants, self._pricing)
                if there is sure or seat.node == self._node_of(tenancy):
                    continue
                gain = costs.worth(job, menu, here.best.price - there.best.price)
                gain -= costs.of_moving(menu, there) + self._cost_of_leaving(seat.leaver)
                yield _Offer(gain, seat, there, share)

    def _cost_of_leaving(self, leaver: Tenancy | None) -> float:
        if leaver is None:
            return 0.0
        if leaver.is_new:
            return self._costs.of_putting_off
        return self._costs.of_moving(self._menu_of[leaver.jobs[0]], leaver.ladder)

    def _roomiest(self, slot: Slot, by_swap: bool) -> list[_Seat]:
        key = slot, by_swap
        if key not in self._seats:
            seats = self._seats_by_swap(slot) if by_swap else self._free_seats(slot)
            self._seats[key] = {seat.node: seat for seat in seats}
        if key not in self._best_seats:
            rooms = {n: seat.room for n, seat in self._seats[key].items() if n not in self._changed}
            self._best_seats[key] = [self._seats[key][node] for node in roomiest(rooms)]
        return self._best_seats[key]

    def _free_seats(self, slot: Slot) -> Iterator[_Seat]:
        free = self._room.free_by_node(slot.card, without={*self._taken, *self._closed})
        for node, gpu_ids in free.items():
            if len(gpu_ids) >= slot.gpus:
                yield _Seat(node, tuple(gpu_ids[: slot.gpus]), self._tenants.spare(node))

    def _seats_by_swap(self, slot: Slot) -> Iterator[_Seat]:
        """On each node, that of a job which its share is sure to feed wherever it goes."""
        leavers: dict[str, Tenancy] = {}
        for tenancy in self._lone[slot]:
            job = tenancy.jobs[0]
            if tenancy.ladder.sure.is_starved or job.service or not self._is_open(tenancy):
                continue
            if tenancy.is_new:
                if not self._roomiest(slot, by_swap=False):
                    leavers[self._node_of(tenancy)] = tenancy
            elif self._costs.may_move(job) and job.deadline_s is None:
                leavers.setdefault(self._node_of(tenancy), tenancy)
        for node, leaver in leavers.items():
            menu, host = self._menu_of[leaver.jobs[0]], self._hardware.hosts[node]
            room = self._tenants.spare(node).plus(self._tenants.appetite(menu, slot, host).demand)
            yield _Seat(node, leaver.gpu_ids, room, leaver)

    def _carry_out(self, tenancy: Tenancy, offer: _Offer, moves: Moves) -> None:
        job, seat, estimate = tenancy.jobs[0], offer.seat, offer.ladder.best.estimates[0]
        reason = (
            f"It moves to {place(offer.ladder.slot)} on {seat.node}, which can spare "
            f"{host_share(offer.share)} for its input "
            f"({speed(estimate.throughput, estimate.unit)} expected)."
        )
        moves.stops.append(Stop(job.id, reason, destination=seat.gpu_ids))
        if seat.leaver and seat.leaver.is_new:
            moves.put_off[seat.leaver] = job
        elif seat.leaver:
            why = f"It trades nodes with job {job.id}, which needs what this one can spare."
            moves.stops.append(Stop(seat.leaver.jobs[0].id, why, destination=tenancy.gpu_ids))
        self._changed.update((seat.node, self._node_of(tenancy)))
        self._best_seats.clear()

    def _is_open(self, tenancy: Tenancy) -> bool:
        return not any(gpu_id in self._closed for gpu_id in tenancy.gpu_ids)

    def _node_of(self, tenancy: Tenancy) -> str:
        return self._hardware.gpus[tenancy.gpu_ids[0]].node
