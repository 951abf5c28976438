"""Simulated nodes that sleep and wake, and what their hosts draw meanwhile."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import Gpu, PowerState, Sleeper

ASLEEP_W = 10.0
WAKE_S = 180.0
_ROUNDING_S = 1e-3


@dataclass(frozen=True, slots=True)
class HostPower:
    """An awake node draws `idle_w` beside its GPUs, and a sleeping one `asleep_w` in all.

    It draws as much as an idle node for the `wake_s` that it takes to wake.
    """

    idle_w: float = 0.0
    may_sleep: bool = False
    wake_s: float = WAKE_S
    asleep_w: float = ASLEEP_W

    def savings_w(self, gpus: Iterable[Gpu]) -> dict[str, float]:
        """What each node saves by sleeping. Empty if none may."""
        savings_w: dict[str, float] = defaultdict(lambda: self.idle_w - self.asleep_w)
        for gpu in gpus if self.may_sleep else ():
            savings_w[gpu.node] += gpu.idle_power_w
        return {node: max(0.0, saves_w) for node, saves_w in savings_w.items()}


class Sleep(NamedTuple):
    """A time for which a node slept. It ends when the node is told to wake, if it ever is."""

    node: str
    start_s: float
    end_s: float = math.inf


class SleepingNodes:
    """Carries out the plans' sleeps and wakes. Every node is awake and idle at `begin_s`."""

    def __init__(self, power: HostPower, gpus: Iterable[Gpu], begin_s: float) -> None:
        self._wake_s = power.wake_s
        self._savings_w = power.savings_w(gpus)
        self._idle_since_s = dict.fromkeys(self._savings_w, begin_s)
        self._ready_s: dict[str, float] = {}  # infinite while it sleeps
        self._last_sleep: dict[str, int] = {}
        self.sleeps: list[Sleep] = []

    def note_jobs(self, busy: Collection[str], now_s: float) -> None:
        for node in self._savings_w:
            if node in busy:
                self._idle_since_s.pop(node, None)
            else:
                self._idle_since_s.setdefault(node, now_s)

    def sleepers(self, now_s: float) -> dict[str, Sleeper]:
        return {node: self._sleeper(node, now_s) for node in self._savings_w}

    def carry_out(self, plan: Plan, now_s: float) -> None:
        for node in sorted(plan.sleeps):
            self._ready_s[node], self._last_sleep[node] = math.inf, len(self.sleeps)
            self.sleeps.append(Sleep(node, now_s))
        for node in plan.wakes:
            self._ready_s[node] = self._idle_since_s[node] = now_s + self._wake_s
            number = self._last_sleep[node]
            self.sleeps[number] = self.sleeps[number]._replace(end_s=now_s)

    def changes_s(self, sleep_after_s: float) -> Iterator[float]:
        """When a node is ready, and when its idle time is up."""
        yield from self._ready_s.values()
        for node, since_s in self._idle_since_s.items():
            if self._ready_s.get(node, 0.0) < math.inf:
                yield since_s + sleep_after_s + _ROUNDING_S

    def _sleeper(self, node: str, now_s: float) -> Sleeper:
        saves_w, left_s = self._savings_w[node], self._ready_s.get(node, now_s) - now_s
        if left_s <= 0:
            return Sleeper(PowerState.AWAKE, saves_w, 0.0, self._idle_since_s.get(node))
        if left_s < math.inf:
            return Sleeper(PowerState.WAKING, saves_w, left_s)
        return Sleeper(PowerState.ASLEEP, saves_w, self._wake_s)
