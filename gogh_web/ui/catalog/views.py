"""The Catalog page: workloads by GPU type and in pairs, with import and export."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.db.models import Case, Count, F, OuterRef, Q, QuerySet, Subquery, When, Window
from django.db.models.functions import RowNumber
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from gogh_web.accounts.enrolment import UnknownProjectsError
from gogh_web.accounts.models import User
from gogh_web.catalog import transfer, visibility
from gogh_web.catalog.models import CatalogEntry
from gogh_web.catalog.search import named
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Workload
from gogh_web.ui.catalog import heat_maps
from gogh_web.ui.context import admin_of, viewer_of
from gogh_web.ui.parts.forms import done
from gogh_web.ui.parts.listing import page_of, search_of
from scheduler.errors import InputError

WORKLOADS_PER_PAGE = 25
VARIANTS_SHOWN = 6
PAIRED_PER_PAGE = 13
GPU_COUNTS = (1, 2, 4, 8)
WORKER_PATIENCE_S = 60


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"most_upload_mib": transfer.MOST_UPLOAD_MIB}
    if request.method == "POST":
        admin, gpu_type = admin_of(request), request.POST.get("gpu_type", "").replace("\0", "")
        uploads, decimal_mark = request.FILES.getlist("files"), request.POST.get("decimal_mark", "")
        create_projects = "create_projects" in request.POST
        try:
            result = transfer.import_uploads(
                admin, uploads, gpu_type, decimal_mark, create_projects
            )
        except InputError as refusal:
            unknown = refusal.names if isinstance(refusal, UnknownProjectsError) else []
            context.update(refusal=str(refusal), typed_gpu_type=gpu_type, unknown_projects=unknown)
        else:
            return done(request, transfer.outcome(result), "catalog")
    is_paired = request.GET.get("map") == "pairs"
    context.update(
        (_pairings if is_paired else _by_gpu_type)(request),
        is_paired=is_paired,
        is_table=request.GET.get("view") == "table",
        search=search_of(request),
    )
    context["folded"] = _folded(context["page"])
    context["is_worker_late"] = (context["map"].awaited_s or 0) > WORKER_PATIENCE_S
    return render(
        request, "catalog/page.html", context, status=400 if "refusal" in context else 200
    )


def _by_gpu_type(request: HttpRequest) -> dict[str, Any]:
    shown = page_of(request, _found(viewer_of(request), search_of(request)), WORKLOADS_PER_PAGE)
    gpus = {str(count): count for count in GPU_COUNTS}.get(request.GET.get("gpus", ""), 1)
    of_energy = request.GET.get("figure") == "energy"
    site_types = Gpu.objects.in_service().types()
    return {
        "page": shown,
        "map": heat_maps.by_gpu_type(list(shown), site_types, gpus, of_energy=of_energy),
        "gpus": gpus,
        "gpu_counts": GPU_COUNTS,
        "of_energy": of_energy,
    }


def _pairings(request: HttpRequest) -> dict[str, Any]:
    viewer, partner_search = viewer_of(request), search_of(request, "with")
    shown = page_of(request, _found(viewer, search_of(request)), PAIRED_PER_PAGE)
    partners = _found(viewer, partner_search or search_of(request))
    partners_shown = page_of(request, partners, PAIRED_PER_PAGE, "partners")
    workloads = list(shown)
    own_types = CatalogEntry.objects.filter(workload__in=workloads).values_list("gpu_type")
    seen = sorted(gpu_type for (gpu_type,) in own_types.distinct())
    gpu_types = list(dict.fromkeys([*Gpu.objects.in_service().types(), *seen]))
    asked = request.GET.get("gpu_type", "")
    gpu_type = asked if asked in gpu_types else next(iter(gpu_types), "")
    return {
        "page": shown,
        "partners": partners_shown,
        "partner_search": partner_search,
        "map": heat_maps.pairings(workloads if gpu_type else [], list(partners_shown), gpu_type),
        "gpu_types": gpu_types,
        "chosen_type": gpu_type,
    }


def _found(viewer: User, search: str) -> QuerySet[Workload]:
    """With no search, a program shows only its latest variants, so a sweep hides nothing else."""
    workloads = visibility.workloads_in_use(viewer).filter(named(search)).select_related("project")
    if not search:
        siblings = (F("project"), F("model"), Case(When(variant="", then="pk"), default=None))
        rows = CatalogEntry.objects.filter(workload=OuterRef("pk")).order_by("-pk").values("pk")
        last_row = Case(When(~Q(variant=""), then=Subquery(rows[:1])), default=None)
        workloads = workloads.annotate(
            age=Window(RowNumber(), siblings, (last_row.desc(nulls_last=True), "-pk")),
            variants=Window(Count("pk"), siblings),
        ).filter(age__lte=VARIANTS_SHOWN)
    by_project = F("project__name").asc(nulls_last=True)
    return workloads.order_by(by_project, "model", "variant", "batch_size")


def _folded(shown: Iterable[Workload]) -> list[tuple[str, int]]:
    """The programs that have more variants than are shown, and how many more."""
    more: Counter[str] = Counter()
    for workload in shown:
        if getattr(workload, "age", 0) == VARIANTS_SHOWN:
            more[workload.model] += vars(workload)["variants"] - VARIANTS_SHOWN
    return list((+more).items())
