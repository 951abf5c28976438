"""`gogh-server tariff`"""

from typing import Any

from django.core.management import CommandParser
from django.utils import timezone
from rest_framework.renderers import JSONRenderer

from gogh_web.api.tariffs import all_tariffs
from gogh_web.energy import tariffs
from gogh_web.energy.bills import bands, new_tariffs
from gogh_web.energy.calendar import quarter_ceiling
from gogh_web.infra.console import tell
from gogh_web.management.base import SiteCommand, positive_integer
from gogh_web.management.settable import refusals_by_flag
from scheduler.errors import InputError
from scheduler.text_tables import table

# By the API's field: the flag, its value as the help shows it, and its meaning.
_OPTIONS = {
    "currency": ("--currency", "CODE", "three letters, such as EUR"),
    "price_per_kwh": ("--price", "PRICE", "of a kWh, outside the bands"),
    "carbon_g_per_kwh": ("--carbon", "G|none", "grams of CO2 for a kWh"),
    "pue": ("--pue", "FACTOR", "cost and CO2 are of the boards' energy times this"),
    "starts_at": ("--starts", "WHEN", "in the site's zone (default: the next quarter-hour)"),
}
_FLAGS = {name: flag for name, (flag, _, _) in _OPTIONS.items()}
_FLAGS |= {"bands": "--band", "price_past": "--price-past"}


class Command(SiteCommand):
    help = (
        "Show the tariffs, after setting a new one or withdrawing one. A new one keeps the terms "
        "that are not given from the one that it follows. Past bills do not change."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        for name, (flag, values, meaning) in _OPTIONS.items():
            parser.add_argument(flag, dest=name, metavar=values, help=meaning)
        parser.add_argument(
            "--band",
            dest="bands",
            action="append",
            metavar="BAND|none",
            help=f"another price by time of day, such as '{bands.EXAMPLE}'; give all of them",
        )
        parser.add_argument(
            "--price-past",
            action="store_const",
            const=True,
            help="let the first tariff price the energy so far too; this cannot be undone",
        )
        parser.add_argument(
            "--withdraw", type=positive_integer, metavar="ID", help="one that has yet to start"
        )
        parser.add_argument("--json", action="store_true", help="print them as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        given = {name: options[name] for name in _FLAGS if options[name] is not None}
        if given and options["withdraw"]:
            raise InputError("--withdraw takes no terms")
        try:
            if given:
                with refusals_by_flag(_FLAGS.__getitem__):
                    _add(given)
            elif options["withdraw"]:
                tariffs.withdraw(None, options["withdraw"])
        except tariffs.TariffError as refusal:
            raise InputError(str(refusal)) from None
        if options["json"]:
            self.stdout.write(JSONRenderer().render(all_tariffs()).decode())
        elif history := tariffs.history():
            self.stdout.write(_table(history))
        else:
            tell("There is no tariff, so energy has no cost. Set one with --currency and --price.")


def _add(given: dict[str, Any]) -> None:
    if "bands" in given:
        given["bands"] = new_tariffs.typed_bands([b for b in given["bands"] if b != "none"])
    if given.get("carbon_g_per_kwh") == "none":
        given["carbon_g_per_kwh"] = None
    before = _followed(given.get("starts_at"))
    kept = new_tariffs.TariffTerms(before.terms).data if before else {}
    new_tariffs.add(None, {**kept, **given})


def _followed(typed_start: str | None) -> tariffs.DatedTariff | None:
    """The tariff that would be in force at the new one's start, or else the first."""
    start = quarter_ceiling(timezone.now())
    if typed_start:
        start = new_tariffs.NewTariff.read({"starts_at": typed_start}, partial=True)["starts_at"]
    history = tariffs.history()
    started = [one for one in history if one.starts_at is None or one.starts_at <= start]
    return started[-1] if started else next(iter(history), None)


def _table(history: list[tariffs.DatedTariff]) -> str:
    rows = [
        [
            str(one.id),
            tariffs.start_shown(one.starts_at),
            new_tariffs.state(one),
            tariffs.describe(one.terms),
        ]
        for one in history
    ]
    return table(["id", "from", "state", "terms"], rows, text_columns=4)
