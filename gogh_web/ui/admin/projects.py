"""The admins' page of projects and their members."""

from django import forms
from django.db.models import Count, F, Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from gogh_web.accounts.enrolment import user_named
from gogh_web.accounts.models import Project, User
from gogh_web.operations import user_admin
from gogh_web.ui.admin.project_choice import AsksBeforeCreating
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.forms import Names, done, refusals_into
from gogh_web.ui.parts.listing import page_of, search_of

PROJECTS_PER_PAGE = 20
MEMBERS_SHOWN = 12


class MembersForm(AsksBeforeCreating):
    project = forms.CharField(max_length=64, help_text="A new name, or one from the list.")
    users = Names(required=False, help_text="User names, separated by spaces or commas.")


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin = admin_of(request)
    form = MembersForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusals_into(form):
            users = [user_named(name) for name in form.cleaned_data["users"]]
            wanted = form.cleaned_data["project"]
            if not users or form.may_create([wanted]):
                project = user_admin.add_members(admin, wanted, users, create=True)
                return done(request, f"{project} is saved.", "projects")
    search, name = search_of(request), search_of(request, "project")
    joined = Project.objects.filter(members__username__iexact=search)
    matches = Q(name=name) if name else Q(name__icontains=search) | Q(pk__in=joined)
    projects = Project.objects.filter(matches).annotate(size=Count("members"))
    projects = projects.order_by(F("retired_at").asc(nulls_first=True), "name")
    members = User.objects.order_by("username").only("username")
    shown = Prefetch("members", members if name else members[:MEMBERS_SHOWN], "shown_members")
    listed = page_of(request, projects.prefetch_related(shown), PROJECTS_PER_PAGE)
    context = {"page": listed, "search": search, "named": name, "form": form}
    return render(request, "admin/projects.html", context)


@require_POST
def remove_member(request: HttpRequest, project_id: int, user_id: int) -> HttpResponse:
    admin = admin_of(request)
    project, user = get_object_or_404(Project, pk=project_id), get_object_or_404(User, pk=user_id)
    user_admin.remove_members(admin, project, [user])
    return done(request, f"{user} has left {project}.", reverse("projects", query=request.GET))
