"""Turns a reading's sums into priced rows, for the site's report and a project's bill alike."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Node
from gogh_web.energy import raw
from gogh_web.energy.figures import FOREIGN, IDLE, JOBS, NAMED, OTHERS, Row, Saving
from gogh_web.energy.models import JobTally, OwnerTally
from gogh_web.energy.pricing import Prices
from gogh_web.energy.reading import NO_ID, Reading, Sums, any_of
from gogh_web.jobs.models import Job

USES = {JOBS: "jobs_mj", IDLE: "idle_mj", FOREIGN: "foreign_mj"}
_USE_COLUMNS = tuple(USES.values())
_JOB_NAMES = ("pk", "name", "user__username", "project__name")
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
    compared_mj = counts["compared_mj"]
    return [(counts[column] - compared_mj) / 1000 for column in raw.FACTORS]


def row_of(
    prices: Prices,
    kind: str,
    name: str,
    sums: Sums,
    row_id: int | None = None,
    user: str = "",
    project: str = "",
) -> Row:
    counts = sums.flat()
    count = counts.get
    low_j, saved_j, high_j = _saved_j(counts) if count("compared_mj") else (None, None, None)
    return Row(
        kind=kind,
        name=name,
        amount=prices.amount(sums.energies_mj(*_USE_COLUMNS)),
        jobs_j=count("jobs_mj", 0) / 1000,
        idle_j=count("idle_mj", 0) / 1000,
        foreign_j=count("foreign_mj", 0) / 1000,
        modelled_j=count("modelled_mj", 0) / 1000,
        saved_j=saved_j,
        saved_low_j=low_j,
        saved_high_j=high_j,
        metered_gpu_s=count("metered_ms", 0) / 1000,
        unmetered_gpu_s=count("unmetered_ms", 0) / 1000,
        host_j=counts["host_mj"] / 1000 if count("host_ms") else None,
        id=row_id,
        user=user,
        project=project,
    )


def most_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=rank)


def rank(row: Row) -> tuple[bool, int, int, str]:
    """The rows that are not named come last, and keep their order."""
    if row.kind != NAMED:
        return True, 0, 0, ""
    return False, -row.amount.energy_mj, row.id or 0, row.name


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
) -> Iterator[Row]:
    """In no order. It reads at once, but makes each row only when that is wanted."""
    if most is None:
        by_job = reading.each(JobTally, "job_id", among=in_view)
        # The owners' sums are those of all their jobs, and far fewer.
        named = reading.sums(OwnerTally, among=in_view)
        jobs = Job.objects.filter(any_of(in_view), pk__range=reading.range_of_job_ids())
    else:
        job_ids = reading.top_job_ids(in_view, most)
        named = reading.sums(JobTally, "job_id", among={"job_id": job_ids})
        by_job, jobs = iter(named.items()), Job.objects.filter(pk__in=[NO_ID, *job_ids])
    names = {row[0]: row[1:] for row in jobs.order_by("pk").values_list(*_JOB_NAMES)}
    rows = (
        row_of(reading.prices, NAMED, name, sums, pk, user, project)
        for (pk,), sums in by_job
        for name, user, project in [names[pk]]
    )
    return chain(rows, rest_rows(reading.prices, whole, Sums(named.values())))
