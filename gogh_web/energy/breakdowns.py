"""Turns a reading's sums into priced rows, for the site's report and a project's bill alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.db.models import Q

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Node
from gogh_web.energy import raw
from gogh_web.energy.figures import FOREIGN, IDLE, JOBS, NAMED, OTHERS, Row, Saving
from gogh_web.energy.models import AccountTally, JobTally
from gogh_web.energy.pricing import Prices
from gogh_web.energy.reading import NO_ID, Reading, Sums
from gogh_web.jobs.models import Job

UNKNOWN_ACCOUNT = "(unknown)"

USES = {JOBS: "jobs_mj", IDLE: "idle_mj", FOREIGN: "foreign_mj"}
_KIND_NAMES = {OTHERS: "(others)", JOBS: "(jobs)", IDLE: "(idle)", FOREIGN: "(foreign)"}


def saving(prices: Prices, sums: Sums) -> Saving | None:
    if not (compared_mj := sums["compared_mj"]):
        return None
    saved_mj = {
        rate_id: counts["default_mj"] - counts["compared_mj"]
        for rate_id, counts in sums.by_rate.items()
    }
    share = compared_mj / sums["jobs_mj"]
    low_j, _, high_j = _saved_j(sums.flat())
    default_j = sums["default_mj"] / 1000
    return Saving(prices.amount(saved_mj), compared_mj / 1000, share, default_j, low_j, high_j)


def _saved_j(counts: raw.Counts) -> list[float]:
    """The least, the claimed and the most."""
    return [(counts[column] - counts["compared_mj"]) / 1000 for column in raw.FACTORS]


def row_of(prices: Prices, kind: str, name: str, sums: Sums, row_id: int | None = None) -> Row:
    counts = sums.flat()
    low_j, saved_j, high_j = _saved_j(counts) if counts["compared_mj"] else (None, None, None)
    return Row(
        kind=kind,
        name=name,
        amount=prices.amount(sums.energies_mj(*USES.values())),
        jobs_j=counts["jobs_mj"] / 1000,
        idle_j=counts["idle_mj"] / 1000,
        foreign_j=counts["foreign_mj"] / 1000,
        modelled_j=counts["modelled_mj"] / 1000,
        saved_j=saved_j,
        saved_low_j=low_j,
        saved_high_j=high_j,
        metered_gpu_s=counts["metered_ms"] / 1000,
        unmetered_gpu_s=counts["unmetered_ms"] / 1000,
        host_j=counts["host_mj"] / 1000 if counts["host_ms"] else None,
        id=row_id,
    )


def most_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row.amount.energy_mj, row.id or 0, row.name))


def named_rows(
    prices: Prices, by_id: Mapping[int, Sums], model: type[User | Project | Node], field: str
) -> list[Row]:
    names = dict(model._default_manager.values_list("pk", field))
    return most_first([row_of(prices, NAMED, names[pk], sums, pk) for pk, sums in by_id.items()])


def rest_rows(prices: Prices, whole: Sums, named: Sums, divided: str = JOBS) -> list[Row]:
    """The rows that make a breakdown of one use add up to the whole."""
    uses = {kind: whole.only(column) for kind, column in USES.items()}
    uses[JOBS] = whole.only(*raw.columns_of(JobTally))
    if divided != JOBS:
        named = named.only(USES[divided])
    parts = {OTHERS: uses.pop(divided).without(named), **uses}
    rows = [row_of(prices, kind, _KIND_NAMES[kind], sums) for kind, sums in parts.items()]
    return [row for row in rows if row.amount.energy_mj]


def job_rows(
    reading: Reading, whole: Sums, in_view: Mapping[str, set[Any]] | None, most: int | None
) -> list[Row]:
    among = in_view if most is None else {"job_id": reading.top_job_ids(in_view, most)}
    by_job = reading.sums(JobTally, "job_id", among=among)
    ids = [NO_ID, *(job_id for (job_id,) in by_job)]
    # A range, since an export may name more jobs than a query takes parameters.
    which = Q(pk__range=(min(ids[1:] or ids), max(ids))) if most is None else Q(pk__in=ids)
    named = Job.objects.filter(which).values_list("pk", "name", "user__username", "project__name")
    rows = [
        replace(row_of(reading.prices, NAMED, name, by_job[pk,], pk), user=user, project=project)
        for pk, name, user, project in named.order_by()
        if (pk,) in by_job
    ]
    return most_first(rows) + rest_rows(reading.prices, whole, Sums(by_job.values()))


def account_rows(reading: Reading, whole: Sums, user: User) -> list[Row]:
    """Admins see every account, and others the one that they are mapped to."""
    among = None if user.is_superuser else {"account": {user.unix_name} - {""}}
    by_account = reading.sums(AccountTally, "account", among=among)
    rows = [
        row_of(reading.prices, NAMED, name or UNKNOWN_ACCOUNT, sums)
        for (name,), sums in by_account.items()
    ]
    return most_first(rows) + rest_rows(reading.prices, whole, Sums(by_account.values()), FOREIGN)
