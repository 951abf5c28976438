"""Requests to set and to correct a tariff, as the page, the API and the command all make them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import transaction
from rest_framework import serializers

from gogh_web.accounts.models import User
from gogh_web.energy.models import Horizon
from gogh_web.energy.pricing import Band
from gogh_web.energy.tariffs import bands, corrections, timeline
from gogh_web.energy.tariffs.plausibility import doubts
from gogh_web.energy.tariffs.terms import CHECKS, TariffError, Terms
from gogh_web.jobs.request_fields import Strict
from scheduler.errors import InputError
from scheduler.formats.numbers import NumberError
from scheduler.formats.text_files import quoted

# The fields that answer a question. A request that needs one is refused until it is true.
QUESTIONS = ("confirm_unusual", "replace_pending")


def _validator(check: Callable[[Any], None]) -> Callable[[Any], None]:
    def validate(value: Any) -> None:
        try:
            check(value)
        except TariffError as refusal:
            raise serializers.ValidationError(str(refusal)) from None

    return validate


class Exact(serializers.DecimalField):
    """As text it may have a decimal comma. `most` settles what 1,125 means."""

    def __init__(self, most: float = 100_000, **options: Any) -> None:
        super().__init__(None, None, coerce_to_string=False, **options)
        self._most = most

    def to_internal_value(self, data: Any) -> Decimal:
        if data == "":
            self.fail("required")
        try:
            return bands.read_number(str(data), self._most)
        except NumberError as problem:
            raise serializers.ValidationError(f"{quoted(data)} {problem}.") from None


class Bands(serializers.ListSerializer):
    """A list of bands, or text with one on each line."""

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str):
            listed = super().to_internal_value(data)
            return tuple(Band(**{**band, "weekdays": tuple(band["weekdays"])}) for band in listed)
        found, mistakes = [], []
        for line in filter(str.strip, data.splitlines()):
            try:
                found.append(bands.read(line))
            except TariffError as refusal:
                mistakes.append(str(refusal))
        if mistakes:
            raise serializers.ValidationError(" ".join(mistakes[:10]))
        return tuple(found)


class TariffBand(Strict):
    """A band that ends at or before its start runs over midnight, into the next day."""

    weekdays = serializers.ListField(
        child=serializers.IntegerField(), max_length=7, help_text="0 is Monday, and 6 Sunday."
    )
    start_minute = serializers.IntegerField(help_text="After local midnight; a multiple of 15.")
    end_minute = serializers.IntegerField(help_text="Likewise, up to 1,440.")
    price_per_kwh = Exact()

    class Meta:
        list_serializer_class = Bands


class TariffTerms(Strict):
    currency = serializers.CharField(help_text="A code of three letters, such as EUR.")
    price_per_kwh = Exact(help_text="The price outside the bands.")
    bands = TariffBand(many=True, default=tuple, help_text="Other prices, by time of day.")
    carbon_g_per_kwh = Exact(allow_null=True, default=None, help_text="Null leaves CO2 unknown.")
    pue = Exact(
        5, default=Decimal(1), help_text="Cost and CO2 are of the boards' energy times this."
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for name in CHECKS.keys() - {"bands"}:
            fields[name].validators.append(_validator(CHECKS[name]))
        return fields

    def validate_bands(self, given: tuple[Band, ...]) -> tuple[Band, ...]:
        _validator(CHECKS["bands"])(given)
        return given


class _Change(TariffTerms):
    price_past = serializers.BooleanField(
        default=False, help_text="Let the site's first tariff price the energy before it too."
    )
    confirm_unusual = serializers.BooleanField(
        default=False, help_text="Accept a price or carbon intensity that looks like a slip."
    )


class NewTariff(_Change):
    starts_at = serializers.DateTimeField(
        allow_null=True, default=None, help_text="A quarter-hour to come; by default the next."
    )
    replace_pending = serializers.BooleanField(
        default=False,
        help_text="Withdraw a pending tariff with the same start, or with `price_past` all.",
    )

    def validate_starts_at(self, starts_at: datetime | None) -> datetime | None:
        if starts_at:
            _validator(lambda start: timeline.check_start(start, Horizon.read()))(starts_at)
        return starts_at


class TariffCorrection(_Change):
    """The terms that are not given stay as they are."""

    applies_from = serializers.DateTimeField(
        allow_null=True, default=None, help_text="Keep the old terms until this past quarter-hour."
    )
    reason = serializers.CharField(
        default="", allow_blank=True, max_length=200, help_text="Shown on the changed reports."
    )
    preview = serializers.BooleanField(default=False, help_text="Only say what would change.")


@transaction.atomic
def add(actor: User | None, data: Any) -> timeline.DatedTariff:
    """Raises ValidationError, by field, and then changes nothing."""
    given = NewTariff.read(data)
    terms, earlier = Terms(**_terms_in(given)), timeline.current()
    questions = _unconfirmed(given, doubts(terms, earlier.terms if earlier else None))
    with _refusing(questions):
        options = given["starts_at"], given["price_past"], given["replace_pending"]
        return timeline.add(actor, terms, *options)


@transaction.atomic
def correct(actor: User | None, tariff_id: int, data: Any) -> tuple[corrections.Outcome, list[str]]:
    """Also returns the doubts about the new terms. Raises ValidationError, as `add` does."""
    Horizon.lock()  # so that the terms that stay are not another admin's old ones
    if not (old := timeline.find(tariff_id)):
        raise InputError(f"There is no tariff {tariff_id}")
    given = TariffCorrection.read(like(old, data) if isinstance(data, Mapping) else data)
    terms = Terms(**_terms_in(given))
    options = {name: given[name] for name in ("applies_from", "price_past", "reason")}
    is_preview, found = given["preview"], doubts(terms)
    with _refusing({} if is_preview else _unconfirmed(given, found)):
        outcome = corrections.correct(actor, tariff_id, terms, **options)
    transaction.set_rollback(is_preview)
    return outcome, found


def like(tariff: timeline.DatedTariff, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A request with the tariff's terms, but for these changes."""
    return {**TariffTerms(tariff.terms).data, **changes}


def _terms_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in CHECKS}


def _unconfirmed(given: Mapping[str, Any], found: list[str]) -> dict[str, list[str]]:
    is_open = found and not given["confirm_unusual"]
    return {"confirm_unusual": [" ".join(found)]} if is_open else {}


@contextmanager
def _refusing(questions: dict[str, list[str]]) -> Iterator[None]:
    """Raises the open questions, together with any refusal of the change inside."""
    try:
        yield
    except TariffError as refusal:
        questions = questions | {refusal.field: [str(refusal)]}
    if questions:
        raise serializers.ValidationError(questions)
