"""What the live system's accounts keep: each user's use, and when their turn last came."""

from collections.abc import Iterable

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import AccountKey, FairShareState, Job
from scheduler.allocation.model.usage import Usage, gpus_in_use


class Accounts:
    """Everybody has equal shares and no quota."""

    def __init__(self, half_life_s: float) -> None:
        self._half_life_s = half_life_s
        self._usage: dict[AccountKey, Usage] = {}
        self._turns_s: dict[AccountKey, float] = {}

    def fair_shares(self, now_s: float) -> dict[AccountKey, FairShareState]:
        return {
            account: FairShareState(
                used_gpu_s=usage.at(now_s, self._half_life_s),
                turn_s=self._turns_s.get(account, 0.0),
            )
            for account, usage in self._usage.items()
        }

    def note_holdings(self, running: Iterable[Job], now_s: float) -> None:
        held = gpus_in_use(running)
        for account in (*self._usage, *held):
            usage, gpus = self._usage.get(account, Usage()), held.get(account, 0.0)
            if gpus != usage.gpus:
                self._usage[account] = usage.holding(gpus, now_s, self._half_life_s)

    def note_turns(self, plan: Plan, now_s: float) -> None:
        self._turns_s.update(dict.fromkeys(plan.turns, now_s))
