"""A breakdown as CSV. There is no row for the total, so a column's sum is the total."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from django.utils import timezone

from gogh_common.quantities import KWH_J
from gogh_web.accounts.models import Project, User
from gogh_web.energy.bills import projects, site
from gogh_web.energy.bills.by_band import BandRow
from gogh_web.energy.bills.periods import Period
from gogh_web.energy.figures import Amount, Row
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


@dataclass(frozen=True)
class Sheet:
    by: str
    rows: Sequence[Row]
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
    most_jobs = None if by == "job" else 0
    if project:
        bill = projects.bill(project, period.since, period.until, most_jobs)
        counted = Period(bill.counted_since, bill.counted_until).so_far()
        rows = getattr(bill, BREAKDOWNS[by])
        return Sheet(by, rows, counted, bill.simulated, bill.corrections, project.name)
    report = site.bill(viewer, period.since, period.until, most_jobs)
    counted = Period(report.since, report.until).so_far()
    return Sheet(by, getattr(report, BREAKDOWNS[by]), counted, report.simulated, report.corrections)


def pieces(sheet: Sheet) -> Iterator[str]:
    lines = _lines(sheet)
    while rows := list(itertools.islice(lines, ROWS_PER_PIECE)):
        piece = io.StringIO()
        csv.writer(piece).writerows(rows)
        yield piece.getvalue()


def _lines(sheet: Sheet) -> Iterator[Iterable[str]]:
    currencies = sorted({cost.currency for row in sheet.rows for cost in row.amount.costs}) or [""]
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
    blank = Row("", "", Amount(), 0, 0, 0, 0, None, 0, 0, None)
    yield [*_names(sheet, blank), *_figures(blank, currencies), *circumstances]
    for row in sheet.rows:
        # A negative figure is no formula, and must stay a number.
        names = safe_cells(_names(sheet, row).values())
        yield [*names, *_figures(row, currencies).values(), *circumstances.values()]


def _names(sheet: Sheet, row: Row) -> dict[str, str]:
    names = {"kind": row.kind, sheet.by.replace("-", "_"): row.name}
    if sheet.by == "job":
        names |= {"job_id": str(row.id or ""), "user": row.user, "project": row.project}
    if sheet.by == "band":
        price, pue = (row.price_per_kwh, row.pue) if isinstance(row, BandRow) else (None, None)
        names |= {"price_per_kwh": _decimal(price), "pue": _decimal(pue)}
    return names | ({"project": sheet.project} if sheet.project else {})


def _figures(row: Row, currencies: Sequence[str]) -> dict[str, str]:
    amount = row.amount
    costs = {cost.currency: cost.amount for cost in amount.costs}
    figures = {"energy_kwh": _kwh(amount.energy_j)}
    for place, currency in enumerate(currencies, start=1):
        suffix = f"_{place}" if place > 1 else ""
        figures |= {f"cost{suffix}": _decimal(costs.get(currency)), f"currency{suffix}": currency}
    return figures | {
        "co2_kg": _decimal(amount.co2_kg),
        "jobs_kwh": _kwh(row.jobs_j),
        "idle_kwh": _kwh(row.idle_j),
        "foreign_kwh": _kwh(row.foreign_j),
        "pue_overhead_kwh": _kwh(amount.overhead_j),
        "unpriced_kwh": _kwh(amount.unpriced_j),
        "no_co2_kwh": _kwh(amount.no_co2_j),
        "modelled_split_kwh": _kwh(row.modelled_j),
        "estimated_saving_kwh": _kwh(row.saved_j),
        "host_kwh": _kwh(row.host_j),
        "unmetered_gpu_h": _decimal(
            row.unmetered_gpu_s / 3600 if row.metered_gpu_s or row.unmetered_gpu_s else None
        ),
        "estimated_saving_low_kwh": _kwh(row.saved_low_j),
        "estimated_saving_high_kwh": _kwh(row.saved_high_j),
    }


def _kwh(energy_j: float | None) -> str:
    return _decimal(None if energy_j is None else energy_j / KWH_J)


def _decimal(figure: float | None) -> str:
    """Empty if it is unknown. So many places that 100,000 rows still add up to the cent."""
    return "" if figure is None else f"{figure:z.9f}".rstrip("0").rstrip(".")
