"""Checks what a plan is asked with. Every file is parsed, so that its mistakes show at once."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from django.core.files.uploadedfile import UploadedFile
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gogh_web.infra.typed_numbers import LEAST_SITE_POWER_W, Number
from gogh_web.jobs.request_fields import Strict
from gogh_web.planning.inputs import THE_SITE, Inputs, Options, TextFile
from scheduler.errors import InputError
from scheduler.formats.numbers import (
    DECIMAL_MARKS,
    NumberError,
    may_be_one_currency,
    parse_money,
    split_money,
)
from scheduler.formats.text_files import text_of
from scheduler.hardware import parse_cluster

MIB = 2**20
MOST_PRICES_BYTES = MIB
MOST_FILE_BYTES = 16 * MIB
MOST_TRUTH_FILES = 16
LONGEST_NAME = 200

_Result = TypeVar("_Result")
_PER_KWH = re.compile(r"(/|\bper\b) ?kwh", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<=\d)[., ](?=\d{3}$)")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


class Quantity(Number):
    def __init__(self, least: float, most: float, help_text: str, **options: Any) -> None:
        required = options.pop("required", False)
        super().__init__(
            least, most, required=required, allow_null=not required, help_text=help_text, **options
        )


class Budget(Quantity):
    """As text it may be written as a price list would have it."""

    def parse(self, text: str) -> float:
        if split_money(text).is_hourly and not self._is_rent():
            raise NumberError("is by the hour, so choose to rent (--hourly)")
        return parse_money(text)

    def _is_rent(self) -> bool:
        return self.root.initial_data.get("hourly") in tuple(serializers.BooleanField.TRUE_VALUES)


class KwhPrice(Quantity):
    def parse(self, text: str) -> float:
        return super().parse(split_money(_PER_KWH.sub("", text)).rest)


class Count(serializers.IntegerField):
    def to_internal_value(self, data: Any) -> int:
        """Nobody writes a count with three decimals, so 5.000 is five thousand."""
        return super().to_internal_value(
            _THOUSANDS.sub("", data) if isinstance(data, str) else data
        )


_NAMED_TEXT = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "text": {"type": "string"}},
    "required": ["name", "text"],
}


@extend_schema_field({"oneOf": [{"type": "string"}, _NAMED_TEXT]})
class File(serializers.Field):
    """An upload, a file's text, or its name and text."""

    def __init__(
        self,
        unnamed: str,
        parse: Callable[[TextFile, str], object],
        most_bytes: int,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._unnamed, self._parse, self._most_bytes = unnamed, parse, most_bytes

    def to_internal_value(self, data: Any) -> TextFile:
        file = _checked(text_file, data, self._unnamed, self._most_bytes)
        _checked(self._parse, file, str(self.root.initial_data.get("decimal_mark")))
        return file


class OptionsRequest(Strict):
    budget = Budget(0, 1e15, "In the price list's currency.", required=True)
    hourly = serializers.BooleanField(
        required=False, help_text="The budget and the prices are by the hour."
    )
    owned = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=2000,
        help_text='"site" for this site\'s nodes, or counts as in "v100=8,k80=4".',
    )
    power_limit_w = Quantity(
        1,
        1e12,
        "The room's, on the rated power of all that is in it.",
        likely_least=LEAST_SITE_POWER_W,
    )
    electricity_price = KwhPrice(0, 1e9, "Of a kWh. By default, the site's tariff with its PUE.")
    horizon_years = Quantity(0.001, 100, "Total cost is over this long.")
    demand = Quantity(0.001, 1000, "The jobs arrive this many times as often as they did.")
    days = Quantity(0.001, 36_500, "With no trace, this much of the site's history is used.")
    estimate_gaps = serializers.BooleanField(
        required=False, help_text="Estimate a workload on the types where `truth` has no row of it."
    )
    replay_jobs = Count(
        required=False,
        allow_null=True,
        min_value=1,
        max_value=100_000,
        help_text="The most jobs that go through the simulator.",
    )
    speed_price_w = Quantity(0, 1e9, "The dial. By default, the site's.")
    seed = serializers.IntegerField(
        required=False, allow_null=True, min_value=0, max_value=2**31 - 1
    )
    decimal_mark = serializers.ChoiceField(
        list(DECIMAL_MARKS),
        required=False,
        allow_blank=True,
        help_text="Of the files that do not state theirs. With comma, 1.599 is 1599.",
    )

    def validate_owned(self, owned: str) -> str:
        if owned.lower() == THE_SITE:
            return THE_SITE
        if owned:
            _checked(parse_cluster, owned)
        return owned

    def check_currencies(self, listed: str) -> None:
        """Raises ValidationError if money was typed in another currency than the price list's."""
        wanted, whose = listed or self._currency("budget"), "price list" if listed else "budget"
        mistakes = {
            name: [f"It is in {typed}, and the {whose} is in {wanted}. GOGH converts no money."]
            for name in ("budget", "electricity_price")
            if not may_be_one_currency(typed := self._currency(name), wanted)
        }
        if mistakes:
            raise serializers.ValidationError(mistakes)

    def _currency(self, name: str) -> str:
        """The sign or code that a field was typed with. In "CAD $5" it is the code."""
        typed = self.initial_data.get(name)
        named = split_money(_PER_KWH.sub("", typed)).currencies if isinstance(typed, str) else ()
        if not all(may_be_one_currency(named[0], other) for other in named[1:]):
            raise serializers.ValidationError({name: ["Give it in one currency."]})
        return max(named, key=len, default="")

    def as_options(self) -> Options:
        given = {field.name: self.validated_data.get(field.name) for field in fields(Options)}
        given["currency"] = self._currency("budget")
        return Options(**{name: value for name, value in given.items() if value is not None})


