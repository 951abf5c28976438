"""A report's breakdowns as tables, for the Energy page and the monthly report."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from django.core.paginator import Page
from django.urls import reverse

from gogh_web.energy.bills.periods import Period
from gogh_web.energy.figures import NAMED, Row

HEADINGS = {
    "gpu-type": "GPU type",
    "project": "Project",
    "user": "User",
    "job": "Job",
    "node": "Node",
    "unix-account": "Unix account",
    "day": "Day",
}
_OTHERS = {"project": "Other projects", "user": "In other projects", "job": "Other jobs"}


def csv_url(by: str, period: Period, project: str = "") -> str:
    query = {"by": by, "since": period.since.isoformat(), "until": period.until.isoformat()}
    query |= {"project": project} if project else {}
    return f"{reverse('energy-csv')}?{urlencode(query)}"


@dataclass(frozen=True)
class Table:
    """`rest` has the rows such as idle energy, which are shown under every page of named rows.

    The bars are scaled to `largest_j`, that of the largest named row.
    """

    by: str
    named: Sequence[Row] | Page
    rest: Sequence[Row]
    largest_j: float
    csv_url: str

    @classmethod
    def of(cls, by: str, rows: Sequence[Row], period: Period, project: str = "") -> "Table":
        named = [row for row in rows if row.kind == NAMED]
        rest = [row for row in rows if row.kind != NAMED]
        largest_j = max((row.amount.energy_j for row in named), default=0)
        return cls(by, named, rest, largest_j, csv_url(by, period, project))

    @property
    def heading(self) -> str:
        return HEADINGS[self.by]

    @property
    def noun(self) -> str:
        return self.heading if self.by in ("gpu-type", "unix-account") else self.by

    @property
    def others(self) -> str:
        return _OTHERS.get(self.by, "Other foreign use")

    @property
    def page_parameter(self) -> str:
        return f"{self.by}-page"
