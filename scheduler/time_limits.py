"""Gives a job back the time that its card, power limit, partner, probes or moves have cost it.

A time limit is what the job may take on its fastest allowed type, alone and at the default power
limit. So while it works in a slower setting its clock runs slower. While it does no work, such as
when it sleeps or hangs, its clock runs as usual.
"""

import math
from typing import NamedTuple

SHORTEST_LIMIT_S = 1.0
# A limit that comes forward leaves a job at least this long.
NOTICE_S = 10.0


class Slowdown(NamedTuple):
    """At most how many times as long a job's work takes: on its card, and in its setting there."""

    card: float = 1.0
    setting: float = 1.0


class Clock(NamedTuple):
    """An attempt has worked for `worked_s`, of which probes have cost it `probe_loss_s`.

    Alone and uncapped, its card would have needed `full_speed_s`. The card's own slowdown is kept
    out of that, so that what is learnt of it later counts from the start.
    """

    slowdown: Slowdown = Slowdown()
    worked_s: float = 0.0
    full_speed_s: float = 0.0
    probe_loss_s: float = 0.0

    def advanced_to(self, worked_s: float, probe_loss_s: float) -> "Clock":
        worked_s, probe_loss_s = max(worked_s, self.worked_s), max(probe_loss_s, self.probe_loss_s)
        useful_s = (worked_s - self.worked_s) - (probe_loss_s - self.probe_loss_s)
        full_speed_s = max(0.0, self.full_speed_s + useful_s / self.slowdown.setting)
        return Clock(self.slowdown, worked_s, full_speed_s, probe_loss_s)

    @property
    def lost_s(self) -> float:
        return round(self.worked_s - self.full_speed_s / self.slowdown.card, 3)

    def used_s(self, ran_s: float, overhead_s: float = 0.0) -> float:
        """Of its limit. The `overhead_s` of a move is the start-up and the save that it brings."""
        return ran_s - self.lost_s - overhead_s

    def limit_s(self, allowed_s: float, ran_s: float, *, is_working: bool) -> float:
        """How long after its start it will have used `allowed_s`, if it goes on as it is."""
        left_s = max(0.0, allowed_s - self.used_s(ran_s))
        yet_to_lose_s = left_s * (math.prod(self.slowdown) - 1) if is_working else 0.0
        return allowed_s + math.ceil(self.lost_s + yet_to_lose_s)


def revised_s(present_s: float | None, wanted_s: float, ran_s: float, notice_s: float) -> float:
    """A limit is put back at once. It comes forward only so far that the job has its notice."""
    return max(wanted_s, min(present_s or math.inf, math.ceil(ran_s + notice_s)))
