"""The admins' pages of tariffs: all of them with a form for a new one, and a correction."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import requests, timeline
from gogh_web.ui.context import admin_of
from gogh_web.ui.energy.tariff_forms import CorrectionForm, NewTariffForm
from gogh_web.ui.parts.forms import done, refusals_into


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin, current, history = admin_of(request), tariffs.current(), tariffs.history()
    latest = history[-1] if history else None
    form = NewTariffForm(request.POST if request.method == "POST" else None, latest)
    if current and "price_past" not in request.POST:
        del form.fields["price_past"]
    if form.is_valid():
        with refusals_into(form):
            added = requests.add(admin, form.as_request())
            return done(request, _when_it_applies(added), "tariff")
    context = {
        "current": current,
        "pending": tariffs.pending(),
        "latest": latest,
        "tariffs": history[::-1],
        "form": form,
        "zone": timezone.get_default_timezone_name(),
    }
    return render(request, "energy/tariff.html", context, status=400 if form.is_bound else 200)


@require_http_methods(["GET", "HEAD", "POST"])
def correct(request: HttpRequest, tariff_id: int) -> HttpResponse:
    """Nothing is saved but what the last preview showed."""
    admin = admin_of(request)
    if not (tariff := timeline.find(tariff_id)):
        raise Http404
    form = CorrectionForm(request.POST if request.method == "POST" else None, tariff)
    if not tariff.starts_at or tariff != tariffs.history()[0]:
        del form.fields["price_past"]
    context: dict[str, Any] = {"tariff": tariff, "form": form}
    if form.is_valid():
        is_final = "apply" in request.POST and form.is_as_reviewed
        with refusals_into(form):
            # The preview shows the doubts, right above the button that accepts them.
            asked = form.as_request() | {"preview": not is_final, "confirm_unusual": True}
            outcome, doubts = requests.correct(admin, tariff_id, asked)
            if is_final:
                return done(request, f"The {outcome.tariff} is corrected.", "tariff")
            context |= {"outcome": outcome, "doubts": doubts, "is_new": "apply" in request.POST}
    return render(request, "energy/correction.html", context, status=400 if form.errors else 200)


@require_POST
def withdraw(request: HttpRequest, tariff_id: int) -> HttpResponse:
    try:
        tariffs.withdraw(admin_of(request), tariff_id)
    except tariffs.TariffError as refusal:
        messages.error(request, str(refusal))
        return redirect("tariff")
    return done(request, "The tariff is withdrawn.", "tariff")


def _when_it_applies(added: tariffs.DatedTariff) -> str:
    text = f"The new tariff applies from {tariffs.start_shown(added.starts_at)}"
    if added.ends_at:
        text += f", until a pending one takes over at {tariffs.start_shown(added.ends_at)}"
    return f"{text}."
