"""Puts a revised estimate of jobs' savings into the ledger, for all the time that they have run."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.db import transaction

from gogh_web.energy import raw
from gogh_web.energy.database import add_rows
from gogh_web.energy.models import Horizon, JobTally, OwnerTally, Tally, TypeTally
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt

# The least, the claimed and the most that default placement would have used, for each joule.
Factors = tuple[float, float, float]


@transaction.atomic
def restate(revised: Mapping[tuple[int, str], Factors | None]) -> None:
    """By job and GPU type. None claims no saving. Metered energy and its cost do not change."""
    Horizon.lock()
    job_ids = {job_id for job_id, _ in revised}
    transitions.lock_jobs(job_ids)
    for (job_id, gpu_type), factors in revised.items():
        fields = dict(zip(raw.FACTORS.values(), factors or [None] * 3, strict=True))
        Attempt.objects.filter(job=job_id, gpu_type=gpu_type).update(**fields)
    changes: dict[type[Tally], dict[tuple[Any, ...], raw.Counts]] = {
        tally: defaultdict(raw.Counts) for tally in (JobTally, OwnerTally, TypeTally)
    }
    for row in JobTally.objects.filter(job__in=job_ids):
        if (key := (row.job_id, row.gpu_type)) in revised:
            new = _compared(row.jobs_mj, revised[key])
            change = {column: new[column] - getattr(row, column) for column in new}
            for tally, own in changes.items():
                own[row.span_id, *(getattr(row, name) for name in tally.KEY)].add(change)
    for tally, own in changes.items():
        columns = raw.columns_of(tally)
        rows = [(*key, *(counts[name] for name in columns)) for key, counts in own.items()]
        add_rows(tally, ("span_id", *tally.KEY), columns, rows)


def _compared(jobs_mj: int, factors: Factors | None) -> dict[str, int]:
    defaults_mj = (round(jobs_mj * factor) for factor in factors or (0, 0, 0))
    return {
        "compared_mj": jobs_mj if factors else 0,
        **dict(zip(raw.FACTORS, defaults_mj, strict=True)),
    }
