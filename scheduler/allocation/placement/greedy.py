"""Walks the queue and gives each job the cheapest place that is left.

The walk is the plan of the baselines, and of any policy when the solver fails. It also tells the
solver which jobs are due: those ahead of the first one that has to wait.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.quotas import Charges
from scheduler.allocation.model.snapshot import AccountKey, Job, PowerState
from scheduler.allocation.placement.options import JobClass, Option, Options
from scheduler.allocation.queue.reservations import Reservation, Reserver
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.host_claims import Admits


@dataclass(frozen=True, slots=True)
class Walk:
    """`is_cheapest` says that no job which it places has a cheaper option.

    The jobs `over_quota` do not start. Each is the first that does not fit a quota, or is behind
    that job under the same quota and would otherwise use the quota up as it came free.
    `used` are the options that it took.
    """

    assignments: Sequence[GpuAssignment]
    due: frozenset[Job]
    reservations: Sequence[Reservation]
    is_cheapest: bool
    over_quota: Mapping[Job, AccountKey]
    used: frozenset[Option]

    @property
    def reservation(self) -> Reservation | None:
        """That of the first job to wait. The solver may still find that one a place."""
        return self.reservations[0] if self.reservations else None


_NO_WALK = Walk((), frozenset(), (), True, {}, frozenset())


def walk_queue(priced: Options, is_backfill: bool) -> Walk:
    """In a backfill, a job that finds no place is passed over and gets no reservation."""
    context, capacity, class_of, _ = priced
    if not class_of:
        return _NO_WALK
    placer = _Placer(priced, None if is_backfill else context.rng())
    reserver = Reserver(capacity, context.snapshot.running, context.now_s, context.policy)
    due: set[Job] = set()
    reservations: list[Reservation] = []
    blocked: set[JobClass] = set()
    over_quota: dict[Job, AccountKey] = {}
    full: set[AccountKey] = set()
    for job, job_class in class_of.items():
        if full and (account := next((p for p in job_class.quotas if p in full), None)):
            over_quota[job] = account
            continue
        if job_class in blocked:
            continue
        if placer.place(job, job_class):
            if not reservations:
                due.add(job)
            continue
        blocked.add(job_class)
        # A job that could not run anyway keeps no quota from others.
        if job_class.quotas and context.could_run(job) and (account := placer.lacks_quota(job)):
            over_quota[job] = account
            if capacity.quotas.will_allow(job, job_class.candidates.fewest_gpus):
                full.add(account)
            continue
        if is_backfill:
            continue
        if not reservations and placer.lacks_only_watts(job_class):
            reservations.append(Reservation(job, for_watts=True))
            break
        if capacity.claims and capacity.claims.is_greedy:
            continue
        if reservation := reserver.choose(job, job_class.candidates, placer.assigned):
            reservations.append(reservation)
            placer.reserve(reservation)
    assignments = list(placer.assignments.values())
    used = frozenset(placer.used)
    return Walk(assignments, frozenset(due), reservations, placer.is_cheapest, over_quota, used)


class _Placer:
    """What is left of the cluster, part of the way through the queue."""

    def __init__(self, priced: Options, rng: random.Random | None) -> None:
        context, capacity, _, options = priced
        self._candidates_of = context.candidates_of
        self.assignments: dict[tuple[str, ...], GpuAssignment] = {}
        self.assigned: set[str] = set()
        self.used: set[Option] = set()
        self.is_cheapest = True
        self._capacity = capacity
        self._rng = rng
        self._free = capacity.free_gpus()
        self._claims = capacity.claims and capacity.claims.afresh()
        self._spare = dict(capacity.spare)
        self._headroom_w = capacity.headroom_w
        self._quotas = capacity.quotas.copy()
        self._used_up: set[tuple[Shape, PowerState]] = set()
        self._reserved: frozenset[str] = frozenset()
        self._started_alone: dict[tuple[JobClass, Shape], list[GpuAssignment]] = defaultdict(list)
        self._joinable: dict[JobClass, list[Job]] = {}
        self._options: dict[JobClass, list[Option]] = defaultdict(list)
        self._least_price: dict[JobClass, float] = {}
        for option in sorted(options, key=_preference):
            price = option.price / len(option.classes)
            for job_class in option.classes:
                self._options[job_class].append(option)
                self._least_price[job_class] = min(price, self._least_price.get(job_class, price))

    def place(self, job: Job, job_class: JobClass) -> bool:
        options = self._options.get(job_class, [])
        for option in self._shuffled(options, self._rng) if self._rng else options:
            if not option.is_shared and (option.curve.shape, option.deepest) in self._used_up:
                continue
            if option.joins:
                assignment = self._join(job, option, option.joins)
            elif option.is_shared:
                assignment = self._pair_up(job, job_class, option)
            else:
                assignment = self._start_alone(job, job_class, option)
            if assignment:
                self.assignments[assignment.gpu_ids] = assignment
                self.assigned.update(assignment.gpu_ids)
                self.used.add(option)
                if len(option.classes) > 1 or option.price > self._least_price[job_class]:
                    self.is_cheapest = False
                return True
        return False

    def lacks_quota(self, job: Job) -> AccountKey | None:
        fewest_gpus = self._candidates_of[job].fewest_gpus
        return self._quotas.first_short(self._quotas.charges(job, fewest_gpus))

    def lacks_only_watts(self, job_class: JobClass) -> bool:
        return any(
            not option.is_shared
            and option.watts <= self._capacity.most_w
            and self._free.fits(option.curve.shape, self._admits(option))
            for option in self._options.get(job_class, [])
        )

    def reserve(self, reservation: Reservation) -> None:
        self._reserved |= reservation.gpu_ids
        self._quotas.charge(reservation.job, reservation.job.gpus)
        self._free = self._capacity.free_gpus(without=self.assigned | self._reserved)

    def _shuffled(self, options: Sequence[Option], rng: random.Random) -> list[Option]:
        """Awake and few nodes first, then a class with a chance in proportion to its free GPUs."""

        def draw(option: Option) -> tuple[PowerState, int, float]:
            shape = option.curve.shape
            free = self._free.parts(shape.gpu_class, 1, option.deepest)
            return option.deepest, shape.nodes, rng.expovariate(free or 1e-9)

        return sorted(options, key=draw)

    def _admits(self, option: Option) -> Admits | None:
        return self._claims.admits(option.members, option.curve.shape) if self._claims else None

    def _fits_a_partner(self, first: JobClass, option: Option, gpu_ids: Sequence[str]) -> bool:
        claims = self._claims
        return not claims or claims.book_partner(first.candidates, option.curve.shape, gpu_ids[0])

    def _start_alone(self, job: Job, job_class: JobClass, option: Option) -> GpuAssignment | None:
        shape, spare = option.curve.shape, self._spare.get(option.curve.shape.gpu_class)
        is_short = spare is not None and not option.takes.fits(spare)
        if option.watts > self._headroom_w or (is_short and option.has_larger_share):
            return None
        if not self._quotas.allows(charges := option.charges):
            return None
        if not (gpu_ids := self._free.take(shape, self._admits(option), option.deepest)):
            if not self._claims:
                self._used_up.add((shape, option.deepest))
            return None
        self._headroom_w -= option.watts
        self._quotas.take(charges)
        if self._claims:
            self._claims.book(option.members, shape, gpu_ids)
        if spare is not None:
            self._spare[shape.gpu_class] = spare.minus(option.takes)
            self.is_cheapest &= not is_short
        assignment = GpuAssignment((job,), gpu_ids, option.curve.base)
        self._started_alone[job_class, shape].append(assignment)
        return assignment

    def _join(self, job: Job, option: Option, joins: JobClass) -> GpuAssignment | None:
        if joins not in self._joinable:
            self._joinable[joins] = list(joins.jobs)
        joinable = self._joinable[joins]
        while joinable and option.watts <= self._headroom_w and self._quotas.allows(option.charges):
            partner = joinable.pop()
            is_open = self._reserved.isdisjoint(partner.gpu_ids)
            if is_open and self._fits_a_partner(joins, option, partner.gpu_ids):
                self._headroom_w -= option.watts
                self._quotas.take(option.charges)
                return GpuAssignment((partner, job), partner.gpu_ids, option.curve)
        return None

    def _pair_up(self, job: Job, job_class: JobClass, option: Option) -> GpuAssignment | None:
        first, second = option.classes
        partner_class = first if second is job_class else second
        started = self._started_alone.get((partner_class, option.curve.shape))
        if not started:
            return None
        added_w = option.watts - started[-1].curve.least_watts
        added: Charges = {p: g for p, g in option.charges.items() if p not in partner_class.quotas}
        if added_w > self._headroom_w or not self._quotas.allows(added):
            return None
        if not self._fits_a_partner(partner_class, option, started[-1].gpu_ids):
            return None
        self._headroom_w -= added_w
        self._quotas.take(added)
        earlier = started.pop()
        jobs = (*earlier.jobs, job) if second is job_class else (job, *earlier.jobs)
        return GpuAssignment(jobs, earlier.gpu_ids, option.curve)


def _preference(option: Option) -> tuple[bool, int, float]:
    """A GPU of one's own comes first, and no more of them than are needed; then the price."""
    return option.is_shared, option.curve.shape.gpus, option.price / len(option.classes)
