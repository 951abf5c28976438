"""Moves observations between the core's form and the database."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Count, Max, QuerySet

from gogh_web.accounts.enrolment import ensure_project
from gogh_web.catalog.models import CatalogEntry
from gogh_web.jobs.models import Family, Workload
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import Duty
from scheduler import catalog
from scheduler.catalog import Observation, Setting, Source

_BATCH = 500
_IMPORT_LOCK = "import"


@dataclass(frozen=True)
class Extent:
    """Rows never change and ids are never used again, so this identifies the Catalog's content."""

    rows: int
    last_id: int


@dataclass(frozen=True)
class Imported:
    added: int
    replaced: int
    unchanged: int


def extent() -> Extent:
    found = CatalogEntry.objects.aggregate(rows=Count("pk"), last_id=Max("pk", default=0))
    return Extent(**found)


def load(after_id: int = 0) -> dict[int, Observation]:
    """The observations by id, oldest first."""
    return read(CatalogEntry.objects.filter(pk__gt=after_id))


def read(chosen: QuerySet[CatalogEntry]) -> dict[int, Observation]:
    entries = list(chosen.order_by("pk"))
    wanted = {entry.workload_id for entry in entries} | {entry.partner_id for entry in entries}
    stored = Workload.objects.select_related("project").defer("arguments").in_bulk(wanted - {None})
    workloads = {pk: workload.as_core() for pk, workload in stored.items()}
    return {entry.pk: observation(entry, workloads) for entry in entries}


@transaction.atomic
def add(observations: Sequence[Observation]) -> Imported:
    """Importing a file again adds nothing, and a corrected row replaces the imported one."""
    # Two imports of one file at once, as after a double click, would each find its rows missing.
    Duty.objects.select_for_update().get_or_create(name=_IMPORT_LOCK)
    named = {row.setting.workload for row in observations}
    workloads = _stored(
        named | {row.setting.partner for row in observations if row.setting.partner}
    )
    ids = sorted(workloads[workload].pk for workload in named)
    existing: dict[int, Observation] = {}
    for start in range(0, len(ids), _BATCH):
        existing |= read(CatalogEntry.objects.filter(workload__in=ids[start : start + _BATCH]))
    incoming = set(observations)
    settings = {row.setting for row in incoming if row.source == Source.IMPORTED}
    outdated = [
        pk
        for pk, row in existing.items()
        if row.source == Source.IMPORTED and row.setting in settings and row not in incoming
    ]
    for start in range(0, len(outdated), _BATCH):
        CatalogEntry.objects.filter(pk__in=outdated[start : start + _BATCH]).delete()

    known = set(existing.values())
    new = [row for row in observations if row not in known]
    CatalogEntry.objects.bulk_create((_entry(row, workloads) for row in new), batch_size=1000)
    if new:
        dispatch.request(registry.REFINE)
    return Imported(len(new), len(outdated), len(observations) - len(new))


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
        batch_size=_BATCH,
        ignore_conflicts=True,
    )
    models = sorted({each.model for each in named})
    plain = Workload.objects.filter(project=None, variant="").values("model")
    Family.objects.filter(model__in=plain, imported=False).update(imported=True)
    stored = Workload.objects.select_related("project")
    return {
        workload.as_core(): workload
        for start in range(0, len(models), _BATCH)
        for workload in stored.filter(model__in=models[start : start + _BATCH])
    }


def observation(entry: CatalogEntry, workloads: dict[int, catalog.Workload]) -> Observation:
    setting = Setting(
        workload=workloads[entry.workload_id],
        gpu_type=entry.gpu_type,
        gpus=entry.gpus,
        spread=entry.spread,
        partner=workloads[entry.partner_id] if entry.partner_id else None,
        power_limit_w=entry.power_limit_w,
        cpus=entry.cpus,
        memory_gb=entry.memory_gb,
        storage_mb_s=entry.storage_mb_s,
    )
    return Observation(
        setting=setting,
        throughput=entry.throughput,
        unit=entry.unit,
        power_w=entry.power_w,
        gpu_memory_gb=entry.gpu_memory_gb,
        source=Source(entry.source),
        held_memory_gb=entry.held_memory_gb,
        dataset_gb=entry.dataset_gb,
        read_mb_s=entry.read_mb_s,
        disk_mb_s=entry.disk_mb_s,
        traffic_gb_s=entry.traffic_gb_s,
        sm_clock_mhz=entry.sm_clock_mhz,
    )


def _entry(row: Observation, workloads: dict[catalog.Workload, Workload]) -> CatalogEntry:
    setting = row.setting
    return CatalogEntry(
        workload=workloads[setting.workload],
        gpu_type=setting.gpu_type,
        gpus=setting.gpus,
        spread=setting.spread,
        partner=workloads[setting.partner] if setting.partner else None,
        power_limit_w=setting.power_limit_w,
        cpus=setting.cpus,
        memory_gb=setting.memory_gb,
        storage_mb_s=setting.storage_mb_s,
        throughput=row.throughput,
        unit=row.unit,
        power_w=row.power_w,
        gpu_memory_gb=row.gpu_memory_gb,
        source=row.source,
        held_memory_gb=row.held_memory_gb,
        dataset_gb=row.dataset_gb,
        read_mb_s=row.read_mb_s,
        disk_mb_s=row.disk_mb_s,
        traffic_gb_s=row.traffic_gb_s,
        sm_clock_mhz=row.sm_clock_mhz,
    )


def basis_of(model_id: int | None, extent: Extent, gpu_types: list[str]) -> str:
    """A digest of all that cached estimates depend on."""
    return hashlib.sha256(repr((model_id, extent, gpu_types)).encode()).hexdigest()
