"""The admins' page on which a node, a project or a user is renamed, retired or deleted."""

from types import ModuleType
from typing import Any, NamedTuple

from django import forms
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_http_methods

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Node
from gogh_web.operations.housekeeping import nodes, projects, users
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import done, refusals_into
from scheduler.errors import InputError


class Kind(NamedTuple):
    model: type[Any]
    operations: ModuleType
    buttons: tuple[str, ...]


KINDS = {
    "node": Kind(Node, nodes, ("retire", "restore", "delete")),
    "project": Kind(Project, projects, ("retire", "restore", "delete")),
    "user": Kind(User, users, ("delete",)),
}


class NameForm(EditForm):
    name = forms.CharField()


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest, kind: str, row_id: int) -> HttpResponse:
    admin, (model, operations, buttons) = admin_of(request), KINDS[kind]
    row, action, problem = get_object_or_404(model, pk=row_id), request.POST.get("action"), ""
    form = NameForm(request.POST if action == "rename" else None, initial={"name": str(row)})
    if form.is_valid():
        with refusals_into(form):
            notes = operations.rename(admin, row, form.cleaned_data["name"])
            return done(request, " ".join(notes), request.path)
    elif action in buttons:
        try:
            notes = getattr(operations, action)(admin, row)
            return done(
                request, " ".join(notes), f"{kind}s" if action == "delete" else request.path
            )
        except InputError as refusal:
            problem = str(refusal)
    elif action not in (None, "rename"):
        raise BadRequest("no such action")
    context = {
        "kind": kind,
        "row": row,
        "form": form,
        "problem": problem,
        "why_kept": operations.why_kept(row),
    }
    return render(request, "admin/housekeeping.html", context, status=400 if action else 200)
