"""What is left of the users' and projects' GPU quotas."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from scheduler.allocation.model.snapshot import AccountKey, Job, Snapshot
from scheduler.allocation.model.usage import gpus_in_use

Charges = Mapping[AccountKey, float]


@dataclass(slots=True)
class Quotas:
    """Only the accounts in `left` can reach their `ceilings` in this round.

    What their services hold is `lasting`: no job is to wait for it.
    """

    ceilings: Mapping[AccountKey, float]
    left: dict[AccountKey, float]
    lasting: Mapping[AccountKey, float] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot, wanted: Iterable[Job]) -> "Quotas":
        fair_shares = snapshot.fair_shares.items()
        ceilings = {
            account: own.max_gpus for account, own in fair_shares if own.max_gpus is not None
        }
        if not ceilings:
            return cls({}, {})
        held = gpus_in_use(snapshot.running)
        # A running job counts whole and at its largest too, since a move could make it so.
        most = dict.fromkeys(ceilings, 0)
        for job in (*snapshot.running, *wanted):
            for account in job.accounts:
                if account in most:
                    most[account] += max(job.gpus, job.max_gpus or 0)
        binding = (each for each, ceiling in ceilings.items() if most[each] > ceiling)
        left = {each: max(0.0, ceilings[each] - held.get(each, 0.0)) for each in binding}
        return cls(ceilings, left, gpus_in_use(job for job in snapshot.running if job.service))

    def copy(self) -> "Quotas":
        return Quotas(self.ceilings, dict(self.left), self.lasting)

    def over(self, job: Job) -> tuple[AccountKey, ...]:
        """The quotas that could bind it, its user's first."""
        return tuple([each for each in job.accounts if each in self.left]) if self.left else ()

    def charges(self, job: Job, gpus: float) -> Charges:
        return dict.fromkeys(self.over(job), gpus)

    def first_short(self, charges: Charges) -> AccountKey | None:
        return next((each for each, gpus in charges.items() if gpus > self.left[each]), None)

    def allows(self, charges: Charges) -> bool:
        return not charges or self.first_short(charges) is None

    def take(self, charges: Charges) -> None:
        for account, gpus in charges.items():
            self.left[account] = max(0.0, self.left[account] - max(0.0, gpus))

    def charge(self, job: Job, gpus: float) -> None:
        self.take(self.charges(job, gpus))

    def will_allow(self, job: Job, gpus: int) -> bool:
        """Once the running jobs have ended."""
        return all(gpus <= self.ceilings[p] - self.lasting.get(p, 0.0) for p in self.over(job))

    def outgrown_by(self, job: Job) -> AccountKey | None:
        """A quota that it could never fit, having been lowered since the job came."""
        return next((each for each in self.over(job) if job.gpus > self.ceilings[each]), None)
