"""The job form's field for each kind of option. What is typed is read as `gogh submit` reads it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from django import forms
from django.conf import settings
from django.utils.html import escape

from gogh_common.job_options import kinds, values
from gogh_web.ui.parts.forms import CODE
from gogh_web.ui.parts.numbers import NumberField, NumberInput

_HINTS = {
    kinds.DEADLINE: f"In {settings.TIME_ZONE}.",
    kinds.BEGIN: f"In {settings.TIME_ZONE}.",
    kinds.VARIABLES: "One NAME=VALUE a line.",
    kinds.RANGE: "",
}
_DATE_PICKER = forms.DateTimeInput({"type": "datetime-local"})
_ANSWERS = {
    kinds.YES_OR_NO: [("", "Default"), ("yes", "Yes"), ("no", "No")],
    kinds.OFF_SWITCH: [("", "On"), ("no", "Off")],
}


class TypedField(forms.CharField):
    """Its value is what `read` makes of the text, or None if it was left empty."""

    def __init__(self, read: Callable[[str], Any], **options: Any) -> None:
        super().__init__(**options)
        self._read = read

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return self._read(text) if text else None
        except values.BadValueError as error:
            raise forms.ValidationError(str(error)) from None


def field_for(option: kinds.Option) -> forms.Field:
    kind = option.kind
    common: dict[str, Any] = {
        "label": option.label,
        "required": False,
        "help_text": escape(f"{option.summary} {_HINTS.get(kind, kind.hint)}".strip()),
    }
    if kind in _ANSWERS:
        return forms.TypedChoiceField(
            choices=_ANSWERS[kind], coerce=lambda text: text == "yes", empty_value=None, **common
        )
    if option.switches:
        return forms.BooleanField(**common)
    choices = [(choice, choice) for choice in kind.choices]
    if kind is kinds.NAMES or (choices and kind.repeats):
        boxes = forms.CheckboxSelectMultiple
        return forms.MultipleChoiceField(choices=choices, widget=boxes, **common)
    if choices:
        return forms.ChoiceField(choices=[("", "Default"), *choices], **common)
    read, widget = _INPUTS.get(kind, (kind.read, forms.TextInput()))
    keeps_spaces = kind in (kinds.PATTERN, kinds.VARIABLES)
    return TypedField(read, widget=widget, strip=not keeps_spaces, **common)


def _amount(text: str) -> float:
    return kinds.AMOUNT.read(str(NumberField().clean(text)))


def _path(text: str) -> str:
    """As `gogh submit` would send it."""
    path = str(PurePosixPath(text))
    if path.startswith("~"):
        raise forms.ValidationError("Nothing expands ~ here. Write the path out.")
    return path


def _variables(text: str) -> list[tuple[str, str]]:
    variables = []
    for number, line in enumerate(re.split(r"\r?\n", text), 1):
        name, equals, value = line.partition("=")
        if equals and len(name.split()) == 1:
            variables += values.variables(f"{name.strip()}={value}")
        elif line.strip():
            raise forms.ValidationError(f"Line {number} is not NAME=VALUE.")
    return variables


def _in_the_sites_zone(read: Callable[[str], str], text: str) -> str:
    """The browser's date picker gives no zone."""
    return read(forms.DateTimeField().clean(text).isoformat())


# The kinds that need more than a plain box of text: how each is read, and its widget.
_INPUTS: dict[kinds.Kind, tuple[Callable[[str], Any], forms.Widget]] = {
    kinds.COUNT: (kinds.COUNT.read, forms.NumberInput()),
    kinds.INTEGER: (kinds.INTEGER.read, forms.NumberInput()),
    kinds.RANGE: (kinds.COUNT.read, forms.NumberInput({"min": 0, "placeholder": "auto"})),
    kinds.AMOUNT: (_amount, NumberInput()),
    kinds.CODE: (str, forms.TextInput(CODE)),
    kinds.IMAGE: (str, forms.TextInput(CODE)),
    kinds.MOUNTS: (kinds.MOUNTS.read, forms.TextInput(CODE)),
    kinds.PATTERN: (str, forms.TextInput(CODE)),
    kinds.PATH: (_path, forms.TextInput(CODE)),
    kinds.VARIABLES: (_variables, forms.Textarea({**CODE, "rows": 3})),
    kinds.HOSTS: (str, forms.TextInput(CODE)),
    **{
        kind: (partial(_in_the_sites_zone, kind.read), _DATE_PICKER)
        for kind in (kinds.DEADLINE, kinds.BEGIN)
    },
}
