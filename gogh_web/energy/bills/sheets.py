"""A breakdown as CSV. There is no row for the total, so a column's sum is the total."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import Any

from django.utils import timezone

from gogh_common.quantities import KWH_J
from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Site
from gogh_web.energy.bills import by_band, projects
from gogh_web.energy.bills.periods import Period
from gogh_web.energy.breakdowns import USES, rank
from gogh_web.energy.database import snapshot
from gogh_web.energy.figures import Amount, Row
from gogh_web.energy.reading import Reading
from gogh_web.energy.site_rows import SiteRows
from gogh_web.energy.tariffs import corrections
from gogh_web.energy.tariffs.corrections import Correction
from scheduler.formats.table import safe_cells

ROWS_PER_PIECE = 1000
# What each breakdown is called in a request, and in a report.
BREAKDOWNS = {
    "user": "users",
    "project": "projects",
    "job": "jobs",
    "node": "nodes",
    "gpu-type": "gpu_types",
    "unix-account": "unix_accounts",
    "day": "days",
    "band": "bands",
}
PROJECT_BREAKDOWNS = ("user", "job", "band")
_NOTHING: dict[float | None, str] = {None: "", 0: "0"}


@dataclass(frozen=True)
class Sheet:
    """Its `rows` may be read only once, and add up to `total`."""

    by: str
    rows: Iterable[Row]
    total: Amount
    period: Period
    simulated: bool
    corrections: Sequence[Correction]
    project: str = ""

    @property
    def file_name(self) -> str:
        words = ["energy", self.project, "by", self.by, self.period.first_day, "to"]
        return "-".join(str(word) for word in (*words, self.period.last_day) if word) + ".csv"


def sheet(viewer: User, by: str, period: Period, project: Project | None = None) -> Sheet:
    """Every row, however many jobs there are."""
    if project:
        bill = projects.bill(project, period.since, period.until, None if by == "job" else 0)
        counted = Period(bill.counted_since, bill.counted_until).so_far()
        rows = getattr(bill, BREAKDOWNS[by])
        return Sheet(by, rows, bill.total, counted, bill.simulated, bill.corrections, project.name)
    with snapshot():
        reading = Reading(period.since, period.until)
        site = SiteRows(reading, viewer, most_jobs=None)
        if by == "band":
            rows = by_band.rows(reading.prices, site.whole)
        else:
            rows = getattr(site, BREAKDOWNS[by])
        corrected = corrections.during(reading.since, reading.until)
    counted = Period(reading.since, reading.until).so_far()
    total = reading.prices.amount(site.whole.energies_mj(*USES.values()))
    return Sheet(by, rows, total, counted, Site.is_simulated(), corrected)


def pieces(sheet: Sheet) -> Iterator[str]:
    """Cells are made a column at a time, which takes far fewer calls."""
    currencies = [cost.currency for cost in sheet.total.costs] or [""]
    circumstances = {
        "since": timezone.localtime(sheet.period.since).isoformat(),
        "until": timezone.localtime(sheet.period.until).isoformat(),
        "time_zone": timezone.get_default_timezone_name(),
        "simulated": str(sheet.simulated).lower(),
        "tariff_corrected_at": "".join(
            timezone.localtime(last.corrected_at).isoformat(timespec="seconds")
            for last in sheet.corrections[-1:]
        ),
    }
    ending = f",{','.join(circumstances.values())}\r\n"
    yield ",".join([*_names(sheet, []), *_figures([], currencies), *circumstances]) + "\r\n"
    rest, lines = iter(sheet.rows), list[tuple[Any, str]]()
    while rows := list(islice(rest, ROWS_PER_PIECE)):
        names, figures = _names(sheet, rows), _figures(rows, currencies)
        # Only users' text is quoted and made safe. A negative figure is no formula.
        cells = zip(_quoted(names.values()), *figures.values(), strict=True)
        lines += zip(map(rank, rows), map(",".join, cells), strict=True)
    if sheet.by == "job":
        # To keep and sort 100,000 rows would take far more time and memory than their lines do.
        lines.sort(key=itemgetter(0))
    for first in range(0, len(lines), ROWS_PER_PIECE):
        yield "".join([line + ending for _, line in lines[first : first + ROWS_PER_PIECE]])


def _quoted(columns: Iterable[list[str]]) -> list[str]:
    """For each row, these columns' cells as CSV."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(zip(*map(safe_cells, columns), strict=True))
    return [line.removesuffix("\r\n") for line in lines]


def _names(sheet: Sheet, rows: Sequence[Row]) -> dict[str, list[str]]:
    names = {"kind": [row.kind for row in rows]}
    names[sheet.by.replace("-", "_")] = [row.name for row in rows]
    if sheet.by == "job":
        names["job_id"] = [str(row.id or "") for row in rows]
        names["user"] = [row.user for row in rows]
        names["project"] = [row.project for row in rows]
    if sheet.by == "band":
        names |= {name: _decimals(map(attrgetter(name), rows)) for name in ("price_per_kwh", "pue")}
    return names | ({"project": [sheet.project] * len(rows)} if sheet.project else {})


def _figures(rows: Sequence[Row], currencies: Sequence[str]) -> dict[str, list[str]]:
    def kwh(field: str) -> list[str]:
        return _decimals(map(attrgetter(field), rows), KWH_J)

    figures = {"energy_kwh": kwh("amount.energy_j")}
    costs = [{cost.currency: cost.amount for cost in row.amount.costs} for row in rows]
    for place, currency in enumerate(currencies, start=1):
        suffix = f"_{place}" if place > 1 else ""
        figures[f"cost{suffix}"] = _decimals([own.get(currency) for own in costs])
        figures[f"currency{suffix}"] = [currency] * len(rows)
    unmetered_s = [
        row.unmetered_gpu_s if row.metered_gpu_s or row.unmetered_gpu_s else None for row in rows
    ]
    return figures | {
        "co2_kg": _decimals([row.amount.co2_kg for row in rows]),
        "jobs_kwh": kwh("jobs_j"),
        "idle_kwh": kwh("idle_j"),
        "foreign_kwh": kwh("foreign_j"),
        "pue_overhead_kwh": kwh("amount.overhead_j"),
        "unpriced_kwh": kwh("amount.unpriced_j"),
        "no_co2_kwh": kwh("amount.no_co2_j"),
        "modelled_split_kwh": kwh("modelled_j"),
        "estimated_saving_kwh": kwh("saved_j"),
        "host_kwh": kwh("host_j"),
        "unmetered_gpu_h": _decimals(unmetered_s, 3600),
        "estimated_saving_low_kwh": kwh("saved_low_j"),
        "estimated_saving_high_kwh": kwh("saved_high_j"),
    }


def _decimals(figures: Iterable[float | None], unit: float = 1) -> list[str]:
    """Empty if one is unknown. So many places that 100,000 rows still add up to the cent."""
    return [
        f"{figure / unit:z.9f}".rstrip("0").rstrip(".") if figure else _NOTHING[figure]
        for figure in figures
    ]
