"""The admins' pages of all users, and of one."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from gogh_web.accounts.addresses import site_url_of
from gogh_web.accounts.models import Project, User
from gogh_web.jobs.models import Job
from gogh_web.operations import user_admin
from gogh_web.ui.admin.project_choice import AsksBeforeCreating
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import ProjectNames, refusals_into
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.shown_once import redirect_showing, render_showing
from scheduler.errors import InputError

USERS_PER_PAGE = 50


class DetailsForm(forms.Form):
    unix_name = forms.CharField(
        label="Unix account",
        required=False,
        validators=[user_admin.check_unix_name],
        help_text="Root agents run the user’s jobs under this account, and need it to run them.",
    )
    email = forms.EmailField(label="E-mail address", required=False, max_length=254)
    admin = forms.BooleanField(
        required=False, help_text="An admin sees every job, and can make a login link for anyone."
    )


class NewUserForm(DetailsForm, AsksBeforeCreating):
    username = forms.CharField(label="Name", max_length=150)
    projects = ProjectNames(
        required=False,
        help_text="With commas between them, and the default first. If empty, they get their own.",
    )
    field_order = ["username", "projects"]


class UserForm(DetailsForm, EditForm):
    default_project = forms.ModelChoiceField(
        Project.objects.none(), required=False, to_field_name="name", empty_label=None
    )
    field_order = ["unix_name", "email", "default_project"]

    def __init__(self, user: User, data: Any) -> None:
        shown = {name: getattr(user, name) for name in self.field_order}
        super().__init__(data, initial={**shown, "admin": user.is_superuser})
        offered = user.usable_projects().current()
        field: Any = self.fields["default_project"]
        field.queryset = offered
        if user.default_project not in set(offered):
            # Or the browser would choose the first one, and saving would make that the default.
            self.initial["default_project"], field.empty_label = None, "none"


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def user_list(request: HttpRequest) -> HttpResponse:
    admin = admin_of(request)
    form = NewUserForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusals_into(form):
            if form.may_create(form.cleaned_data["projects"]):
                user = user_admin.add_user(admin, **form.cleaned_data, create_projects=True)
                _warn_of_shared_account(request, user)
                return _show_new_link(request, user)
    search = search_of(request)
    found = User.objects.filter(
        Q(username__icontains=search)
        | Q(unix_name__icontains=search)
        | Q(email__icontains=search)
        | Q(pk__in=User.objects.filter(projects__name__iexact=search))
    )
    users = found.order_by("username").prefetch_related("projects", "identities")
    page = page_of(request, users, USERS_PER_PAGE)
    return render(request, "admin/users.html", {"page": page, "search": search, "form": form})


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def user_page(request: HttpRequest, user_id: int) -> HttpResponse:
    admin = admin_of(request)
    user = get_object_or_404(User, pk=user_id)
    action = request.POST.get("action")
    form = UserForm(user, request.POST if action == "save" else None)
    if form.is_valid():
        with refusals_into(form):
            user_admin.change_user(admin, user, **form.changes())
            _warn_of_shared_account(request, user)
            return _back_to(request, user, "Saved." if form.changes() else "Nothing was changed.")
        user.refresh_from_db()
    elif action == "link":
        return _show_new_link(request, user)
    elif action not in (None, "save"):
        try:
            return _back_to(request, user, _do_action(admin, user, action))
        except InputError as refusal:
            return _user_page(request, user, form, problem=f"{refusal}.")
    return _user_page(request, user, form)


def _do_action(admin: User, user: User, action: str | None) -> str:
    match action:
        case "enable" | "disable":
            user_admin.set_active(admin, user, action == "enable")
            return f"{user} is {action}d."
        case "cancel_jobs":
            return f"Jobs cancelled: {user_admin.cancel_jobs(admin, user)}."
        case "disconnect":
            user_admin.disconnect_sso(admin, user)
            return "Single sign-on is disconnected."
    raise BadRequest("no such action")


def _show_new_link(request: HttpRequest, user: User) -> HttpResponse:
    link = user_admin.issue_link(admin_of(request), user, site_url_of(request))
    return redirect_showing(request, reverse("user", args=[user.pk]), link=link)


def _user_page(request: HttpRequest, user: User, form: UserForm, problem: str = "") -> HttpResponse:
    context = {
        "person": user,
        "form": form,
        "no_node_warning": user_admin.no_node_warning(user),
        "problem": problem,
        "projects": user.projects.current().order_by("name"),
        "live_jobs": Job.objects.live().filter(user=user).count(),
    }
    return render_showing(request, "admin/user.html", context)


def _back_to(request: HttpRequest, user: User, message: str) -> HttpResponse:
    messages.success(request, message)
    has_stepped_down = user == request.user and user.role != "admin"
    return redirect("overview") if has_stepped_down else redirect("user", user.pk)


def _warn_of_shared_account(request: HttpRequest, user: User) -> None:
    if warning := user_admin.shared_account_warning(user):
        messages.warning(request, warning)
