"""A request's field for a number that a person may have typed, in a form or as an option."""

import math
from typing import Any

from rest_framework import serializers

from scheduler.formats.numbers import NumberError, parse_typed
from scheduler.formats.text_files import quoted

# No site draws less, so 5.000 W is five thousand.
LEAST_SITE_POWER_W = 50


class Number(serializers.FloatField):
    """Text may have either decimal mark. `5.000` is refused, unless only one reading is likely."""

    def __init__(self, least: float, most: float, likely_least: float = 0, **options: Any) -> None:
        bounds = f"Must be a number from {least:g} to {most:,.0f}."
        words: dict[str, Any] = dict.fromkeys(("invalid", "min_value", "max_value"), bounds)
        super().__init__(min_value=least, max_value=most, error_messages=words, **options)
        self._likely = max(least, likely_least), most

    def to_internal_value(self, data: Any) -> float:
        try:
            value = super().to_internal_value(self.parse(data) if isinstance(data, str) else data)
        except NumberError as problem:
            raise serializers.ValidationError(f"{quoted(data)} {problem}.") from None
        if isinstance(data, bool) or math.isnan(value):
            self.fail("invalid")
        return value

    def parse(self, text: str) -> float:
        return parse_typed(text, *self._likely)
