"""The ways to use a GPU that a round chooses from, and the price of each.

A job's price is (watts above idle + λ) × the time for its work. The work is taken to be what the
job does in one second on its fastest card, so prices do not depend on anyone's unit of work.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.allocation.cluster import Card, Cluster, FreeGpus
from scheduler.allocation.job_classes import JobClass
from scheduler.allocation.plan import Policy
from scheduler.allocation.snapshot import Job
from scheduler.estimates import Estimate

# Keeps slow cards dearer than fast ones where λ is 0 and an estimate is at or under idle power.
_MIN_ACTIVE_POWER_W = 1.0
# Keeps prices within the solver's range when an estimate is absurd.
_MAX_SLOWDOWN = 1e4
_MIN_FIT_PROBABILITY = 0.05


@dataclass(frozen=True, slots=True)
class Seat:
    """The place of one job of a class in an option, and what that job can expect there."""

    job_class: JobClass
    estimate: Estimate


@dataclass(frozen=True, slots=True, eq=False)
class Option:
    """One waiting job alone, two of them on one GPU, or one that joins a running `host`."""

    card: Card
    seats: tuple[Seat, ...]
    price: float
    host: Seat | None = None

    @property
    def is_shared(self) -> bool:
        return self.host is not None or len(self.seats) > 1

    @property
    def free_gpus_needed(self) -> int:
        return 0 if self.host else self.seats[0].job_class.sample.gpus


@dataclass(frozen=True, slots=True)
class Assignment:
    """An option put to use: a job for each of its seats, and the devices."""

    option: Option
    jobs: tuple[Job, ...]
    gpu_ids: tuple[str, ...]
    host: Job | None = None


@dataclass(frozen=True, slots=True)
class Pricing:
    cluster: Cluster
    policy: Policy

    def alone(self, job_class: JobClass, card: Card) -> float:
        estimate = job_class.alone[card]
        price = self._seat(Seat(job_class, estimate), card, gpus_paid_for=job_class.sample.gpus)
        if job_class.sample.gpu_memory_gb is None and not job_class.sample.gpu_ids:
            return price / max(estimate.fit_probability, _MIN_FIT_PROBABILITY)
        return price

    def pair(self, first: Seat, second: Seat, card: Card) -> float:
        return sum(self._seat(seat, card, gpus_paid_for=0.5) for seat in (first, second))

    def added_by(self, newcomer: Seat, partner: Seat, card: Card) -> float:
        """What sharing adds to the partner's price alone, so its slowdown is counted too."""
        return self.pair(newcomer, partner, card) - self.alone(partner.job_class, card)

    def _seat(self, seat: Seat, card: Card, gpus_paid_for: float) -> float:
        estimate = seat.estimate
        active_power_w = max(
            estimate.power_w - self.cluster.idle_power_w[card], _MIN_ACTIVE_POWER_W
        )
        time_s = 1.0
        if estimate.throughput > 0:
            time_s = min(seat.job_class.best_throughput / estimate.throughput, _MAX_SLOWDOWN)
        return (active_power_w * gpus_paid_for + self.policy.speed_price_w) * time_s


def alone_options(classes: Iterable[JobClass], free: FreeGpus, pricing: Pricing) -> list[Option]:
    return [
        Option(card, (Seat(job_class, estimate),), pricing.alone(job_class, card))
        for job_class in classes
        for card, estimate in job_class.alone.items()
        if free.room_for(card, job_class.sample.gpus)
    ]
