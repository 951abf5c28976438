"""An attempt's energy at each power limit and beside each partner, on which its saving rests.

It is noted at every report, since a limit may change several times between two of the ledger's
bookings. The first node speaks for the whole of a gang.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gogh_common.protocol import AttemptReport
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Part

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


def note(live: Mapping[Part, AttemptReport | None]) -> None:
    """Of one node's parts. The caller saves their attempts."""
    by_gpu: dict[int, dict[Attempt, int]] = defaultdict(dict)
    for part, report in live.items():
        claim = next(iter(rows.attached(part, "claims")), None)
        if report and claim and part.rank == 0:
            noted_mj = sum(stint.energy_mj for stint in of(part.attempt))
            if (growth_mj := sum(report.energy_mj.values()) - noted_mj) > 0:
                by_gpu[claim.gpu_id][part.attempt] = growth_mj
    for grown_mj in by_gpu.values():
        for attempt, energy_mj in grown_mj.items():
            partner_id = next((other.job_id for other in grown_mj if other != attempt), None)
            add(attempt, partner_id, energy_mj, sum(grown_mj.values()))


def add(attempt: Attempt, partner_job_id: int | None, energy_mj: int, gpu_mj: int) -> None:
    """At its present power limit."""
    stints = {stint[:2]: stint for stint in of(attempt)}
    setting = attempt.power_limit_w, partner_job_id
    if setting not in stints and len(stints) >= MOST_STINTS:
        alike = (each for each in reversed(stints) if bool(each[1]) == bool(partner_job_id))
        setting = next(alike, setting)
    old = stints.get(setting, Stint(*setting))
    stints[setting] = Stint(*setting, old.energy_mj + energy_mj, old.gpu_mj + gpu_mj)
    attempt.stints = list(map(list, stints.values()))
