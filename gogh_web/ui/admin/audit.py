"""The Audit page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.audit.search import AuditFilter
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.listing import page_of

ENTRIES_PER_PAGE = 100


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    admin_of(request)
    search = AuditFilter(request.GET, AuditEntry.objects.all())
    entries = search.qs if search.is_valid() else AuditEntry.objects.none()
    context = {"form": search.form, "page": page_of(request, entries, ENTRIES_PER_PAGE)}
    return render(request, "admin/audit.html", context)
