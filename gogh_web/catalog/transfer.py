"""Imports files into the Catalog and exports it, for the page, the API and the shell."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.enrolment import require_projects
from gogh_web.accounts.models import User
from gogh_web.catalog import store, visibility
from gogh_web.catalog.corrections import counted
from gogh_web.cluster.models import Gpu, Site
from scheduler.catalog import Observation
from scheduler.errors import InputError
from scheduler.formats.catalog_files import parse_catalog, under_site_types, write_catalog
from scheduler.formats.text_files import text_of
from scheduler.hardware import site_types_of, variants

MOST_UPLOAD_MIB = 4


@dataclass(frozen=True)
class Export:
    """`left_out` counts the rows that the format cannot hold. The content is UTF-8."""

    content: bytes
    left_out: int


def import_uploads(
    actor: User,
    uploads: Sequence[UploadedFile],
    gpu_type: str | None = None,
    decimal_mark: str = "",
    create_projects: bool = False,
) -> store.Imported:
    """Adds all of the files' rows, or raises InputError and adds none."""
    if not uploads:
        raise InputError("choose a file to import")
    if sum(upload.size or 0 for upload in uploads) > MOST_UPLOAD_MIB * 2**20:
        raise InputError(
            f"an upload may have {MOST_UPLOAD_MIB} MiB in all: "
            "split it, or use `gogh-server catalog import`"
        )
    paths = [Path(upload.name or "upload") for upload in uploads]
    observations = []
    for path, upload in zip(paths, uploads, strict=True):
        rows = parse_catalog(path, text_of(path, upload.read()), gpu_type or None, decimal_mark)
        if not rows:
            raise InputError(f"{path}: has no rows")
        observations += rows
    return add(actor, paths, observations, create_projects)


@transaction.atomic
def add(
    actor: User | None,
    paths: Iterable[Path],
    rows: Sequence[Observation],
    create_projects: bool = False,
) -> store.Imported:
    """Raises UnknownProjectsError if the rows name projects that it would have to create."""
    named = (workload for row in rows for workload in (row.setting.workload, row.setting.partner))
    scopes = [workload.scope for workload in named if workload and workload.scope]
    require_projects(actor, scopes, create=create_projects)
    store.refile()
    names, site_types = {row.setting.gpu_type for row in rows}, Gpu.objects.types()
    result = store.add(under_site_types(rows, site_types))
    moved = site_types_of(names, site_types)
    notes = [store.filing(moved), *_ambiguities(names - moved.keys(), site_types)]
    result = replace(result, note=" ".join(filter(None, notes)))
    record(actor, "catalog.import", ", ".join(path.name for path in paths), outcome(result))
    return result


def outcome(result: store.Imported) -> str:
    return (
        f"Added {counted(result.added)}, in place of {result.replaced}; "
        f"{result.unchanged} unchanged. {result.note}"
    ).rstrip()


def export(viewer: User | None, file_format: str) -> Export:
    """The rows that the viewer may see, or with no viewer all."""
    rows = store.read(visibility.entries(viewer)) if viewer else store.load()
    text = io.StringIO()
    left_out = write_catalog(rows.values(), text, file_format, simulated=Site.is_simulated())
    return Export(text.getvalue().encode(), left_out)


def _ambiguities(names: set[str], site_types: list[str]) -> Iterator[str]:
    for name in sorted(names):
        if len(fitting := variants(name, site_types)) > 1:
            yield (
                f"{name} may be {' or '.join(fitting)}, so its rows only inform their estimates. "
                "Name one of them in the file to have the rows count as its own."
            )
