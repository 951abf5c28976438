"""The planner's pages: the form with the saved plans, and one plan."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from rest_framework.exceptions import ValidationError

from gogh_web.api.errors import by_field
from gogh_web.cluster.models import Gpu
from gogh_web.planning import hints, saving
from gogh_web.planning.inputs import THE_SITE
from gogh_web.planning.models import Plan, Role
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.forms import done
from gogh_web.ui.parts.listing import page_of
from gogh_web.ui.planner import figures
from gogh_web.ui.planner.form import PlanForm

PLANS_PER_PAGE = 20


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin = admin_of(request)
    if request.method != "POST":
        owned = THE_SITE if Gpu.objects.in_service().exists() else ""
        return _form_page(request, PlanForm(initial={"owned": owned}))
    form = PlanForm.sent(request.POST, request.FILES)
    if form.is_valid():
        try:
            return redirect("plan", saving.submit(admin, form.as_request()).pk)
        except ValidationError as refusal:
            form.add_refusal(by_field(refusal))
    return _form_page(request, form)


@require_safe
def again(request: HttpRequest, plan_id: int) -> HttpResponse:
    plan = _plan(request, plan_id)
    return _form_page(request, PlanForm.like(plan), plan)


@require_safe
def detail(request: HttpRequest, plan_id: int) -> HttpResponse:
    plan = _plan(request, plan_id)
    files = plan.files.values_list("role", "name")
    names = {role.value: ", ".join(name for own, name in files if own == role) for role in Role}
    context = {"plan": plan, "files": names, "adoption": hints.in_force()}
    if plan.result:
        context.update(figures.of(plan.result))
    return render(request, "planning/plan.html", context)


@require_safe
def download(request: HttpRequest, plan_id: int) -> HttpResponse:
    plan = _plan(request, plan_id)
    if plan.result is None:
        raise Http404
    response = JsonResponse(plan.result, json_dumps_params={"indent": 2})
    response["Content-Disposition"] = str(content_disposition_header(True, f"plan-{plan.pk}.json"))
    return response


@require_POST
def cancel(request: HttpRequest, plan_id: int) -> HttpResponse:
    saving.cancel(_plan(request, plan_id))
    return redirect("plan", plan_id)


@require_POST
def delete(request: HttpRequest, plan_id: int) -> HttpResponse:
    saving.delete(admin_of(request), _plan(request, plan_id))
    return done(request, f"Plan {plan_id} is deleted.", "planner")


@require_POST
def adopt(request: HttpRequest, plan_id: int) -> HttpResponse:
    try:
        hints.adopt(admin_of(request), _plan(request, plan_id))
        messages.success(request, "The allocator now follows this plan’s hints.")
    except hints.NoHintsError as refusal:
        messages.error(request, str(refusal))
    return redirect("plan", plan_id)


@require_POST
def drop_hints(request: HttpRequest) -> HttpResponse:
    hints.drop(admin_of(request))
    return done(request, "The allocator now follows no hints.", "planner")


def _plan(request: HttpRequest, plan_id: int) -> Plan:
    admin_of(request)
    return get_object_or_404(Plan, pk=plan_id)


def _form_page(request: HttpRequest, form: PlanForm, original: Plan | None = None) -> HttpResponse:
    plans = page_of(request, Plan.objects.order_by("-pk"), PLANS_PER_PAGE)
    context = {
        "form": form,
        "original": original,
        "page": plans,
        "has_live_plans": any(plan.is_live for plan in plans),
        "adoption": hints.in_force(),
    }
    return render(request, "planning/planner.html", context, status=400 if form.errors else 200)
