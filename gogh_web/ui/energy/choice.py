"""The period that the Energy page is asked for: a preset, or a first and a last day."""

from datetime import date
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils import timezone

from gogh_web.energy import reports
from gogh_web.energy.bills import periods
from gogh_web.ui.parts.periods import PERIODS

DEFAULT_PRESET = "24h"
PRESETS = {key: period.label for key, period in PERIODS.items()} | {
    "today": "Today",
    "this-month": "This month",
    "last-month": "Last month",
}


class Day(forms.DateField):
    widget = forms.DateInput(attrs={"type": "date"})
    default_error_messages = {"invalid": "Give a date such as 2026-03-01."}

    def __init__(self, label: str) -> None:
        super().__init__(label=label, input_formats=["%Y-%m-%d"])

    def validate(self, value: date) -> None:
        super().validate(value)
        if value.year not in periods.YEARS:
            raise forms.ValidationError("The year is out of range.")


class DaysForm(forms.Form):
    first = Day("First day")
    last = Day("Last day")

    def clean(self) -> dict[str, Any]:
        days = self.cleaned_data
        if len(days) == len(self.fields) and days["first"] > days["last"]:
            self.add_error("last", "The last day is before the first day.")
        return days


def chosen(request: HttpRequest) -> tuple[periods.Period | None, str, DaysForm]:
    """The period, its preset if it is one, and the form. None if the form has errors."""
    if request.GET.keys() & DaysForm.base_fields.keys():
        form = DaysForm(request.GET)
        return periods.days(**form.cleaned_data) if form.is_valid() else None, "", form
    preset = request.GET.get("period", "")
    preset = preset if preset in PRESETS else DEFAULT_PRESET
    period = _preset(preset)
    return period, preset, DaysForm(initial={"first": period.first_day, "last": period.last_day})


def _preset(key: str) -> periods.Period:
    now, today = timezone.now(), timezone.localdate()
    if key == "today":
        return periods.days(today, today)
    if key in ("this-month", "last-month"):
        return periods.month(periods.read_month(key.removesuffix("-month")))
    # Starting on a quarter-hour lets the ledger read its sums, and not every GPU's intervals.
    return periods.Period(reports.quarter_floor(now - PERIODS[key].length), now)