class PlanRequest(OptionsRequest):
    """Each file is an upload, its text, or {"name", "text"}."""

    name = serializers.CharField(required=False, allow_blank=True, max_length=LONGEST_NAME)
    prices = File("prices", TextFile.as_prices, MOST_PRICES_BYTES, help_text="Price CSV.")
    truth = serializers.ListField(
        child=File("truth", TextFile.as_rows, MOST_FILE_BYTES),
        required=False,
        help_text="What GPUs do, as Catalog files. By default, the site's Catalog.",
    )
    trace = File(
        "trace",
        TextFile.as_jobs,
        MOST_FILE_BYTES,
        required=False,
        allow_null=True,
        help_text="Trace CSV, a Gavel trace or sacct -P output. By default, the site's history.",
    )

    def validate_truth(self, files: list[TextFile]) -> list[TextFile]:
        if len(files) > MOST_TRUTH_FILES:
            raise serializers.ValidationError(f"At most {MOST_TRUTH_FILES} files.")
        return files

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        self.check_currencies(attrs["prices"].as_prices(attrs.get("decimal_mark", "")).currency)
        return attrs

    def as_inputs(self) -> Inputs:
        given = self.validated_data
        return Inputs(
            self.as_options(), given["prices"], given.get("truth", ()), given.get("trace")
        )


def text_file(data: Any, unnamed: str, most_bytes: int) -> TextFile:
    """Raises InputError if it is too large, or not text."""
    if isinstance(data, str):
        data = {"name": unnamed, "text": data}
    if isinstance(data, UploadedFile):
        name, content = data.name or "", data.read(most_bytes + 1)
    elif isinstance(data, Mapping) and {type(data.get("name")), type(data.get("text"))} == {str}:
        name, content = data["name"], data["text"].encode(errors="replace")
    else:
        raise InputError('Must be an upload, a file\'s text, or {"name": ..., "text": ...}.')
    name = printable(name) or unnamed
    if len(content) > most_bytes:
        raise InputError(f"{name}: is larger than {most_bytes // MIB} MiB")
    return TextFile(name, text_of(Path(name), content))


def printable(name: str) -> str:
    return _UNPRINTABLE.sub("?", name.strip())[-LONGEST_NAME:]


def _checked(function: Callable[..., _Result], *arguments: Any) -> _Result:
    try:
        return function(*arguments)
    except InputError as error:
        raise serializers.ValidationError(str(error)) from None
