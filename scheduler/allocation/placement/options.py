"""The ways to start waiting jobs that a round chooses from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.costs.quotas import Charges
from scheduler.allocation.costs.wake_costs import Patience
from scheduler.allocation.model.snapshot import AccountKey, Job, PowerState
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.free_capacity import FreeCapacity
from scheduler.hosts.shares import NOTHING, Share

_USUAL = Patience()


@dataclass(frozen=True, slots=True, eq=False)
class JobClass:
    """Jobs that the allocator cannot tell apart, in queue order. Running ones have a `shape`.

    They are under the same `quotas`, and have the same `patience` for a node that must wake.
    """

    candidates: Candidates
    jobs: list[Job]
    shape: Shape | None = None
    quotas: tuple[AccountKey, ...] = ()
    patience: Patience = _USUAL


@dataclass(slots=True, eq=False)
class Option:
    """One waiting job alone, two of them on one GPU, or one that `joins` a running job.

    `price` is that of the best power limit, and `watts` the least that it adds to the cluster's
    draw. The curve's jobs are the running one, if any, and then those of the `classes`.

    An option that `has_larger_share` counts on more of the host than is guaranteed. Where a GPU
    class has such options, each of its options `takes` from what its nodes can spare. It may
    use nodes in any state up to the `deepest`, and its price includes waking those.
    """

    curve: PowerCurve
    classes: tuple[JobClass, ...]
    price: float
    watts: float
    joins: JobClass | None = None
    takes: Share = NOTHING
    has_larger_share: bool = False
    deepest: PowerState = PowerState.AWAKE

    @property
    def members(self) -> list[Candidates]:
        return [job_class.candidates for job_class in self.classes]

    @property
    def is_shared(self) -> bool:
        return len(self.curve.jobs) > 1

    @property
    def charges(self) -> Charges:
        """The GPUs that it adds under each quota. Two jobs on one GPU have half of it each."""
        charges: dict[AccountKey, float] = {}
        for job_class in self.classes:
            for account in job_class.quotas:
                gpus = self.curve.shape.gpus / len(self.curve.jobs)
                charges[account] = charges.get(account, 0.0) + gpus
        if charges and self.joins:
            return {p: gpus for p, gpus in charges.items() if p not in self.joins.quotas}
        return charges

    @classmethod
    def on_free_gpus(cls, curve: PowerCurve, *classes: JobClass) -> "Option":
        return cls(curve, classes, curve.best.score, curve.least_watts)

    @classmethod
    def joining(cls, curve: PowerCurve, joins: JobClass, newcomer: JobClass) -> "Option":
        """The newcomer pays for what it adds, the running job's slowdown included."""
        alone = joins.candidates.curves[curve.shape]
        watts = max(curve.least_watts - alone.least_watts, 0.0)
        return cls(curve, (newcomer,), curve.best.score - alone.best.score, watts, joins)


class Options(NamedTuple):
    """The ways to start the jobs of `class_of`, which is in queue order, within `capacity`."""

    context: RoundContext
    capacity: FreeCapacity
    class_of: Mapping[Job, JobClass]
    options: list[Option]


def options_alone(context: RoundContext, queue: Iterable[Job], capacity: FreeCapacity) -> Options:
    """Sorts the jobs into classes, and lists the free GPUs that each class could have to itself."""
    classes: dict[tuple[Candidates, tuple[AccountKey, ...], Patience], JobClass] = {}
    class_of, wake_costs = {}, context.wake_costs
    for job in queue:
        patience = _USUAL
        if capacity.unready:
            patience = wake_costs.patience(job, context.ranks.remaining_s(job))
        key = context.candidates_of[job], capacity.quotas.over(job), patience
        if (job_class := classes.get(key)) is None:
            job_class = classes[key] = JobClass(key[0], [], None, *key[1:])
        class_of[job] = job_class
        job_class.jobs.append(job)
    free, claims = capacity.free, capacity.claims
    options = [
        Option.on_free_gpus(curve, job_class)
        for job_class in (classes.values() if capacity.free_count else ())
        for curve in job_class.candidates.choices
        if free.fits(curve.shape)
        and (
            not claims or free.fits(curve.shape, claims.admits([job_class.candidates], curve.shape))
        )
    ]
    return Options(context, capacity, class_of, options)
