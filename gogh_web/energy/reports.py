"""Reports of the ledger over a period. `figures` describes what they return.

An interval counts where it ends, so periods add up. Any period is right up to now, rolled up or
not. A page should start its period on a midnight or a quarter-hour (`midnight`, `quarter_floor`):
any other start within the last hour is read from raw intervals, which is slow on a large site.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Sum
from django.utils import timezone

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import DORMANT, Gpu, Node, Site, silent_after
from gogh_web.energy import raw, sleep_log
from gogh_web.energy.breakdowns import (
    USES,
    account_rows,
    job_rows,
    most_first,
    named_rows,
    rest_rows,
    row_of,
    saving,
)
from gogh_web.energy.calendar import quarter_floor
from gogh_web.energy.database import snapshot
from gogh_web.energy.figures import (
    NAMED,
    EnergyReport,
    GpuTypeEnergy,
    HostEnergy,
    JobBill,
    Money,
    ProjectEnergy,
    Totals,
    UnixUserEnergy,
)
from gogh_web.energy.ledger import LONGEST_BOOKING_INTERVAL_S
from gogh_web.energy.models import (
    EnergyCharge,
    HostTally,
    JobTally,
    NodeTally,
    OwnerTally,
    TypeTally,
)
from gogh_web.energy.pricing import Prices
from gogh_web.energy.reading import Reading, Sums, regrouped
from gogh_web.energy.series import job_power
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

    `jobs` names the `most_jobs` that used the most, or all with None, as for an export.
    """
    with snapshot():
        reading = Reading(since, until)
        prices = reading.prices
        by_type = reading.sums(TypeTally, "gpu_type")
        whole = Sums(by_type.values())
        overall = _totals(reading, whole)
        in_view = _in_view(user)
        by_owner = reading.sums(OwnerTally, "user_id", "project_id", among=in_view)
        users = named_rows(prices, regrouped(by_owner, lambda key: key[0]), User, "username")
        projects = named_rows(prices, regrouped(by_owner, lambda key: key[1]), Project, "name")
        rest = rest_rows(prices, whole, Sums(by_owner.values()))
        hosts = reading.sums(HostTally, "node_id")
        by_node = reading.sums(NodeTally, "node_id")
        host = _host(hosts, len(by_node.keys() | hosts.keys()))
        nodes = named_rows(prices, _joined(by_node, hosts, lambda key: key[0]), Node, "name")
        days = _joined(reading.daily(), reading.daily(HostTally), lambda day: day.local_date)
        jobs = job_rows(reading, whole, in_view, most_jobs)
        accounts = account_rows(reading, whole, user)
    types = [row_of(prices, NAMED, name, sums) for (name,), sums in sorted(by_type.items())]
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
            for row in types
        ],
        by_project=[ProjectEnergy(row.name, row.jobs_j) for row in projects],
        by_unix_user=[
            UnixUserEnergy(row.name, row.foreign_j, row.modelled_j)
            for row in accounts
            if row.kind == NAMED
        ],
        totals=overall,
        host=host,
        sleep=sleep_log.over(reading.since, reading.until),
        users=users + rest,
        projects=projects + rest,
        jobs=jobs,
        nodes=nodes,
        gpu_types=most_first(types),
        unix_accounts=accounts,
        days=[row_of(prices, NAMED, day.isoformat(), sums) for day, sums in sorted(days.items())],
    )


def _in_view(user: User) -> dict[str, set[Any]] | None:
    """`Job.objects.visible_to`, in terms of tallies. None is everything."""
    if user.is_superuser:
        return None
    return {"user_id": {user.pk}, "project_id": set(user.projects.values_list("pk", flat=True))}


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


def _host(hosts: Mapping[Any, Sums], of_nodes: int) -> HostEnergy | None:
    if not hosts:
        return None
    whole = Sums(hosts.values())
    return HostEnergy(whole["host_mj"] / 1000, len(hosts), of_nodes, whole["host_ms"] / 1000)


def _joined(boards: Mapping[Any, Sums], hosts: Mapping[Any, Sums], key: Any) -> dict[Any, Sums]:
    both = {(0, old): sums for old, sums in boards.items()}
    both |= {(1, old): sums for old, sums in hosts.items()}
    return regrouped(both, lambda tagged: key(tagged[1]))
