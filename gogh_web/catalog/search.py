"""Finds workloads and Catalog rows, in the same way for the pages, the API and the shell."""

from django.db.models import Q, QuerySet

from gogh_web.accounts.models import User
from gogh_web.catalog import visibility
from gogh_web.catalog.models import CatalogEntry
from gogh_web.infra.report_bounds import storable
from gogh_web.jobs.models import Workload
from scheduler.catalog import Source

SOURCES = [source.value for source in Source if source.is_observed]
LONGEST_TEXT = 200


def named(search: str) -> Q:
    """Each word is part of the workload's name or the project's, or is the batch size."""
    every = Q()
    for word in search.split():
        matches = Q(model__icontains=word) | Q(variant__icontains=word)
        matches |= Q(project__name__icontains=word)
        if word.isascii() and word.isdigit():
            matches |= Q(batch_size=int(word))
        every &= matches
    return every


def rows(
    viewer: User | None,
    search: str = "",
    gpu_type: str = "",
    source: str = "",
    job: int | None = None,
) -> QuerySet[CatalogEntry]:
    """Those that the viewer may see, or with no viewer all. Newest first."""
    found = visibility.entries(viewer) if viewer else CatalogEntry.objects.all()
    if search:
        found = found.filter(
            workload__in=Workload.objects.filter(named(storable(search, LONGEST_TEXT)))
        )
    wanted = {
        "gpu_type__iexact": storable(gpu_type, LONGEST_TEXT),
        "source": source,
        "attempt__job": job,
    }
    found = found.filter(
        **{name: value for name, value in wanted.items() if value not in ("", None)}
    )
    return found.select_related("workload__project", "partner", "attempt").order_by("-pk")
