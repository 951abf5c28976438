"""A form's field for a number, with a decimal point or a decimal comma."""

import math
from typing import Any

from django import forms

from scheduler.formats.numbers import NumberError, parse_typed
from scheduler.formats.text_files import quoted


class NumberInput(forms.TextInput):
    """Not `type="number"`, where a browser in English drops the comma of 0,5 and sends 05."""

    def __init__(self, attrs: dict[str, Any] | None = None) -> None:
        super().__init__({"inputmode": "decimal", **(attrs or {})})


class NumberField(forms.FloatField):
    """A number of at least 0. `likely` are the bounds that settle what `5.000` means."""

    widget = NumberInput

    def __init__(self, likely: tuple[float, float] = (0, math.inf), **options: Any) -> None:
        super().__init__(**options)
        self._likely = likely

    def to_python(self, value: Any) -> Any:
        if value in self.empty_values or not str(value).strip():
            return None
        try:
            return parse_typed(str(value), *self._likely)
        except NumberError as problem:
            raise forms.ValidationError(f"{quoted(value)} {problem}.") from None
