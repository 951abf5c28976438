"""The site's report, with what it takes to check its cost."""

from dataclasses import dataclass
from datetime import datetime

from gogh_web.accounts.models import User
from gogh_web.energy import reports
from gogh_web.energy.bills import by_band
from gogh_web.energy.database import snapshot
from gogh_web.energy.figures import EnergyReport
from gogh_web.energy.reading import Reading
from gogh_web.energy.site_rows import SiteRows
from gogh_web.energy.tariffs import corrections
from gogh_web.energy.tariffs.corrections import Correction


@dataclass(frozen=True)
class SiteBill(EnergyReport):
    """`bands` add up to the total too. `corrections` have changed the period's cost or CO2."""

    bands: list[by_band.BandRow]
    corrections: list[Correction]


def bill(viewer: User, since: datetime, until: datetime, most_jobs: int | None) -> SiteBill:
    with snapshot():
        reading = Reading(since, until)
        rows = SiteRows(reading, viewer, most_jobs)
        return SiteBill(
            **vars(reports.report_of(rows)),
            bands=by_band.rows(reading.prices, rows.whole),
            corrections=corrections.during(reading.since, reading.until),
        )
