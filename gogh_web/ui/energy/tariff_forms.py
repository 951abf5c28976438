"""The forms for a new tariff and for a correction. `tariffs.requests` checks their values."""

import hashlib
from typing import Any

from django import forms
from django.http import QueryDict

from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import bands
from gogh_web.energy.tariffs.requests import QUESTIONS
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.numbers import NumberInput

_TERMS = ("price_per_kwh", "currency", "carbon_g_per_kwh", "pue", "bands")


def _figure(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, widget=NumberInput)


def _moment(label: str, help_text: str) -> forms.CharField:
    widget = forms.TextInput(attrs={"type": "datetime-local", "step": 900})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def _switch(label: str, help_text: str = "") -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


class TermsForm(EditForm):
    """It starts with a tariff's terms. An answer to a question holds only for what was asked."""

    price_per_kwh = _figure("Price of a kWh", "Such as 0.21 or 0,21. It applies outside the bands.")
    currency = forms.CharField(required=False, help_text="Three letters, such as EUR.")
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
    price_past = _switch(
        "Also apply it to all past energy", "Only the first tariff can price the energy before it."
    )
    confirm_unusual = _switch("The unusual figure is right")

    def __init__(self, data: QueryDict | None, like: tariffs.DatedTariff | None) -> None:
        super().__init__(data, initial=_typed(like.terms) if like else {})

    def as_request(self) -> dict[str, Any]:
        given = {name: value for name, value in self.cleaned_data.items() if value}
        emptied = {"carbon_g_per_kwh": None, "pue": 1, "bands": ""}
        is_stale = not self.is_as_reviewed
        answered = {name: False for name in QUESTIONS if name in given and is_stale}
        return {"price_per_kwh": "", "currency": ""} | emptied | given | answered

    @property
    def digest(self) -> str:
        """Of what was typed, and of the tariffs that it was typed beside."""
        typed = [str(field.value() or "") for field in self.inputs if field.name != "reason"]
        return hashlib.sha256(ascii([typed, tariffs.history()]).encode()).hexdigest()

    @property
    def is_as_reviewed(self) -> bool:
        return self.data.get("reviewed") == self.digest

    @property
    def inputs(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in QUESTIONS]

    @property
    def questions(self) -> list[forms.BoundField]:
        """Those that are open, and those that were answered for these very values."""
        fields = [field for field in self if field.name in QUESTIONS]
        return [one for one in fields if one.errors or (one.value() and self.is_as_reviewed)]


class NewTariffForm(TermsForm):
    starts_at = _moment(
        "Starts", "A future quarter-hour, in the site’s time zone. The default is the next one."
    )
    replace_pending = _switch("Withdraw the pending tariff")
    field_order = [*_TERMS, "starts_at"]


class CorrectionForm(TermsForm):
    applies_from = _moment(
        "Applies from",
        "Leave it empty to correct all of this tariff’s time. Otherwise the old "
        "terms stay until this quarter-hour.",
    )
    reason = forms.CharField(required=False, help_text="It is shown on the reports that change.")
    field_order = [*_TERMS, "applies_from", "reason"]


def _typed(terms: tariffs.Terms) -> dict[str, Any]:
    numbers = {name: getattr(terms, name) for name in ("price_per_kwh", "carbon_g_per_kwh", "pue")}
    return {
        **{name: tariffs.plain(number) for name, number in numbers.items() if number is not None},
        "currency": terms.currency,
        "bands": "\n".join(map(bands.written, terms.bands)),
    }
