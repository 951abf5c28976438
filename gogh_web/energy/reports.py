"""Reports of the ledger over a period. `figures` describes what they return.

An interval counts where it ends, so periods add up. Any period is right up to now, rolled up or
not. A page should start its period on a midnight or a quarter-hour (`midnight`, `quarter_floor`):
any other start within the last hour is read from raw intervals, which is slow on a large site.
"""

from datetime import datetime, timedelta

from django.db.models import Count, Sum
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.cluster.models import DORMANT, Gpu, Site, silent_after
from gogh_web.energy import raw, sleep_log
from gogh_web.energy.breakdowns import (
    USES,
    most_first,
    saving,
)
from gogh_web.energy.calendar import quarter_floor
from gogh_web.energy.database import snapshot
from gogh_web.energy.figures import (
    NAMED,
    EnergyReport,
    GpuTypeEnergy,
    JobBill,
    Money,
    ProjectEnergy,
    Totals,
    UnixUserEnergy,
)
from gogh_web.energy.ledger import LONGEST_BOOKING_INTERVAL_S
from gogh_web.energy.models import (
    EnergyCharge,
    JobTally,
    TypeTally,
)
from gogh_web.energy.pricing import Prices
from gogh_web.energy.reading import Reading, Sums
from gogh_web.energy.series import job_power
from gogh_web.energy.site_rows import SiteRows
from gogh_web.jobs.models import Job

__all__ = ["Money", "job_bill", "job_power", "quarter_floor", "report", "totals"]

DEFAULT_PERIOD = timedelta(days=30)
MOST_JOBS = 20


def totals(since: datetime, until: datetime) -> Totals:
    """The whole cluster's totals alone, which anyone may see. Far cheaper than `report`."""
    with snapshot():
        reading = Reading(since, until)
        return _totals(reading, Sums(reading.sums(TypeTally).values()))


def job_bill(job: Job) -> JobBill:
    with snapshot():
        prices, used = Prices(), Sums()
        days = JobTally.objects.filter(job=job, span__is_day=True)
        columns = {name: Sum(name) for name in raw.columns_of(JobTally)}
        for (rate_id,), counts in raw.grouped(days, ["span__rate_id"], columns):
            used.add(rate_id, counts)
        waiting = EnergyCharge.objects.filter(attempt__job=job, interval__rolled=False)
        for (quarter, _), counts in raw.job_sums(waiting).items():
            used.add(prices.rate_of(quarter), counts)
    amount = prices.amount(used.energies_mj("jobs_mj"))
    return JobBill(amount, used["modelled_mj"] / 1000, saving(prices, used))


def report(
    user: User, since: datetime, until: datetime, most_jobs: int | None = MOST_JOBS
) -> EnergyReport:
    """Totals and every breakdown, as `user` may see them.

    `jobs` names the `most_jobs` that used the most, or all with None.
    """
    with snapshot():
        return report_of(SiteRows(Reading(since, until), user, most_jobs))


def report_of(rows: SiteRows) -> EnergyReport:
    reading = rows.reading
    overall = _totals(reading, rows.whole)
    return EnergyReport(
        since=reading.since,
        until=reading.until,
        simulated=overall.simulated,
        total_energy_j=overall.total.energy_j,
        jobs_energy_j=overall.jobs.energy_j,
        idle_energy_j=overall.idle.energy_j,
        foreign_energy_j=overall.foreign.energy_j,
        unmetered_gpu_s=overall.unmetered_gpu_s,
        by_gpu_type=[
            GpuTypeEnergy(row.name, row.jobs_j, row.idle_j, row.foreign_j, row.unmetered_gpu_s)
            for row in sorted(rows.gpu_types, key=lambda row: row.name)
        ],
        by_project=[
            ProjectEnergy(row.name, row.jobs_j) for row in rows.projects if row.kind == NAMED
        ],
        by_unix_user=[
            UnixUserEnergy(row.name, row.foreign_j, row.modelled_j)
            for row in rows.unix_accounts
            if row.kind == NAMED
        ],
        totals=overall,
        host=rows.host,
        sleep=sleep_log.over(reading.since, reading.until),
        users=rows.users,
        projects=rows.projects,
        jobs=most_first(rows.jobs),
        nodes=rows.nodes,
        gpu_types=rows.gpu_types,
        unix_accounts=rows.unix_accounts,
        days=rows.days,
    )


def _totals(reading: Reading, whole: Sums) -> Totals:
    prices = reading.prices
    jobs, idle, foreign = (prices.amount(whole.energies_mj(use)) for use in USES.values())
    return Totals(
        counted_since=reading.since,
        counted_until=reading.until,
        simulated=Site.is_simulated(),
        total=prices.amount(whole.energies_mj(*USES.values())),
        jobs=jobs,
        idle=idle,
        foreign=foreign,
        modelled_j=whole["modelled_mj"] / 1000,
        saving=saving(prices, whole),
        metered_gpu_s=whole["metered_ms"] / 1000,
        unmetered_gpu_s=whole["unmetered_ms"] / 1000,
        unreported_gpu_s=unreported_gpu_s(reading.since, reading.until),
    )


def unreported_gpu_s(since: datetime, until: datetime) -> float:
    """Once a node is back, this time is booked: with its energy, or as unmetered."""
    now = timezone.now()
    overdue = now - silent_after() - timedelta(seconds=LONGEST_BOOKING_INTERVAL_S)
    silent = Gpu.objects.metered().filter(booked_at__lt=overdue).order_by()
    silent = silent.exclude(node__power_state__in=DORMANT)
    return sum(
        gpus * max(0.0, (min(now, until) - max(since, booked_at)).total_seconds())
        for booked_at, gpus in silent.values_list("booked_at").annotate(Count("pk"))
        if booked_at
    )
