"""One project's part of the ledger, in the rows that the site's report has."""

from dataclasses import dataclass
from datetime import datetime

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Site
from gogh_web.energy import breakdowns, reports
from gogh_web.energy.bills import by_band
from gogh_web.energy.database import snapshot
from gogh_web.energy.figures import Amount, Row, Saving
from gogh_web.energy.models import OwnerTally, TypeTally
from gogh_web.energy.reading import Reading, Sums, regrouped
from gogh_web.energy.tariffs import corrections
from gogh_web.energy.tariffs.corrections import Correction


@dataclass(frozen=True)
class ProjectBill:
    """What a project's jobs used. `users`, `jobs` and `bands` each add up to `total`.

    Idle and foreign energy belong to no project. `unmetered_gpu_s` and `unreported_gpu_s` are the
    whole site's, as in its report: any of that time may have been the project's.
    """

    project: str
    counted_since: datetime
    counted_until: datetime
    simulated: bool
    total: Amount
    modelled_j: float
    saving: Saving | None
    unmetered_gpu_s: float
    unreported_gpu_s: float
    users: list[Row]
    jobs: list[Row]
    bands: list[by_band.BandRow]
    corrections: list[Correction]


def find(viewer: User, name: str) -> Project | None:
    """Its members and admins may see all of a project's jobs, and so its bill."""
    return None if "\0" in name else viewer.usable_projects().filter(name=name).first()


def bill(project: Project, since: datetime, until: datetime, most_jobs: int | None) -> ProjectBill:
    own = {"project_id": {project.pk}}
    with snapshot():
        reading = Reading(since, until)
        by_user = regrouped(reading.sums(OwnerTally, "user_id", among=own), lambda key: key[0])
        whole = Sums(by_user.values())
        return ProjectBill(
            project=project.name,
            counted_since=reading.since,
            counted_until=reading.until,
            simulated=Site.is_simulated(),
            total=reading.prices.amount(whole.energies_mj("jobs_mj")),
            modelled_j=whole["modelled_mj"] / 1000,
            saving=breakdowns.saving(reading.prices, whole),
            unmetered_gpu_s=Sums(reading.sums(TypeTally).values())["unmetered_ms"] / 1000,
            unreported_gpu_s=reports.unreported_gpu_s(reading.since, reading.until),
            users=breakdowns.named_rows(reading.prices, by_user, User, "username"),
            jobs=breakdowns.most_first(breakdowns.job_rows(reading, whole, own, most_jobs)),
            bands=by_band.rows(reading.prices, whole),
            corrections=corrections.during(reading.since, reading.until),
        )
