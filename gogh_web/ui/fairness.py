"""The page of shares, quotas and use, where admins also set them."""

from django import forms
from django.core.exceptions import ObjectDoesNotExist
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods, require_safe

from gogh_web.allocation import fair_shares, policy
from gogh_web.fairness.models import Account
from gogh_web.operations import allowances
from gogh_web.ui.context import admin_of, viewer_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import as_typed, done, refusals_into
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.numbers import NumberField
from scheduler.allocation.model.snapshot import AccountKey

ROWS_PER_PAGE = 25


class AllowanceForm(EditForm):
    """`allowances.change` checks the values."""

    shares = NumberField(
        required=False, help_text="Twice the shares give twice the GPU time. The default is 1."
    )
    max_gpus = NumberField(
        label="Quota",
        required=False,
        help_text="The most GPUs at once. A shared GPU counts half. Leave it empty for no quota.",
    )
    max_priority = forms.IntegerField(
        label="Highest priority",
        required=False,
        help_text=(
            "Up to 100. A job goes ahead of jobs of lower priority, "
            "and may preempt the checkpointable ones."
        ),
    )


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    shares = fair_shares.shares_seen_by(viewer_of(request))
    search, tables = search_of(request), []
    for kind, rows in (("project", shares.projects), ("user", shares.users)):
        found = [row for row in rows if search.lower() in row.name.lower()]
        tables.append((kind, page_of(request, found, ROWS_PER_PAGE, f"{kind}s")))
    context = {"tables": tables, "search": search, "policy": policy.current()}
    return render(request, "fairness/list.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
def edit(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    admin, account = admin_of(request), AccountKey(kind, name)
    try:
        row = Account.read(account)
    except (ObjectDoesNotExist, ValueError):  # Postgres takes no NUL
        raise Http404 from None
    is_sent = request.method == "POST"
    present = {field: as_typed(getattr(row, field)) for field in AllowanceForm.base_fields}
    form = AllowanceForm(request.POST if is_sent else None, initial=present)
    if form.is_valid():
        with refusals_into(form):
            if not form.changes():
                return done(request, "Nothing was changed.", "fair-share")
            allowances.change(admin, account, form.changes())
            return done(request, f"Saved for {kind} {name}.", "fair-share")
    context = {"account": account, "form": form}
    return render(request, "fairness/edit.html", context, status=400 if is_sent else 200)
