"""A request for a new tariff, as the page, the API and `gogh-server tariff` all make it."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from gogh_web.accounts.models import User
from gogh_web.energy import tariffs
from gogh_web.energy.bills import bands
from gogh_web.jobs.request_fields import Strict


class Exact(serializers.DecimalField):
    """`tariffs.add` checks its range and its decimal places."""

    def __init__(self, **options: Any) -> None:
        words: dict[str, Any] = {"invalid": "Give a number with a decimal point, such as 0.25."}
        super().__init__(None, None, coerce_to_string=False, error_messages=words, **options)


class TariffBand(Strict):
    """A band that ends at or before its start runs over midnight, into the next day."""

    weekdays = serializers.ListField(
        child=serializers.IntegerField(), max_length=7, help_text="0 is Monday, and 6 Sunday."
    )
    start_minute = serializers.IntegerField(help_text="After local midnight; a multiple of 15.")
    end_minute = serializers.IntegerField(help_text="Likewise, up to 1,440.")
    price_per_kwh = Exact()


class TariffTerms(Strict):
    currency = serializers.CharField(help_text="A code of three letters, such as EUR.")
    price_per_kwh = Exact(help_text="The price outside the bands.")
    bands = TariffBand(many=True, default=list, help_text="Other prices, by time of day.")
    carbon_g_per_kwh = Exact(allow_null=True, default=None, help_text="Null leaves CO2 unknown.")
    pue = Exact(default=Decimal(1), help_text="Cost and CO2 are of the boards' energy times this.")


class NewTariff(TariffTerms):
    starts_at = serializers.DateTimeField(
        allow_null=True, default=None, help_text="A quarter-hour to come; by default the next."
    )
    price_past = serializers.BooleanField(
        default=False, help_text="Let the site's first tariff price the energy so far too."
    )


def add(actor: User | None, data: Any) -> tariffs.DatedTariff:
    """Raises ValidationError, by field, and then changes nothing."""
    fields = dict(NewTariff.read(data))
    starts_at, price_past = fields.pop("starts_at"), fields.pop("price_past")
    fields["bands"] = tuple(
        tariffs.Band(**{**band, "weekdays": tuple(band["weekdays"])}) for band in fields["bands"]
    )
    with _by_field():
        return tariffs.add(actor, tariffs.Terms(**fields), starts_at, price_past)


def typed_bands(lines: list[str]) -> list[dict[str, Any]]:
    """As `add` takes them. Raises ValidationError."""
    with _by_field():
        return [bands.read(line).as_json() for line in lines if line.strip()]


def state(tariff: tariffs.DatedTariff) -> str:
    now = timezone.now()
    if tariff.starts_at and tariff.starts_at > now:
        return "to come"
    return "ended" if tariff.ends_at and tariff.ends_at <= now else "in force"


@contextmanager
def _by_field() -> Iterator[None]:
    try:
        yield
    except tariffs.TariffError as refusal:
        raise serializers.ValidationError({refusal.field: [str(refusal)]}) from None
