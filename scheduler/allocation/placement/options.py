"""The ways to start waiting jobs that a round chooses from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.power_curves import Ladder
from scheduler.allocation.costs.quotas import Charges, Quotas
from scheduler.allocation.model.snapshot import AccountKey, Job
from scheduler.allocation.state.free_capacity import Room
from scheduler.hosts.shares import NOTHING, Share


@dataclass(frozen=True, slots=True, eq=False)
class JobClass:
    """Jobs that the allocator cannot tell apart, in queue order. Running ones have a `slot`.

    They are under the same `quotas`.
    """

    menu: Menu
    jobs: list[Job]
    slot: Slot | None = None
    quotas: tuple[AccountKey, ...] = ()


@dataclass(slots=True, eq=False)
class Option:
    """One waiting job alone, two of them on one GPU, or one that joins a running `host`.

    `price` is that of the best power limit, and `watts` the least that it adds to the cluster's
    draw. The ladder's customers are the host, if any, and then the `classes`.

    An option that `is_fed` counts on more of the host than its job is sure of. Where a card has
    such options, each of its options `takes` from what its nodes can spare.
    """

    ladder: Ladder
    classes: tuple[JobClass, ...]
    price: float
    watts: float
    host: JobClass | None = None
    takes: Share = NOTHING
    is_fed: bool = False

    @property
    def menus(self) -> list[Menu]:
        return [job_class.menu for job_class in self.classes]

    @property
    def is_shared(self) -> bool:
        return len(self.ladder.customers) > 1

    @property
    def charges(self) -> Charges:
        """The GPUs that it adds under each quota. Two jobs on one GPU have half of it each."""
        charges: dict[AccountKey, float] = {}
        for job_class in self.classes:
            for account in job_class.quotas:
                gpus = self.ladder.slot.gpus / len(self.ladder.customers)
                charges[account] = charges.get(account, 0.0) + gpus
        if charges and self.host:
            return {p: gpus for p, gpus in charges.items() if p not in self.host.quotas}
        return charges

    @classmethod
    def on_free_gpus(cls, ladder: Ladder, *classes: JobClass) -> "Option":
        return cls(ladder, classes, ladder.best.bid, ladder.least_watts)

    @classmethod
    def joining(cls, ladder: Ladder, host: JobClass, newcomer: JobClass) -> "Option":
        """The newcomer pays for what it adds, the host's slowdown included."""
        alone = host.menu.ladders[ladder.slot]
        watts = max(ladder.least_watts - alone.least_watts, 0.0)
        return cls(ladder, (newcomer,), ladder.best.bid - alone.best.bid, watts, host)


def classify(
    queue: Iterable[Job], menu_of: Mapping[Job, Menu], quotas: Quotas
) -> dict[Job, JobClass]:
    classes: dict[tuple[Menu, tuple[AccountKey, ...]], JobClass] = {}
    class_of = {}
    for job in queue:
        key = menu_of[job], quotas.over(job)
        if (job_class := classes.get(key)) is None:
            job_class = classes[key] = JobClass(key[0], [], quotas=key[1])
        class_of[job] = job_class
        job_class.jobs.append(job)
    return class_of


def alone_options(classes: Sequence[JobClass], room: Room) -> list[Option]:
    if not (free := room.free_gpus()):
        return []
    slots = {ladder.slot for job_class in classes for ladder in job_class.menu.choices}
    fitting, claims = set(filter(free.fits, slots)), room.claims
    return [
        Option.on_free_gpus(ladder, job_class)
        for job_class in classes
        for ladder in job_class.menu.choices
        if ladder.slot in fitting
        and (not claims or free.fits(ladder.slot, claims.admits([job_class.menu], ladder.slot)))
    ]
