"""How many GPUs each user and project has, and how much they have had, with decay."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scheduler.allocation.model.snapshot import AccountKey, Job


@dataclass(frozen=True, slots=True)
class Usage:
    """An account had used `gpu_s` by `since_s`, and has held `gpus` from then on."""

    gpu_s: float = 0.0
    gpus: float = 0.0
    since_s: float = 0.0

    def at(self, now_s: float, half_life_s: float) -> float:
        mean_life_s = half_life_s / math.log(2)
        faded = -math.expm1(-max(0.0, now_s - self.since_s) / mean_life_s)
        return self.gpu_s * (1 - faded) + self.gpus * mean_life_s * faded

    def holding(self, gpus: float, now_s: float, half_life_s: float) -> "Usage":
        return Usage(self.at(now_s, half_life_s), gpus, now_s)


def gpus_by_account(
    holders: Iterable[tuple[Sequence[AccountKey], Sequence[str]]],
) -> dict[AccountKey, float]:
    """`holders` has each attempt's accounts and GPUs. Two on one GPU have half of it each."""
    holders = list(holders)
    jobs_on = Counter([gpu_ids[0] for _, gpu_ids in holders])
    held: dict[AccountKey, float] = defaultdict(float)
    for accounts, gpu_ids in holders:
        for account in accounts:
            held[account] += len(gpu_ids) / jobs_on[gpu_ids[0]]
    return dict(held)


def gpus_in_use(running: Iterable[Job]) -> dict[AccountKey, float]:
    return gpus_by_account((job.accounts, job.gpu_ids) for job in running)
