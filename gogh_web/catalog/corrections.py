"""An admin removes wrong Catalog rows or puts them right, and what rested on them is dropped.

A worker's estimator is rebuilt as soon as it finds that a row is gone.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from django.db import transaction

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.catalog import search, store
from gogh_web.catalog.measurements import FASTEST, SLOWEST
from gogh_web.catalog.models import CatalogEntry, EstimateSheet, ModelVersion
from gogh_web.jobs.transitions.steps import batches
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Source
from scheduler.errors import InputError

FIGURES = ("throughput", "power_w")
MOST_POWER_W = 10_000
MOST_ROWS_AUDITED = 50


@transaction.atomic
def remove(actor: User | None, ids: Collection[int]) -> int:
    """All of them, or none if one is gone. Returns how many."""
    rows = _locked(ids)
    lines = [described(row) for row in rows[:MOST_ROWS_AUDITED]]
    if more := len(rows) - len(lines):
        lines.append(f"and {more:,} more")
    _forget(rows)
    record(actor, "catalog.remove", counted(len(rows)), "; ".join(lines))
    return len(rows)


@transaction.atomic
def correct(actor: User | None, row_id: int, figures: Mapping[str, float | None]) -> CatalogEntry:
    """Returns the row that takes its place. That counts as imported, since nobody measured it."""
    (row,) = _locked([row_id])
    if all(getattr(row, name) == value for name, value in figures.items()):
        raise InputError("give a speed or a draw that differs from the row's")
    throughput, power_w = figures.get("throughput", row.throughput), figures.get("power_w")
    if throughput is None or not (throughput == 0 or SLOWEST < throughput < FASTEST):
        raise InputError(f"the speed must be 0, or between {SLOWEST:g} and {FASTEST:g} per second")
    if power_w is not None and not 0 < power_w <= MOST_POWER_W:
        raise InputError(f"the draw must be above 0 W, and at most {MOST_POWER_W:,} W")
    before = described(row)
    _forget([row])
    vars(row).update(figures, id=None, source=Source.IMPORTED.value, series=None, duration_s=None)
    row.attempt = None
    row.save()
    record(actor, "catalog.correct", str(row.workload), f"{before} → {described(row)}")
    return row


def made_since(moment: datetime) -> bool:
    actions = ("catalog.remove", "catalog.correct")
    return AuditEntry.objects.filter(action__in=actions, at__gte=moment).exists()


def described(row: CatalogEntry) -> str:
    owner = row.workload.project or "the site"
    setting = f"{row.gpus} x {row.gpu_type}"
    if row.power_limit_w:
        setting += f" limited to {row.power_limit_w:g} W"
    if row.partner:
        setting += f" beside {row.partner}"
    seen = f"{row.throughput:.6g} {row.unit}/s" if row.throughput else "does not run"
    if row.power_w:
        seen += f" at {row.power_w:.6g} W"
    return f"row {row.pk}: {row.workload} of {owner} on {setting}: {seen} ({row.source})"


def counted(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}"


def _locked(ids: Collection[int]) -> list[CatalogEntry]:
    if not ids:
        raise InputError("no row was chosen")
    store.lock()
    wanted = sorted(set(ids))
    storable = [pk for pk in wanted if 0 < pk < 2**63]
    rows = [row for batch in batches(storable) for row in search.rows(None).filter(pk__in=batch)]
    if gone := sorted(set(wanted) - {row.pk for row in rows}):
        raise InputError(f"the Catalog has no row {gone[0]}, so nothing was changed")
    return sorted(rows, key=lambda row: row.pk)


def _forget(rows: Sequence[CatalogEntry]) -> None:
    """A model that saw them goes with its older versions, most of which have no weights left."""
    for batch in batches([row.pk for row in rows]):
        CatalogEntry.objects.filter(pk__in=batch).delete()
    first_ids: dict[int | None, int] = {}
    for row in rows:
        first_ids.setdefault(row.workload.project_id, row.pk)
    for project_id, first_id in first_ids.items():
        later = ModelVersion.objects.filter(last_entry_id__gte=first_id)
        # Every project's model learns from the site's rows.
        taught = later.filter(project=project_id) if project_id else later
        for owner in set(taught.values_list("project", flat=True)):
            ModelVersion.objects.filter(project=owner).update(withdrawn=True, weights=b"")
    EstimateSheet.objects.all().delete()
    dispatch.request(registry.REFINE, registry.ALLOCATE)
