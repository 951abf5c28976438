"""`gogh-server tariff`"""

from collections.abc import Mapping
from typing import Any

from django.core.management import CommandParser
from django.utils import timezone
from rest_framework.renderers import JSONRenderer

from gogh_web.api.tariffs import CorrectionOutcome, all_tariffs
from gogh_web.energy import tariffs
from gogh_web.energy.calendar import quarter_ceiling
from gogh_web.energy.figures import Amount
from gogh_web.energy.tariffs import bands, corrections, requests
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
    "applies_from": ("--applies-from", "WHEN", "with --correct: keep the old terms until then"),
    "reason": ("--reason", "TEXT", "with --correct: shown on the reports that change"),
}
_SWITCHES = {
    "price_past": ("--price-past", "let the first tariff price the energy before it too"),
    "confirm_unusual": ("--confirm-unusual", "accept a figure that looks like a slip"),
    "replace_pending": ("--replace-pending", "withdraw the pending tariffs that are in the way"),
}
_FLAGS = {name: flag for name, (flag, *_) in (_OPTIONS | _SWITCHES).items()} | {"bands": "--band"}
_ONLY_FOR_NEW = {"starts_at", "replace_pending"}
_ONLY_FOR_CORRECTIONS = {"applies_from", "reason"}


class Command(SiteCommand):
    help = (
        "Show the tariffs, after setting a new one, or withdrawing or correcting one. A new one "
        "keeps the terms that are not given from the one that it follows. Only --correct changes "
        "past bills."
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
        for flag, meaning in _SWITCHES.values():
            parser.add_argument(flag, action="store_const", const=True, help=meaning)
        which = parser.add_mutually_exclusive_group()
        which.add_argument(
            "--withdraw", type=positive_integer, metavar="ID", help="one that has yet to start"
        )
        which.add_argument(
            "--correct",
            type=positive_integer,
            metavar="ID",
            help="show how giving it these terms would change past bills",
        )
        parser.add_argument("--yes", action="store_true", help="with --correct: change them")
        parser.add_argument("--json", action="store_true", help="print them as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        given = _given(options)
        if options["correct"]:
            self._correct(options["correct"], given, not options["yes"], options["json"])
            return
        if given:
            with refusals_by_flag(_flag_of):
                _add(given)
        elif options["withdraw"]:
            try:
                tariffs.withdraw(None, options["withdraw"])
            except tariffs.TariffError as refusal:
                raise InputError(str(refusal)) from None
        if options["json"]:
            self.stdout.write(JSONRenderer().render(all_tariffs()).decode())
        elif history := tariffs.history():
            self.stdout.write(_table(history))
        else:
            tell("There is no tariff, so energy has no cost. Set one with --currency and --price.")

    def _correct(
        self, tariff_id: int, given: dict[str, Any], is_preview: bool, as_json: bool
    ) -> None:
        with refusals_by_flag(_flag_of):
            outcome, doubts = requests.correct(None, tariff_id, given | {"preview": is_preview})
        if as_json:
            document = CorrectionOutcome(vars(outcome) | {"doubts": doubts}).data
            self.stdout.write(JSONRenderer().render(document).decode())
        else:
            self.stdout.write(_changes(outcome))
        if is_preview:
            flags = "--yes --confirm-unusual" if doubts else "--yes"
            tell(" ".join([*doubts, f"Nothing was changed. Add {flags} to correct the tariff."]))


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: options[name] for name in _FLAGS if options[name] is not None}
    if given and options["withdraw"]:
        raise InputError("--withdraw takes no terms")
    if options["correct"] and (misplaced := given.keys() & _ONLY_FOR_NEW):
        raise InputError(f"{_FLAGS[min(misplaced)]} is for a new tariff, and not for --correct")
    if not options["correct"] and (given.keys() & _ONLY_FOR_CORRECTIONS or options["yes"]):
        raise InputError("--applies-from, --reason and --yes need --correct")
    if "bands" in given:
        given["bands"] = "\n".join(band for band in given["bands"] if band != "none")
    if given.get("carbon_g_per_kwh") == "none":
        given["carbon_g_per_kwh"] = None
    return given


def _flag_of(field: str) -> str:
    flag = _FLAGS[field]
    return f"needs {flag}" if field in requests.QUESTIONS else flag


def _add(given: dict[str, Any]) -> None:
    before = _followed(given.get("starts_at"))
    requests.add(None, requests.like(before, given) if before else given)


def _followed(typed_start: str | None) -> tariffs.DatedTariff | None:
    """The tariff that would be in force at the new one's start, or else the first."""
    start = quarter_ceiling(timezone.now())
    if typed_start:
        start = requests.NewTariff.read({"starts_at": typed_start}, partial=True)["starts_at"]
    history = tariffs.history()
    started = [one for one in history if one.starts_at is None or one.starts_at <= start]
    return started[-1] if started else next(iter(history), None)


def _table(history: list[tariffs.DatedTariff]) -> str:
    rows = [
        [str(one.id), tariffs.start_shown(one.starts_at), one.state, tariffs.describe(one.terms)]
        for one in history
    ]
    return table(["id", "from", "state", "terms"], rows, text_columns=4)


def _changes(outcome: corrections.Outcome) -> str:
    parts = [f"The {outcome.tariff}: {tariffs.describe(outcome.tariff.terms)}"]
    for heading, changes in (("month", outcome.months), ("project", outcome.projects)):
        rows = [[one.name, *_before_and_after(one)] for one in changes]
        if rows:
            headings = [heading, "old cost", "new cost", "old CO2", "new CO2"]
            parts.append(table(headings, rows, text_columns=1))
    return "\n\n".join(parts if outcome.months else [*parts, "No bill changes."])


def _before_and_after(change: corrections.BillChange) -> list[str]:
    return [show(amount) for show in (_cost, _co2) for amount in (change.before, change.after)]


def _cost(amount: Amount) -> str:
    sums = (f"{_figure(cost.amount)} {cost.currency}" for cost in amount.costs)
    return " + ".join(sums) or "unpriced"


def _co2(amount: Amount) -> str:
    return "unknown" if amount.co2_kg is None else f"{_figure(amount.co2_kg)} kg"


def _figure(value: float) -> str:
    return f"{value:,.{2 if value >= 1 else 6}f}"
