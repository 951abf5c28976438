"""Moves observations between the core's form and the database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, QuerySet

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.enrolment import ensure_project
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Family, Workload
from gogh_web.jobs.transitions.steps import BATCH, batches
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from scheduler import catalog
from scheduler.catalog import Observation, Setting, Source
from scheduler.hardware import site_types_of

# The fields that a row stores as they are, under the same names.
_SETTING_COLUMNS = {field.name for field in fields(Setting)} - {"workload", "partner"}
_FIGURE_COLUMNS = {field.name for field in fields(Observation)} - {"setting", "source"}
_READ_COLUMNS = ("pk", "workload_id", "partner_id", "source", *_SETTING_COLUMNS, *_FIGURE_COLUMNS)
_IMPORT_LOCK = "import"


@dataclass(frozen=True)
class Extent:
    """Rows never change and ids are never used again, so this identifies the Catalog's content."""

    rows: int
    last_id: int


@dataclass(frozen=True)
class Imported:
    """`note` says which of the files' GPU types were filed under another name, or fit several."""

    added: int
    replaced: int
    unchanged: int
    note: str = ""


def extent() -> Extent:
    found = CatalogEntry.objects.aggregate(rows=Count("pk"), last_id=Max("pk", default=0))
    return Extent(**found)


def load(after_id: int = 0) -> dict[int, Observation]:
    """The observations by id, oldest first."""
    return read(CatalogEntry.objects.filter(pk__gt=after_id))


def read(chosen: QuerySet[CatalogEntry]) -> dict[int, Observation]:
    entries = list(chosen.order_by("pk").values_list(*_READ_COLUMNS, named=True))
    wanted = {entry.workload_id for entry in entries} | {entry.partner_id for entry in entries}
    workloads = core_workloads(wanted)
    return {entry.pk: observation(entry, workloads) for entry in entries}


def core_workloads(ids: set[int | None]) -> dict[int, catalog.Workload]:
    stored = Workload.objects.select_related("project").defer("arguments").in_bulk(ids - {None})
    return {pk: workload.as_core() for pk, workload in stored.items()}


def lock() -> None:
    """Keeps imports and corrections apart, until the transaction ends."""
    TaskState.objects.select_for_update().get_or_create(name=_IMPORT_LOCK)


@transaction.atomic
def add(observations: Sequence[Observation]) -> Imported:
    """Importing a file again adds nothing, and a corrected row replaces the imported one."""
    # Two imports of one file at once, as after a double click, would each find its rows missing.
    lock()
    named = {row.setting.workload for row in observations}
    workloads = _stored(
        named | {row.setting.partner for row in observations if row.setting.partner}
    )
    ids = sorted(workloads[workload].pk for workload in named)
    existing: dict[int, Observation] = {}
    for batch in batches(ids):
        existing |= read(CatalogEntry.objects.filter(workload__in=batch))
    incoming = set(observations)
    settings = {row.setting for row in incoming if row.source == Source.IMPORTED}
    outdated = [
        pk
        for pk, row in existing.items()
        if row.source == Source.IMPORTED and row.setting in settings and row not in incoming
    ]
    for batch in batches(outdated):
        CatalogEntry.objects.filter(pk__in=batch).delete()

    known = set(existing.values())
    new = [row for row in observations if row not in known]
    CatalogEntry.objects.bulk_create((_entry(row, workloads) for row in new), batch_size=1000)
    if new:
        dispatch.request(registry.REFINE)
    return Imported(len(new), len(outdated), len(observations) - len(new))


def refile() -> None:
    """Moves imported rows to the type that their name now stands for, as when a card has joined."""
    imported = CatalogEntry.objects.filter(source=Source.IMPORTED).order_by()
    names = set(imported.values_list("gpu_type", flat=True).distinct())
    if not (moved := site_types_of(names, Gpu.objects.types())):
        return
    with transaction.atomic():
        lock()
        misfiled = imported.filter(gpu_type__in=moved)
        entries = list(misfiled.order_by("pk"))
        # Rows never change, so that what was worked out from them can be kept.
        misfiled.delete()
        for entry in entries:
            entry.pk, entry.gpu_type = None, moved[entry.gpu_type]
        CatalogEntry.objects.bulk_create(entries, batch_size=1000)
        record(None, "catalog.refile", "imported rows", filing(moved))


def filing(moved: Mapping[str, str]) -> str:
    return " ".join(f"Rows of {name} are filed under {own}." for name, own in moved.items())


def _stored(named: set[catalog.Workload]) -> dict[catalog.Workload, Workload]:
    """Makes those that are new, and their projects."""
    projects = {scope: ensure_project(scope) for scope in {each.scope for each in named} if scope}
    Workload.objects.bulk_create(
        (
            Workload(
                project=projects.get(each.scope),
                model=each.model,
                variant=each.variant,
                batch_size=each.batch_size,
            )
            for each in sorted(named)
        ),
        batch_size=BATCH,
        ignore_conflicts=True,
    )
    models = sorted({each.model for each in named})
    plain = Workload.objects.filter(project=None, variant="").values("model")
    Family.objects.filter(model__in=plain, imported=False).update(imported=True)
    stored = Workload.objects.select_related("project")
    return {
        workload.as_core(): workload
        for batch in batches(models)
        for workload in stored.filter(model__in=batch)
    }


def observation(entry: Any, workloads: dict[int, catalog.Workload]) -> Observation:
    """Of a `CatalogEntry`, or a row with its columns."""
    setting = Setting(
        workload=workloads[entry.workload_id],
        partner=workloads[entry.partner_id] if entry.partner_id else None,
        **{name: getattr(entry, name) for name in _SETTING_COLUMNS},
    )
    figures = {name: getattr(entry, name) for name in _FIGURE_COLUMNS}
    return Observation(setting, source=Source(entry.source), **figures)


def _entry(row: Observation, workloads: dict[catalog.Workload, Workload]) -> CatalogEntry:
    setting = row.setting
    return CatalogEntry(
        workload=workloads[setting.workload],
        partner=workloads[setting.partner] if setting.partner else None,
        source=row.source,
        **{name: getattr(setting, name) for name in _SETTING_COLUMNS},
        **{name: getattr(row, name) for name in _FIGURE_COLUMNS},
    )
