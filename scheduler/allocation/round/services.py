"""Sizes services: which replicas to keep, which to add, and the share of the rate that each owes.

A replica to add is an ordinary job in the queue, with its share as its floor. One that serves is
stopped only if others serve in its place.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.common.wording import speed
from scheduler.allocation.costs.candidates import Pricer
from scheduler.allocation.costs.power_curves import has_work_speed
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job, Service
from scheduler.allocation.round.replica_mix import Offer, cheapest_replicas
from scheduler.allocation.state.free_capacity import FreeCapacity, FreeGpus
from scheduler.readiness import NEVER_READY, READY_WITHIN_S

MAKES_WAY = "It makes way for a faster replica, since the service has its maximum."
# Where no replica listens, a new one counts as ready once it has a speed, or has run this long.
_SILENT_START_S = 60.0
_NOT_INTERRUPTED = "A faster GPU needs room for one more replica, so that the service stays up."
_REPLICAS_STOPPING = "It waits for its earlier replicas to stop."
_NO_SPEED_YET = "It has reported no speed yet, so how many replicas its rate needs is not known."
_NO_GPUS = "no more GPUs are free for it"

_Key = TypeVar("_Key")


@dataclass(slots=True)
class Sizing:
    """`running` are the service's replicas, each with its share of the rate as its floor.

    A new replica in `successors` does not start: if it finds a place, the replica that it names is
    stopped for it. `shortfall` says why the rate is not guaranteed even if all of `new` start.
    `meets_rate` says that the running replicas meet it already.
    """

    running: list[Job] = field(default_factory=list)
    new: list[Job] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    successors: dict[Job, Job] = field(default_factory=dict)
    shortfall: str = ""
    meets_rate: bool = False


def size_services(
    waiting: Sequence[Job], running: Sequence[Job], capacity: FreeCapacity, pricer: Pricer
) -> Iterator[tuple[Job, Sizing]]:
    """Each service in turn, with the GPUs that those before it leave."""
    replicas: dict[int, list[Job]] = {}
    for job in running:
        if job.service:
            replicas.setdefault(job.id, []).append(job)
    free = capacity.free_gpus()
    for job in waiting:
        if job.service:
            sizing = _Sizer(job, job.service, replicas.get(job.id, []), pricer).size(free)
            for candidates in pricer.of(sizing.new).values():
                if fitting := list(filter(free.fits, candidates.shapes)):
                    free.take(fitting[0])
            yield job, sizing


class _Sizer:
    def __init__(self, job: Job, service: Service, replicas: Sequence[Job], pricer: Pricer) -> None:

        self._job = job
        self._pricer = pricer
        self._candidates = pricer.of([job])[job]
        self._rate = service.required_rate or 0.0
        self._most = service.max_replicas
        self._vacancies = max(0, service.max_replicas - len(replicas))
        taken = {replica.replica for replica in replicas}
        self._numbers = (number for number in itertools.count() if number not in taken)
        self._sizing = Sizing([replica for replica in replicas if replica.stopping])
        self._is_stopping_one = bool(self._sizing.running)
        self._shape_of = {
            replica: pricer.hardware.shape_of(replica.gpu_ids, replica)
            for replica in sorted(replicas, key=self._order_of_keeping)
            if not replica.stopping
        }
        self._listens = any(replica.is_serving for replica in replicas)

    def size(self, free: FreeGpus) -> Sizing:
        choices, waived = self._candidates.choices, self._candidates.waived
        if not self._rate:
            self._keep_up_to(1, "With no required rate, the service has one replica.")
        elif not choices or waived or not has_work_speed(choices[0].top.estimates[0]):
            self._keep_up_to(self._most, self._over_its_maximum())
            self._sizing.shortfall = self._sizing.shortfall or _NO_SPEED_YET
        else:
            self._meet_the_rate(free)
        if (starting := self._starting()) and not self._sizing.stops:
            self._sizing.shortfall = f"{starting} {self._sizing.shortfall}".rstrip()
        return self._sizing

    def _order_of_keeping(self, replica: Job) -> tuple[bool, bool, int]:
        return not replica.is_serving, self._is_in_doubt(replica), replica.replica

    def _is_in_doubt(self, replica: Job) -> bool:
        """Its node may be silent, and then it is not listed."""
        return not self._pricer.hardware.unavailable_ids.isdisjoint(replica.gpu_ids)

    def _is_ready(self, replica: Job) -> bool:
        """A service that works off a queue may never listen."""
        if replica.started_s is None or self._listens:
            return replica.started_s is not None and replica.is_serving
        return (
            replica.throughput is not None
            or self._pricer.now_s >= replica.started_s + _SILENT_START_S
        )

    def _starting(self) -> str:
        numbers = [
            str(replica.replica)
            for replica in self._shape_of
            if replica.started_s is not None and not replica.is_serving
        ]
        if not numbers:
            return ""
        subject = "Replica {} runs" if len(numbers) == 1 else "Replicas {} run"
        return f"{subject.format(', '.join(numbers))}, and will be listed once ready on GOGH_PORT."

    def _keep_up_to(self, most: int, why_not_more: str) -> None:
        """With no rate to divide, replicas are priced as any job is."""
        live = list(self._shape_of)
        self._sizing.running += map(self._undivided, live[:most])
        self._stop(live[most:], why_not_more)
        if not live and self._vacancies:
            self._sizing.new.append(
                replace(self._undivided(self._job), replica=next(self._numbers))
            )
        elif not live:
            self._sizing.shortfall = _REPLICAS_STOPPING

    def _undivided(self, replica: Job) -> Job:
        """Memory traffic cannot show that a rate is held, so it justifies no lower limit."""
        is_unknown = self._rate and self._candidates.priced.in_traffic
        return _unrated(self._owing(replica, self._rate) if is_unknown else replica)

    def _meet_the_rate(self, free: FreeGpus) -> None:
        sizing, live = self._sizing, list(self._shape_of)
        sizing.meets_rate = sum(map(self._capacity, live)) >= self._rate
        if self._shed(live):
            return
        target = self._target(free)
        guaranteed = sum(low for _, low in target)
        matched, missing, spare = self._match(_shares(target, self._rate))

        # Spare replicas go only when the others are ready and hold the rate, or beyond the maximum.
        if guaranteed >= self._rate and not missing and self._can_do_without(spare, matched):
            self._stop(
                spare, f"The other replicas serve {self._speed(self._rate)} for fewer watts."
            )
            sizing.running += [self._owing(replica, share) for replica, share in matched.items()]
            return
        excess = max(0, len(live) - self._most)
        self._stop(spare[:excess], self._over_its_maximum())
        staying = [(each, self._capacity(each)) for each in (*matched, *spare[excess:])]
        # Those that serve carry the whole rate until the others do.
        serving = [(each, capacity) for each, capacity in staying if each.is_serving]
        owed = dict(_shares(staying, self._rate)) | dict(_shares(serving, self._rate))
        sizing.running += [self._owing(*each) for each in owed.items()]

        sizing.new += [self._new_replica(*each) for each in missing[: self._vacancies]]
        if missing and not self._vacancies and not sizing.meets_rate:
            self._make_way(missing[0], spare[excess:])
        if guaranteed < self._rate:
            self._fall_short(guaranteed, len(target))

    def _shed(self, live: Sequence[Job]) -> bool:
        """Stop replicas that do not serve beside those that do: if too many, or too late."""
        serving = [replica for replica in live if replica.is_serving]
        unready = [replica for replica in live if not replica.is_serving]
        if not serving:
            return False
        if len(live) > self._most:
            shed, reason = unready[self._most - len(live) :], self._over_its_maximum()
        else:
            meets_rate = sum(map(self._capacity, serving)) >= self._rate
            due_s = self._pricer.now_s - READY_WITHIN_S
            late = [one for one in unready if one.started_s is not None and one.started_s < due_s]
            shed, reason = late if meets_rate else [], NEVER_READY
        if shed:
            self._stop(shed, reason)
            staying = [(each, self._capacity(each)) for each in live if each not in shed]
            self._sizing.running += [self._owing(*each) for each in _shares(staying, self._rate)]
        return bool(shed)

    def _can_do_without(self, spare: Sequence[Job], matched: Collection[Job]) -> bool:
        if not any(map(self._is_ready, spare)):
            return all(replica.started_s is not None for replica in matched)
        if any(map(self._is_in_doubt, matched)) and not all(map(self._is_in_doubt, spare)):
            return False
        return all(map(self._is_ready, matched))

    def _capacity(self, replica: Job) -> float:
        shape = self._shape_of[replica]
        curve = self._candidates.curves.get(shape) if shape else None
        return max(point.estimates[0].low for point in curve.usable) if curve else 0.0

    def _target(self, free: FreeGpus) -> Sequence[tuple[Shape, float]]:
        """The replicas to have, each with its guaranteed speed."""
        own, offers = Counter(self._shape_of.values()), []
        room = _room(self._candidates.shapes, free)
        for curve in self._candidates.choices:
            shape = curve.shape
            points = tuple((point.estimates[0].low, point.price) for point in curve.usable)
            offers.append(Offer(shape, points, own[shape], min(room.get(shape, 0), self._most)))
        # While the rate is met, a replica is never stopped to make way for its successor.
        vacancies = 0 if self._job.moves_lose_work else self._vacancies
        most_new = vacancies if self._sizing.meets_rate else self._most
        entries = self._pricer.estimate_cache.entries(self._job.workload)
        key = tuple(offers), self._rate, self._most, most_new
        if key not in entries:
            entries[key] = cheapest_replicas(*key)
        return list(entries[key])

    def _match(
        self, shares: Sequence[tuple[Shape, float]]
    ) -> tuple[Mapping[Job, float], list[tuple[Shape, float]], list[Job]]:
        """The shares that running replicas take, those left, and the spare ones, slowest first."""
        matched, missing, spare = {}, [], list(self._shape_of)
        for shape, share in shares:
            if replica := next((each for each in spare if self._shape_of[each] == shape), None):
                spare.remove(replica)
                matched[replica] = share
            else:
                missing.append((shape, share))
        return matched, missing, sorted(spare, key=self._capacity)

    def _owing(self, replica: Job, share: float) -> Job:
        return replace(replica, min_throughput=max(share, self._job.min_throughput or 0.0))

    def _new_replica(self, shape: Shape, share: float) -> Job:
        """One that is only to save watts is of no use on another type."""
        pin = frozenset({shape.gpu_type}) if self._sizing.meets_rate else self._job.gpu_types
        replica = self._owing(self._job, share)
        return replace(
            replica, replica=next(self._numbers), gpu_types=pin, gpus=shape.gpus, max_gpus=None
        )

    def _make_way(self, wanted: tuple[Shape, float], spare: Sequence[Job]) -> None:
        """At its maximum, a service trades one replica at a time for a faster, but not its last."""
        sizing = self._sizing
        if self._is_stopping_one or sizing.stops or not spare:
            sizing.shortfall = _REPLICAS_STOPPING
            return
        sizing.shortfall = self._short_by(sum(map(self._capacity, self._shape_of)), self._at_most())
        if self._listens and len(self._shape_of) == 1:
            sizing.shortfall += f" {_NOT_INTERRUPTED}"
        elif all(map(self._is_ready, self._shape_of)):
            shape, share = wanted
            successor = self._new_replica(shape, max(share, self._capacity(spare[0]) * 1.01))
            sizing.new.append(successor := replace(successor, destination=()))
            sizing.successors[successor] = spare[0]

    def _fall_short(self, guaranteed: float, replicas: int) -> None:
        sizing, is_at_most = self._sizing, replicas >= self._most
        cause = self._at_most() if is_at_most else _NO_GPUS
        sizing.shortfall = sizing.shortfall or self._short_by(guaranteed, cause)
        if not is_at_most and len(sizing.new) < self._vacancies:
            # It keeps the service's place in the queue.
            sizing.new.append(replace(_unrated(self._job), replica=next(self._numbers)))

    def _stop(self, replicas: Sequence[Job], reason: str) -> None:
        self._sizing.stops += [Stop(replica.id, reason, replica.replica) for replica in replicas]
        self._sizing.running += [replace(replica, stopping=True) for replica in replicas]

    def _speed(self, throughput: float) -> str:
        return speed(throughput, self._candidates.choices[0].top.estimates[0].unit)

    def _short_by(self, guaranteed: float, cause: str) -> str:
        figures = f"{self._speed(guaranteed)} of the {self._speed(self._rate)} required"
        return f"Its replicas can guarantee {figures}, and {cause}."

    def _at_most(self) -> str:
        return f"it has its maximum of {self._most}"

    def _over_its_maximum(self) -> str:
        return f"The service has more replicas than its maximum of {self._most}."


def _unrated(job: Job) -> Job:
    return replace(job, service=Service())


def _shares(speeds: Sequence[tuple[_Key, float]], rate: float) -> list[tuple[_Key, float]]:
    """The rate, divided in proportion to the speeds, and never more than those."""
    load = min(1.0, rate / (sum(each for _, each in speeds) or rate)) * (1 - 1e-9)
    return [(key, each * load) for key, each in speeds]


def _room(shapes: Sequence[Shape], free: FreeGpus) -> dict[Shape, int]:
    """How many replicas fit in each shape. A mixed class has only what narrower ones do not."""
    room: dict[Shape, int] = {}
    for shape in sorted(filter(free.fits, shapes), key=lambda each: len(each.gpu_class.members)):
        within = (each for each in room if each[1:] == shape[1:])
        counted = sum(room[each] for each in within if shape.gpu_class.covers(each.gpu_class))
        parts = free.parts(shape.gpu_class, shape.gpus_per_node)
        room[shape] = max(0, parts // shape.nodes - counted)
    return room
