"""The admins' page of tariffs: the one in force, the others, and a form for a new one."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from gogh_web.energy import tariffs
from gogh_web.energy.bills import bands, new_tariffs
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.forms import done, refusals_into
from gogh_web.ui.templatetags.bills import minute


def _figure(label: str, help_text: str, required: bool = False) -> forms.CharField:
    widget = forms.TextInput(attrs={"inputmode": "decimal"})
    return forms.CharField(label=label, help_text=help_text, required=required, widget=widget)


class TariffForm(forms.Form):
    """`new_tariffs.add` checks the values."""

    price_per_kwh = _figure("Price of a kWh", "It applies outside the bands.", required=True)
    currency = forms.CharField(help_text="Three letters, such as EUR.")
    carbon_g_per_kwh = _figure("Carbon intensity", "Grams of CO₂ per kWh, if you know it.")
    pue = _figure("PUE", "A factor for cooling and other overhead. The default is 1.")
    bands = forms.CharField(
        label="Time-of-day bands",
        required=False,
        widget=forms.Textarea(attrs={"rows": 3, "class": "code", "spellcheck": "false"}),
        help_text=(
            "One band per line, with days, a start, an end and a price: "
            f'<code class="unbroken">{bands.EXAMPLE}</code>. '
            "Times are on a quarter-hour, and may run over midnight. No days means every day."
        ),
    )
    starts_at = forms.CharField(
        label="Starts",
        required=False,
        widget=forms.TextInput(attrs={"type": "datetime-local", "step": 900}),
        help_text="A future quarter-hour, in the site’s time zone. The default is the next one.",
    )
    price_past = forms.BooleanField(
        label="Also apply it to all past energy",
        required=False,
        help_text="Only the first tariff can do this, and it cannot be undone.",
    )


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin, current, history = admin_of(request), tariffs.current(), tariffs.history()
    is_sent = request.method == "POST"
    initial = _typed((current or history[0]).terms) if history else {}
    form = TariffForm(request.POST if is_sent else None, initial=initial)
    if current and "price_past" not in request.POST:
        del form.fields["price_past"]
    if form.is_valid():
        with refusals_into(form):
            given = {name: value for name, value in form.cleaned_data.items() if value}
            given["bands"] = new_tariffs.typed_bands(given.get("bands", "").splitlines())
            added = new_tariffs.add(admin, given)
            start = minute(added.starts_at) if added.starts_at else "the beginning"
            return done(request, f"The new tariff applies from {start}.", "tariff")
    context = {
        "current": current,
        "tariffs": history[::-1],
        "form": form,
        "zone": timezone.get_default_timezone_name(),
    }
    return render(request, "energy/tariff.html", context, status=400 if is_sent else 200)


@require_POST
def withdraw(request: HttpRequest, tariff_id: int) -> HttpResponse:
    try:
        tariffs.withdraw(admin_of(request), tariff_id)
    except tariffs.TariffError as refusal:
        messages.error(request, str(refusal))
        return redirect("tariff")
    return done(request, "The tariff is withdrawn.", "tariff")


def _typed(terms: tariffs.Terms) -> dict[str, Any]:
    numbers = {name: getattr(terms, name) for name in ("price_per_kwh", "carbon_g_per_kwh", "pue")}
    return {
        **{name: tariffs.plain(number) for name, number in numbers.items() if number is not None},
        "currency": terms.currency,
        "bands": "\n".join(map(bands.written, terms.bands)),
    }
