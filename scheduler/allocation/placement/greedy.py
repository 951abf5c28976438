"""Walks the queue and gives each job the cheapest place that is left.

The walk is the plan of the baselines, and of any policy when the solver fails. It also tells the
solver which jobs are due: those ahead of the first one that has to wait.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.quotas import Charges
from scheduler.allocation.model.snapshot import AccountKey, Job
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.queue.reservations import Hold, Holder
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.host_claims import Admits


@dataclass(frozen=True, slots=True)
class Walk:
    """`is_cheapest` says that no job which it places has a cheaper option.

    The jobs `over_quota` do not start. Each is the first that a quota has no room for, or is behind
    that job under the same quota, and would otherwise take the room as it came free.
    """

    tenancies: Sequence[Tenancy]
    due: frozenset[Job]
    holds: Sequence[Hold]
    is_cheapest: bool
    over_quota: Mapping[Job, AccountKey]

    @property
    def hold(self) -> Hold | None:
        """That of the first job to wait. The solver may still find that one a place."""
        return self.holds[0] if self.holds else None


def walk_queue(
    class_of: Mapping[Job, JobClass],
    options: Sequence[Option],
    room: Room,
    holder: Holder | None,
    dice: random.Random | None = None,
) -> Walk:
    """`class_of` is in queue order. With `dice`, each job takes a free GPU at random.

    With no `holder`, a job that finds no place is passed over.
    """
    placer = _Placer(options, room, dice)
    due: set[Job] = set()
    holds: list[Hold] = []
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
            if not holds:
                due.add(job)
            continue
        blocked.add(job_class)
        if job_class.quotas and (account := placer.lacks_quota(job, job_class)):
            over_quota[job] = account
            if room.quotas.will_have_room(job, job_class.menu.fewest_gpus):
                full.add(account)
            continue
        if not holder:
            continue
        if not holds and placer.lacks_only_watts(job_class):
            holds.append(Hold(job, for_watts=True))
            break
        if room.claims and room.claims.is_greedy:
            continue
        if hold := holder.choose(job, job_class.menu, placer.assigned):
            holds.append(hold)
            placer.withhold(hold)
    tenancies = list(placer.tenancies.values())
    return Walk(tenancies, frozenset(due), holds, placer.is_cheapest, over_quota)


class _Placer:
    """What is left of the cluster, part of the way through the queue."""

    def __init__(self, options: Sequence[Option], room: Room, dice: random.Random | None) -> None:
        self.tenancies: dict[tuple[str, ...], Tenancy] = {}
        self.assigned: set[str] = set()
        self.is_cheapest = True
        self._room = room
        self._dice = dice
        self._free = room.free_gpus()
        self._claims = room.claims and room.claims.afresh()
        self._spare = dict(room.spare)
        self._headroom_w = room.headroom_w
        self._quotas = room.quotas.copy()
        self._held: frozenset[str] = frozenset()
        self._started_alone: dict[tuple[JobClass, Slot], list[Tenancy]] = defaultdict(list)
        self._hosts: dict[JobClass, list[Job]] = {}
        self._options: dict[JobClass, list[Option]] = defaultdict(list)
        self._least_price: dict[JobClass, float] = {}
        for option in sorted(options, key=_preference):
            price = option.price / len(option.classes)
            for job_class in option.classes:
                self._options[job_class].append(option)
                self._least_price[job_class] = min(price, self._least_price.get(job_class, price))

    def place(self, job: Job, job_class: JobClass) -> bool:
        options = self._options.get(job_class, [])
        for option in self._shuffled(options, self._dice) if self._dice else options:
            if option.host:
                tenancy = self._join(job, option, option.host)
            elif option.is_shared:
                tenancy = self._pair_up(job, job_class, option)
            else:
                tenancy = self._start_alone(job, job_class, option)
            if tenancy:
                self.tenancies[tenancy.gpu_ids] = tenancy
                self.assigned.update(tenancy.gpu_ids)
                if len(option.classes) > 1 or option.price > self._least_price[job_class]:
                    self.is_cheapest = False
                return True
        return False

    def lacks_quota(self, job: Job, job_class: JobClass) -> AccountKey | None:
        """A job that could not run anyway keeps no quota from others."""
        if not job_class.menu.can_be_served(self._room.hardware):
            return None
        return self._quotas.first_short(self._quotas.charges(job, job_class.menu.fewest_gpus))

    def lacks_only_watts(self, job_class: JobClass) -> bool:
        return any(
            not option.is_shared
            and option.watts <= self._room.most_w
            and self._free.fits(option.ladder.slot, self._admits(option))
            for option in self._options.get(job_class, [])
        )

    def withhold(self, hold: Hold) -> None:
        self._held |= hold.gpu_ids
        self._quotas.take(self._quotas.charges(hold.job, hold.job.gpus))
        self._free = self._room.free_gpus(without=self.assigned | self._held)

    def _shuffled(self, options: Sequence[Option], dice: random.Random) -> list[Option]:
        """Fewest nodes first, and then a card with a chance in proportion to its free GPUs."""

        def lot(option: Option) -> tuple[int, float]:
            slot = option.ladder.slot
            return slot.nodes, dice.expovariate(self._free.parts(slot.card) or 1e-9)

        return sorted(options, key=lot)

    def _admits(self, option: Option) -> Admits | None:
        return self._claims.admits(option.menus, option.ladder.slot) if self._claims else None

    def _has_room_for_two(self, first: JobClass, option: Option, gpu_ids: Sequence[str]) -> bool:
        claims = self._claims
        return not claims or claims.book_partner(first.menu, option.ladder.slot, gpu_ids[0])

    def _start_alone(self, job: Job, job_class: JobClass, option: Option) -> Tenancy | None:
        slot, spare = option.ladder.slot, self._spare.get(option.ladder.slot.card)
        is_short = spare is not None and not option.takes.fits(spare)
        if option.watts > self._headroom_w or (is_short and option.is_fed):
            return None
        if not self._quotas.allows(charges := option.charges):
            return None
        if not (gpu_ids := self._free.take(slot, self._admits(option))):
            return None
        self._headroom_w -= option.watts
        self._quotas.take(charges)
        if self._claims:
            self._claims.book(option.menus, slot, gpu_ids)
        if spare is not None:
            self._spare[slot.card] = spare.minus(option.takes)
            self.is_cheapest &= not is_short
        tenancy = Tenancy((job,), gpu_ids, option.ladder.sure)
        self._started_alone[job_class, slot].append(tenancy)
        return tenancy

    def _join(self, job: Job, option: Option, host_class: JobClass) -> Tenancy | None:
        if host_class not in self._hosts:
            self._hosts[host_class] = list(host_class.jobs)
        hosts = self._hosts[host_class]
        while hosts and option.watts <= self._headroom_w and self._quotas.allows(option.charges):
            host = hosts.pop()
            if self._held.isdisjoint(host.gpu_ids) and self._has_room_for_two(
                host_class, option, host.gpu_ids
            ):
                self._headroom_w -= option.watts
                self._quotas.take(option.charges)
                return Tenancy((host, job), host.gpu_ids, option.ladder)
        return None

    def _pair_up(self, job: Job, job_class: JobClass, option: Option) -> Tenancy | None:
        first, second = option.classes
        partner_class = first if second is job_class else second
        started = self._started_alone.get((partner_class, option.ladder.slot))
        if not started:
            return None
        added_w = option.watts - started[-1].ladder.least_watts
        added: Charges = {p: g for p, g in option.charges.items() if p not in partner_class.quotas}
        if added_w > self._headroom_w or not self._quotas.allows(added):
            return None
        if not self._has_room_for_two(partner_class, option, started[-1].gpu_ids):
            return None
        self._headroom_w -= added_w
        self._quotas.take(added)
        earlier = started.pop()
        jobs = (*earlier.jobs, job) if second is job_class else (job, *earlier.jobs)
        return Tenancy(jobs, earlier.gpu_ids, option.ladder)


def _preference(option: Option) -> tuple[bool, int, float]:
    """A GPU of one's own comes first, and no more of them than are needed; then the price."""
    return option.is_shared, option.ladder.slot.gpus, option.price / len(option.classes)
