"""An attempt's energy at each power limit and beside each partner, on which its saving rests."""

from typing import NamedTuple

from gogh_web.jobs.models import Attempt

# Beyond this many, energy counts for the latest setting that also had a partner, or also had none.
MOST_STINTS = 60


class Stint(NamedTuple):
    """`gpu_mj` is the attempt's `energy_mj` and its partner's in the same time."""

    power_limit_w: float | None
    partner_job_id: int | None
    energy_mj: int = 0
    gpu_mj: int = 0


def of(attempt: Attempt) -> list[Stint]:
    return list(map(Stint._make, attempt.stints))


def add(attempt: Attempt, partner_job_id: int | None, energy_mj: int, gpu_mj: int) -> None:
    """At its present power limit. The caller saves the attempt."""
    stints = {stint[:2]: stint for stint in of(attempt)}
    setting = attempt.power_limit_w, partner_job_id
    if setting not in stints and len(stints) >= MOST_STINTS:
        alike = (each for each in reversed(stints) if bool(each[1]) == bool(partner_job_id))
        setting = next(alike, setting)
    old = stints.get(setting, Stint(*setting))
    stints[setting] = Stint(*setting, old.energy_mj + energy_mj, old.gpu_mj + gpu_mj)
    attempt.stints = list(map(list, stints.values()))
