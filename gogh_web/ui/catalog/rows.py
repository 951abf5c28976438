"""The Catalog's rows, which an admin can correct or remove."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path, reverse
from django.utils.text import capfirst
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from gogh_web.catalog import corrections, search
from gogh_web.ui.context import admin_of, viewer_of
from gogh_web.ui.parts.forms import done, refusals_into
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.numbers import NumberField
from scheduler.errors import InputError

ROWS_PER_PAGE = 50
MOST_ROWS_SHOWN = 10


class CorrectionForm(forms.Form):
    throughput = NumberField(help_text="0 means that it does not run in this setting.")
    power_w = NumberField((1, corrections.MOST_POWER_W), label="One GPU’s draw (W)", required=False)


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    viewer, filters = viewer_of(request), _filters(request)
    types = search.rows(viewer).order_by("gpu_type").values_list("gpu_type", flat=True).distinct()
    context = {
        **filters,
        "page": page_of(request, search.rows(viewer, **filters), ROWS_PER_PAGE),
        "is_filtered": any(filters.values()),
        "gpu_types": sorted({*types, filters["gpu_type"]} - {""}),
        "sources": search.SOURCES,
    }
    return render(request, "catalog/rows.html", context)


@require_POST
def remove(request: HttpRequest) -> HttpResponse:
    """It asks first. The question carries the ids, so rows that arrive meanwhile are kept."""
    admin, back = admin_of(request), _list_address(request)
    words = " ".join(request.POST.getlist("ids")).split()
    ids = [int(word) for word in words if word.isascii() and word.isdigit() and len(word) < 19]
    if "matching" in request.POST:
        ids = list(search.rows(admin, **_filters(request)).values_list("pk", flat=True))
    if ids and "sure" not in request.POST:
        shown = search.rows(admin).filter(pk__in=ids[:MOST_ROWS_SHOWN])
        context = {"ids": ids, "rows": shown, "more": len(ids) - len(shown), "back": back}
        return render(request, "catalog/remove.html", context)
    try:
        removed = corrections.remove(admin, ids)
    except InputError as refusal:
        messages.error(request, f"{capfirst(str(refusal))}.")
        return redirect(back)
    return done(request, f"Removed {corrections.counted(removed)}.", back)


@require_http_methods(["GET", "HEAD", "POST"])
def correct(request: HttpRequest, pk: int) -> HttpResponse:
    admin, back = admin_of(request), _list_address(request)
    row = get_object_or_404(search.rows(admin), pk=pk)
    figures = {name: getattr(row, name) for name in corrections.FIGURES}
    initial = {name: "" if value is None else f"{value:.5g}" for name, value in figures.items()}
    form = CorrectionForm(request.POST if request.method == "POST" else None, initial=initial)
    form.fields["throughput"].label = f"Speed ({row.unit}/s)"
    if form.is_valid():
        # The form shows figures rounded, so one that was left alone must not count as a change.
        edited = (name for name in initial if form.data.get(name, "") != initial[name])
        typed = {name: form.cleaned_data[name] for name in edited}
        with refusals_into(form):
            new = corrections.correct(admin, row.pk, typed)
            return done(request, f"Row {new.pk} has taken the place of row {row.pk}.", back)
    context = {"row": row, "rows": [row], "form": form, "back": back}
    return render(request, "catalog/correct.html", context, status=400 if form.errors else 200)


def _filters(request: HttpRequest) -> dict[str, Any]:
    return {
        "search": search_of(request),
        "gpu_type": search_of(request, "gpu_type"),
        "source": search_of(request, "source"),
    }


def _list_address(request: HttpRequest) -> str:
    return f"{reverse('catalog-rows')}?{request.GET.urlencode()}".rstrip("?")


routes = [
    path("catalog/rows/", page, name="catalog-rows"),
    path("catalog/rows/remove/", remove, name="catalog-remove"),
    path("catalog/rows/<int:pk>/", correct, name="catalog-correct"),
]
