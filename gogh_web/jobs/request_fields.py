"""The kinds of field that requests are made of."""

import math
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, cast

from rest_framework import serializers
from rest_framework.exceptions import ErrorDetail
from rest_framework.validators import ProhibitSurrogateCharactersValidator

from gogh_common import quantities
from gogh_common.job_options.table import BY_FIELD

MAX_TEXT_LENGTH = 128 * 1024  # Linux passes no longer argument or variable to a program
MAX_COMMAND_BYTES = 1024 * 1024
MAX_DURATION_S = 10 * 366 * 86_400

_BOUNDS = {"min_value": "at least", "max_value": "at most"}
_UNITS: dict[str, Callable[[float], str]] = {
    "s": quantities.duration,
    "gb": quantities.size,
    "w": partial(quantities.quantity, unit="W"),
    "gpus": lambda count: quantities.quantity(count, "GPU" if count == 1 else "GPUs"),
    "work": partial(quantities.quantity, unit="steps"),
    "throughput": partial(quantities.speed, unit=None),
}


class _NoSurrogates(ProhibitSurrogateCharactersValidator):
    """The framework's looks at each character in turn, and an environment has thousands."""

    def __call__(self, value: Any) -> None:
        if not value.isascii():
            super().__call__(value)


class Verbatim(serializers.CharField):
    """Text that reaches the command exactly as it was given."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("max_length", MAX_TEXT_LENGTH)
        super().__init__(allow_blank=True, trim_whitespace=False, **options)
        self.validators = [
            _NoSurrogates() if isinstance(each, ProhibitSurrogateCharactersValidator) else each
            for each in self.validators
        ]


class Text(serializers.CharField):
    """Optional text, without the spaces around it."""

    def __init__(self, max_length: int) -> None:
        super().__init__(required=False, allow_blank=True, max_length=max_length)


class Count(serializers.IntegerField):
    """An optional whole number within bounds."""

    def __init__(self, least: int, most: int, **options: Any) -> None:
        super().__init__(required=False, min_value=least, max_value=most, **options)


class Amount(serializers.FloatField):
    """An optional number above zero."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("max_value", 1e18)
        options.setdefault("allow_null", True)
        super().__init__(required=False, **options)

    def to_internal_value(self, data: Any) -> float:
        value = super().to_internal_value(data)
        if isinstance(data, bool) or not math.isfinite(value) or value <= 0:
            raise serializers.ValidationError("Must be a number above 0.")
        return value


class Strict(serializers.Serializer):
    """Refuses a field that it does not know, since that is usually a typing mistake."""

    default_error_messages = {"unknown": "No such field."}

    @classmethod
    def read(cls, data: Any, *, partial: bool = False) -> dict[str, Any]:
        """The checked fields. Raises ValidationError, by field."""
        return _reader(cls, partial).run_validation("" if data is None else data)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise serializers.ValidationError({"detail": ["The body must be a JSON object."]})
        if unknown := sorted(set(data) - set(self.fields))[:10]:
            raise serializers.ValidationError(
                {ascii(name)[1:-1]: [self.error_messages["unknown"]] for name in unknown}
            )
        try:
            return super().to_internal_value(data)
        except serializers.ValidationError as refusal:
            errors = cast(dict[str, Any], refusal.detail)
            for name in errors.keys() & self.fields:
                if isinstance(errors[name], list):
                    errors[name] = [_with_unit(self.fields[name], each) for each in errors[name]]
            raise


@cache
def _reader(kind: type[Strict], is_partial: bool) -> Strict:
    """Making a serializer's fields takes longer than reading a request, which changes none."""
    return kind(partial=is_partial)


def _with_unit(field: Any, error: Any) -> Any:
    """Replaces the framework's sentence on a bound. The unit is the end of the field's name."""
    code = getattr(error, "code", "")
    if code not in _BOUNDS or not error.startswith("Ensure this value"):
        return error
    bound, suffix = getattr(field, code), field.field_name.rpartition("_")[2]
    written = _UNITS.get(suffix, quantities.number)(bound)
    return ErrorDetail(f"Must be {_BOUNDS[code]} {written}.", code)


class JobFields(Strict):
    """A field with no help of its own has that of its job option."""

    @cached_property
    def fields(self) -> Any:
        fields = super().fields
        for name in fields.keys() & BY_FIELD:
            fields[name].help_text = fields[name].help_text or BY_FIELD[name].summary
        return fields


def limit_size(texts: list[str]) -> None:
    if sum(len(text.encode()) for text in texts) > MAX_COMMAND_BYTES:
        raise serializers.ValidationError("Longer than 1 MiB in all.")
