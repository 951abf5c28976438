"""Gives a job back the time that its card, power limit, partner or moves have cost it.

A time limit is what the job may take on its fastest allowed type, alone and at the default power
limit. So while it works in a slower setting its clock runs slower, and while it does not, such as
when it sleeps or hangs, its clock runs as usual.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

SHORTEST_LIMIT_S = 1.0


class Slowdown(NamedTuple):
    """How many times as long a job's work may take: on its card, and in its setting there."""

    card: float = 1.0
    setting: float = 1.0

    @property
    def total(self) -> float:
        return self.card * self.setting


@dataclass(frozen=True, slots=True)
class Clock:
    """An attempt has worked for `worked_s`. Alone and uncapped, its card needs `full_speed_s` for
    the same. That is kept apart from the card's slowdown, so what is learnt of that counts from
    the start."""

    slowdown: Slowdown = Slowdown()  # noqa: RUF009
    worked_s: float = 0.0
    full_speed_s: float = 0.0

    def advanced_to(self, worked_s: float, *, is_probed: bool = False) -> "Clock":
        """A probe can slow a job by any factor, so time with probes does not count at all."""
        more_s = max(0.0, worked_s - self.worked_s)
        counted_s = 0.0 if is_probed else more_s / self.slowdown.setting
        return replace(
            self, worked_s=self.worked_s + more_s, full_speed_s=self.full_speed_s + counted_s
        )

    @property
    def lost_s(self) -> float:
        return self.worked_s - self.full_speed_s / self.slowdown.card

    def limit_s(self, allowed_s: float, ran_s: float, *, is_working: bool = True) -> float:
        """How long after its start it will have used `allowed_s`, if it goes on as it is."""
        left_s = allowed_s - (ran_s - self.lost_s)
        pace = self.slowdown.total if is_working and left_s > 0 else 1.0
        return max(SHORTEST_LIMIT_S, ran_s + left_s * pace)
