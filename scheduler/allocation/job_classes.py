"""Groups jobs that are alike, and works out the cards on which each group may run alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from scheduler.allocation.cluster import Card, Cluster
from scheduler.allocation.snapshot import Job
from scheduler.catalog import Setting
from scheduler.estimates import Estimate, Estimates


class Obstacle(Enum):
    """Why a class may not run on a card."""

    PIN = auto()
    MEMORY = auto()
    GPU_COUNT = auto()
    DOES_NOT_RUN = auto()
    FLOOR = auto()


@dataclass(frozen=True, slots=True, eq=False)
class JobClass:
    """Jobs that the allocator cannot tell apart, in queue order.

    `alone` has the cards that they may use, and `obstacles` all the others. `best_throughput` is
    their speed on the fastest card that their pin and memory allow. `waived` is the obstacle that
    would have ruled out every card, so that they get the most promising one.
    """

    jobs: tuple[Job, ...]
    alone: Mapping[Card, Estimate]
    obstacles: Mapping[Card, Obstacle]
    best_throughput: float
    floor: float
    waived: Obstacle | None

    @property
    def sample(self) -> Job:
        return self.jobs[0]


def classify(
    waiting: Iterable[Job], running: Iterable[Job], cluster: Cluster, estimates: Estimates
) -> tuple[list[JobClass], list[JobClass]]:
    """The classes of the waiting jobs and of the running ones, from one batch of estimates."""
    waiting_groups, running_groups = _group(waiting, cluster), _group(running, cluster)
    known = estimate_all(
        estimates,
        (
            _setting(jobs[0], card)
            for jobs in waiting_groups + running_groups
            for card in cluster.gpus_by_card
            if _hardware_obstacle(jobs[0], card, cluster) is None
        ),
    )
    return (
        [_job_class(jobs, cluster, known) for jobs in waiting_groups],
        [_job_class(jobs, cluster, known) for jobs in running_groups],
    )


def estimate_all(estimates: Estimates, settings: Iterable[Setting]) -> dict[Setting, Estimate]:
    """Ask in one batch, and for each setting once."""
    distinct = list(dict.fromkeys(settings))
    return dict(zip(distinct, estimates.estimate(distinct), strict=True)) if distinct else {}


def _group(jobs: Iterable[Job], cluster: Cluster) -> list[list[Job]]:
    groups: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        needs = (job.workload, job.gpus, job.gpu_types, job.min_throughput, job.min_speed_share)
        memory = (job.gpu_memory_gb, job.outgrew_gpu_memory_gb)
        sharing = (job.sharing_group, job.workload_named, cluster.joinable_card(job))
        groups[needs, memory, sharing].append(job)
    return list(groups.values())


def _setting(job: Job, card: Card) -> Setting:
    return Setting(job.workload, card.gpu_type, job.gpus)


def _hardware_obstacle(job: Job, card: Card, cluster: Cluster) -> Obstacle | None:
    if job.gpu_types and card.gpu_type not in job.gpu_types:
        return Obstacle.PIN
    if card.memory_gb is not None:
        if job.gpu_memory_gb is not None and card.memory_gb < job.gpu_memory_gb:
            return Obstacle.MEMORY
        if job.outgrew_gpu_memory_gb is not None and card.memory_gb <= job.outgrew_gpu_memory_gb:
            return Obstacle.MEMORY
    if cluster.most_on_a_node[card] < job.gpus:
        return Obstacle.GPU_COUNT
    return None


def _job_class(
    jobs: Sequence[Job], cluster: Cluster, known: Mapping[Setting, Estimate]
) -> JobClass:
    job = jobs[0]
    obstacles: dict[Card, Obstacle] = {}
    possible: dict[Card, Estimate] = {}
    for card in cluster.gpus_by_card:
        if obstacle := _hardware_obstacle(job, card, cluster):
            obstacles[card] = obstacle
        else:
            possible[card] = known[_setting(job, card)]

    best_throughput = max((estimate.throughput for estimate in possible.values()), default=0.0)
    floor = max(job.min_throughput or 0.0, (job.min_speed_share or 0.0) * best_throughput)
    usable, waived = _usable_cards(possible, best_throughput, floor)
    for card, estimate in possible.items():
        if card not in usable:
            obstacles[card] = Obstacle.FLOOR if estimate.throughput > 0 else Obstacle.DOES_NOT_RUN
    alone = {card: possible[card] for card in usable}
    return JobClass(tuple(jobs), alone, obstacles, best_throughput, floor, waived)


def _usable_cards(
    possible: Mapping[Card, Estimate], best_throughput: float, floor: float
) -> tuple[list[Card], Obstacle | None]:
    """The cards that are sure to hold the floor, or else the best bet and what it waives."""
    running = [card for card, estimate in possible.items() if estimate.throughput > 0]
    sure = [card for card in running if possible[card].low >= floor]
    if sure or not possible:
        return sure, None
    if running:
        fastest = [card for card in running if possible[card].throughput == best_throughput]
        return fastest, Obstacle.FLOOR
    # The zeros may be another run's, or stale. One failed attempt says more than an endless wait.
    largest_gb = max(card.memory_gb or 0 for card in possible)
    return [card for card in possible if (card.memory_gb or 0) == largest_gb], Obstacle.DOES_NOT_RUN
