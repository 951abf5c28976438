"""The ways to start waiting jobs that a round chooses from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.hardware import Slot
from scheduler.allocation.ladders import Ladder
from scheduler.allocation.menus import Menu
from scheduler.allocation.room import FreeGpus
from scheduler.allocation.snapshot import Job


@dataclass(frozen=True, slots=True, eq=False)
class JobClass:
    """Jobs that the allocator cannot tell apart, in queue order. Running ones have a `slot`."""

    menu: Menu
    jobs: list[Job]
    slot: Slot | None = None


@dataclass(slots=True, eq=False)
class Option:
    """One waiting job alone, two of them on one GPU, or one that joins a running `host`.

    `price` is that of the best power limit, and `watts` the least that it adds to the cluster's
    draw. The ladder's customers are the host, if any, and then the `classes`.
    """

    ladder: Ladder
    classes: tuple[JobClass, ...]
    price: float
    watts: float
    host: JobClass | None = None

    @property
    def is_shared(self) -> bool:
        return len(self.ladder.customers) > 1

    @classmethod
    def on_free_gpus(cls, ladder: Ladder, *classes: JobClass) -> "Option":
        return cls(ladder, classes, ladder.best.bid, ladder.least_watts)

    @classmethod
    def joining(cls, ladder: Ladder, host: JobClass, newcomer: JobClass) -> "Option":
        """The newcomer pays for what it adds, the host's slowdown included."""
        alone = host.menu.ladders[ladder.slot]
        watts = max(ladder.least_watts - alone.least_watts, 0.0)
        return cls(ladder, (newcomer,), ladder.best.bid - alone.best.bid, watts, host)


def classify(queue: Iterable[Job], menu_of: Mapping[Job, Menu]) -> dict[Job, JobClass]:
    classes: dict[Menu, JobClass] = {}
    class_of = {}
    for job in queue:
        menu = menu_of[job]
        if menu not in classes:
            classes[menu] = JobClass(menu, [])
        class_of[job] = classes[menu]
        classes[menu].jobs.append(job)
    return class_of


def alone_options(classes: Sequence[JobClass], free: FreeGpus) -> list[Option]:
    if not free:
        return []
    slots = {ladder.slot for job_class in classes for ladder in job_class.menu.choices}
    fitting = set(filter(free.fits, slots))
    return [
        Option.on_free_gpus(ladder, job_class)
        for job_class in classes
        for ladder in job_class.menu.choices
        if ladder.slot in fitting
    ]
